"""What an agent knows and does not tell its memory.

A tool's exception reaches memory as an ordinary result, and nothing says that `ReActAgent` is about to drop
a system message. LlamaIndex has no API for either, so we look at the agent that is awaiting us.
"""

import inspect
from dataclasses import dataclass
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent, ReActAgent

from llama_index_tiered_memory.turns import Observation


@dataclass(frozen=True)
class Run:
    agent: BaseWorkflowAgent | AgentWorkflow
    context: Any

    async def observations(self) -> list[Observation]:
        """The tool calls of this run that succeeded."""
        calls = await self.context.store.get("current_tool_calls", default=[])
        return [(call.tool_name, call.tool_output.content) for call in calls if not call.tool_output.is_error]

    async def drops_system_message(self) -> bool:
        """`ReActAgent` takes the first for its own system prompt, even if it has none."""
        agent = self.agent
        if isinstance(agent, AgentWorkflow):
            agent = agent.agents[await self.context.store.get("current_agent_name", default=agent.root_agent)]
        return isinstance(agent, ReActAgent) and not agent.system_prompt


def calling(memory: object) -> Run | None:
    """The run that called a method of `memory`, or None if the caller is no agent."""
    frame = inspect.currentframe()
    frame = frame.f_back if frame else None
    while frame and frame.f_locals.get("self") is memory:
        frame = frame.f_back
    names = frame.f_locals if frame else {}
    if isinstance(names.get("self"), BaseWorkflowAgent | AgentWorkflow) and "ctx" in names:
        return Run(names["self"], names["ctx"])
    return None
