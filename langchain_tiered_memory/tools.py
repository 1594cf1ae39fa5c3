"""Memory as tools for the model to call."""

from typing import Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from langchain_tiered_memory.scoping import Options, ScopeLike, Scoping
from tiered_memory import TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.tools import MemoryTool, offered


def memory_tools(
    store: TieredMemory,
    *,
    scope: ScopeLike | None = None,
    session: NameLike | None = None,
    scope_key: str | None = None,
    **options: Unpack[Options],
) -> list[BaseTool]:
    """`remember`, `search_memory` and `forget`. With `remember=False`, only the search.

    With no scope of their own, they use the call's, or that of the agent's `TieredMemoryMiddleware`.
    """
    scoping = Scoping(store, scope, session, options, scope_key)

    def wrap(tool: MemoryTool) -> BaseTool:
        def call(*positional: object, config: RunnableConfig, **named: object) -> str:
            conversation = scoping.conversation(scoping.caller(config))
            return tool.run(scoping.binding, conversation, *positional, **named)

        return StructuredTool(
            name=tool.name, description=tool.description, args_schema=tool.schema(), func=call
        )

    return [wrap(tool) for tool in offered(scoping.binding)]
