"""Tiered memory for LangChain's agents, LCEL chains and classic chains."""

from typing import TYPE_CHECKING

_INSTALL = 'Run: pip install "llm-tiered-memory[langchain]"'

try:
    from langchain_tiered_memory.middleware import TieredMemoryMiddleware
    from langchain_tiered_memory.retriever import TieredMemoryRetriever
    from langchain_tiered_memory.runnable import with_memory
    from langchain_tiered_memory.store import TieredMemoryStore
    from langchain_tiered_memory.tools import memory_tools
except ImportError as error:
    raise ImportError(f"langchain_tiered_memory needs LangChain ({error}). {_INSTALL}") from error

if TYPE_CHECKING:
    from langchain_tiered_memory.chat_memory import TieredChatMemory
else:

    def __getattr__(name: str) -> object:
        # On demand: its base class is deprecated, and the rest must outlive it.
        if name != "TieredChatMemory":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            from langchain_tiered_memory.chat_memory import TieredChatMemory
        except ImportError as error:
            raise ImportError(f"TieredChatMemory needs langchain-classic ({error}). {_INSTALL}") from error
        return TieredChatMemory


__all__ = [
    "TieredChatMemory",
    "TieredMemoryMiddleware",
    "TieredMemoryRetriever",
    "TieredMemoryStore",
    "memory_tools",
    "with_memory",
]
