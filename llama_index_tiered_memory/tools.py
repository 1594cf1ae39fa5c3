"""Memory as tools for the model to call."""

from typing import Unpack

from llama_index.core.tools import FunctionTool

from tiered_memory import TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.tools import MemoryTool, offered


def memory_tools(
    store: TieredMemory,
    *,
    scope: NameLike | None = None,
    session: NameLike | None = None,
    **options: Unpack[ConversationOptions],
) -> list[FunctionTool]:
    """`remember`, `search_memory` and `forget`, for one scope. With `remember=False`, only the search."""
    binding = Binding(store, scope, session, options)
    conversation = binding.conversation()

    def wrap(tool: MemoryTool) -> FunctionTool:
        def call(*positional: object, **named: object) -> str:
            return tool.run(binding, conversation, *positional, **named)

        return FunctionTool.from_defaults(call, tool.name, tool.description, fn_schema=tool.schema())

    return [wrap(tool) for tool in offered(binding)]
