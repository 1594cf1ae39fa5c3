import pytest

from langchain_tiered_memory import TieredMemoryStore


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def store(memory):
    return TieredMemoryStore(memory)
