"""Tiered memory for LlamaIndex's chat engines, agents and query engines."""

from importlib.util import find_spec

if find_spec("llama_index") is None or find_spec("llama_index.core") is None:
    raise ImportError(
        'llama_index_tiered_memory needs LlamaIndex. Run: pip install "llm-tiered-memory[llama-index]"'
    )

from llama_index_tiered_memory.block import TieredMemoryBlock
from llama_index_tiered_memory.chat_memory import TieredChatMemory
from llama_index_tiered_memory.retriever import TieredMemoryRetriever
from llama_index_tiered_memory.tools import memory_tools

__all__ = ["TieredChatMemory", "TieredMemoryBlock", "TieredMemoryRetriever", "memory_tools"]
