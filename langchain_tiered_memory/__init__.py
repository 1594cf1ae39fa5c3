"""Tiered memory for LangChain's agents, LCEL chains and classic chains."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

_INSTALL = 'pip install "llm-tiered-memory[langchain]"'

if find_spec("langchain") is None:
    raise ImportError(f"langchain_tiered_memory needs LangChain. Run: {_INSTALL}")

from langchain_tiered_memory.middleware import TieredMemoryMiddleware  # noqa: E402
from langchain_tiered_memory.retriever import TieredMemoryRetriever  # noqa: E402
from langchain_tiered_memory.runnable import with_memory  # noqa: E402
from langchain_tiered_memory.tools import memory_tools  # noqa: E402

if TYPE_CHECKING:
    from langchain_tiered_memory.chat_memory import TieredChatMemory
else:

    def __getattr__(name: str) -> object:
        # On demand: its base class is deprecated, and the rest must outlive it.
        if name != "TieredChatMemory":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if find_spec("langchain_classic") is None:
            raise ImportError(f"TieredChatMemory needs langchain-classic. Run: {_INSTALL}")
        from langchain_tiered_memory.chat_memory import TieredChatMemory

        return TieredChatMemory


__all__ = [
    "TieredChatMemory",
    "TieredMemoryMiddleware",
    "TieredMemoryRetriever",
    "memory_tools",
    "with_memory",
]
