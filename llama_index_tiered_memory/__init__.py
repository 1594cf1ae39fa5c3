"""Tiered memory for LlamaIndex's chat engines, agents and query engines."""

try:
    from llama_index_tiered_memory.block import TieredMemoryBlock
    from llama_index_tiered_memory.chat_memory import TieredChatMemory
    from llama_index_tiered_memory.retriever import TieredMemoryRetriever
    from llama_index_tiered_memory.tools import memory_tools
except ImportError as error:
    raise ImportError(
        f"llama_index_tiered_memory needs LlamaIndex ({error}). "
        'Run: pip install "llm-tiered-memory[llama-index]"'
    ) from error

__all__ = ["TieredChatMemory", "TieredMemoryBlock", "TieredMemoryRetriever", "memory_tools"]
