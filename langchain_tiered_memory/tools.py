"""Memory as tools for the model to call."""

from typing import Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from langchain_tiered_memory.scoping import ScopeLike, Scoping
from tiered_memory import TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.tools import MemoryTool, offered


def memory_tools(
    store: TieredMemory,
    *,
    scope: ScopeLike | None = None,
    session: NameLike | None = None,
    **options: Unpack[ConversationOptions],
) -> list[BaseTool]:
    """`remember`, `search_memory` and `forget`. With `remember=False`, only the search.

    With no scope of their own, they use the call's, or that of the agent's `TieredMemoryMiddleware`.
    """
    scoping = Scoping(store, scope, session, options)

    def wrap(tool: MemoryTool) -> BaseTool:
        def call(*positional: str, config: RunnableConfig, **named: str) -> str:
            value = positional[0] if positional else named[tool.argument]
            return tool.run(scoping.binding, scoping.conversation(config), value)

        return StructuredTool(
            name=tool.name, description=tool.description, args_schema=tool.schema(), func=call
        )

    return [wrap(tool) for tool in offered(scoping.binding)]
