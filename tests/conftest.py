import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Clock, Server, bag_of_words
from tiered_memory import TieredMemory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# What is fitted for the tests' embedders stays out of the developer's own cache.
os.environ.setdefault("TIERED_MEMORY_CACHE", str(Path(tempfile.gettempdir()) / "tiered-memory-tests"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory"


@pytest.fixture
def open_memory(clock):
    """Opens stores on the fake clock and the quick embedder, and closes them. `embedder=None` is MiniLM."""
    with ExitStack() as stack:

        def open_memory(location=None, **options):
            options = {"embedder": bag_of_words, "clock": clock, **options}
            return stack.enter_context(TieredMemory(location, **options))

        yield open_memory


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests, so give each its own namespace."""
    with Server(tmp_path_factory.mktemp("chroma")) as server:
        yield server
