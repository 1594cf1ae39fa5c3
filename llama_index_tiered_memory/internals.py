"""All that relies on how LlamaIndex works inside, where it offers no other way.

tests/adapters/test_internals.py fails if any of it moves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.workflow import Context
from workflows.errors import WorkflowRuntimeError

from tiered_memory import Context as Recalled

EMPTY_RESPONSE: Final = "Empty Response"  # a context engine's reply when its retriever finds nothing
HANDOFF: Final = "handoff"  # the tool with which one agent passes the turn to another

# The context engines format their history as a template, which fills in these and leaves other braces.
_VARIABLES: Final = ("query_str", "context_str", "context_msg", "existing_answer")
_CODE_RESULT: Final = "Result of executing the code given:\n\n"


@dataclass(frozen=True)
class Run:
    """An agent's run, for what the agent knows and does not tell its memory."""

    context: Any

    @classmethod
    async def using(cls, memory: object) -> "Run | None":
        """None unless the caller is a step of an agent whose memory this is."""
        try:
            context = Context.get_step_context()
        except WorkflowRuntimeError:
            return None
        return cls(context) if await context.store.get("memory", default=None) is memory else None

    async def observations(self) -> list[tuple[str, str]]:
        """The tool calls that succeeded. To memory, a tool's exception looks like any other result."""
        calls = await self.context.store.get("current_tool_calls", default=[])
        return [(call.tool_name, call.tool_output.content) for call in calls if not call.tool_output.is_error]

    async def scratchpad(self) -> list[ChatMessage]:
        """The turn's calls and results so far, which the agent sends after the messages from memory."""
        return list(await self.context.store.get("scratchpad", default=[]))

    async def set_scratchpad(self, messages: list[ChatMessage]) -> None:
        await self.context.store.set("scratchpad", messages)

    async def drops_system_message(self) -> bool:
        """These agents take the first system message for their own prompt, even if they have none."""
        agent = self.context._face._workflow
        if isinstance(agent, AgentWorkflow):
            agent = agent.agents[await self.context.store.get("current_agent_name", default=agent.root_agent)]
        return isinstance(agent, ReActAgent | CodeActAgent) and not agent.system_prompt


def escaped(text: str) -> str:
    r"""Writes {query_str} as \{query_str\}. Doubling the braces would not keep it from being filled in."""
    for name in _VARIABLES if "{" in text else ():
        text = text.replace(f"{{{name}}}", f"\\{{{name}\\}}")
    return text


def escaped_within(block: Recalled, budget: int, count_tokens: Callable[[str], int]) -> Recalled:
    """A block that still fits once it is escaped."""
    block = block.within(budget)
    while (text := escaped(block.text)) != block.text and count_tokens(text) > budget:
        block = block.within(block.tokens - 1)
    return block


def overwrite(message: ChatMessage, other: ChatMessage) -> None:
    """A stock `Memory` sends the very messages that it shows its blocks, and reads them afresh next time."""
    message.role, message.blocks, message.additional_kwargs = (
        other.role,
        other.blocks,
        other.additional_kwargs,
    )


def is_code_result(text: str) -> bool:
    """`CodeActAgent` reports what its code printed in the user's role."""
    return text.startswith(_CODE_RESULT)


def is_empty_stream(message: ChatMessage) -> bool:
    """For a stream with no chunks, `FunctionAgent` puts a default message, which has the user's role."""
    return message == ChatMessage()


def react_answer(trace: str) -> str | None:
    """`ReActAgent` puts its whole trace into memory, and in that the last thought leads to the answer."""
    if not trace.startswith("Thought: ") or (last := trace.rfind("\nAnswer: ")) < 0:
        return None
    return trace[max(trace.rfind("\nThought: ", 0, last), 0) :].partition("\nAnswer: ")[2]
