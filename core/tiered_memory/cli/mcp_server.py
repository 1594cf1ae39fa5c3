"""The adapters' memory tools, for one scope, over MCP."""

from collections.abc import Callable
from importlib.metadata import version
from inspect import Parameter, Signature
from typing import Annotated, Final

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.tools import MemoryTool, offered
from tiered_memory.errors import TieredMemoryError
from tiered_memory.memory import TieredMemory

_HINTS: Final = {
    "remember": ToolAnnotations(destructive_hint=False, open_world_hint=False),
    "recall": ToolAnnotations(read_only_hint=True, open_world_hint=False),
    "forget": ToolAnnotations(destructive_hint=True, open_world_hint=False),
}


def build(memory: TieredMemory, scope: str, budget: int) -> MCPServer:
    binding = Binding(memory, scope, None, {"budget": budget})
    server = MCPServer("tiered-memory", version=version("llm-tiered-memory"), log_level="WARNING")
    for tool in offered(binding):
        name = _reworded(tool.name)
        server.add_tool(
            _function(tool, binding),
            name,
            description=tool.description,
            annotations=_HINTS[name],
            structured_output=False,
        )
    return server


def _function(tool: MemoryTool, binding: Binding) -> Callable[..., str]:
    def call(**arguments: str) -> str:
        try:
            answer = tool.run(binding, binding.conversation(), arguments[tool.argument])
        except TieredMemoryError as error:  # the SDK shows the model the message of a ToolError only
            raise ToolError(str(error)) from error
        if answer.startswith("Error: "):
            raise ToolError(_reworded(answer.removeprefix("Error: ")))
        return answer

    # The SDK makes the tool's schema from its signature.
    argument = Annotated[str, Field(description=_reworded(tool.argument_description))]
    parameter = Parameter(tool.argument, Parameter.KEYWORD_ONLY, annotation=argument)
    call.__signature__ = Signature([parameter])  # type: ignore[attr-defined]
    return call


def _reworded(text: str) -> str:
    """A client lists tools under their server's name, so ours need not say that it searches memory."""
    return text.replace("search_memory", "recall")
