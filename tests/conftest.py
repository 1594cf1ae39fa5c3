from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Clock, Server, bag_of_words
from tiered_memory import TieredMemory

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "memory"


@pytest.fixture
def reader():
    """Ours. A folder whose tests do not depend on it overrides this with a quick one."""
    return None


@pytest.fixture
def open_memory(clock, reader):
    """Opens stores on the fake clock and quick models, and closes them. `embedder=None` is the real ones."""
    with ExitStack() as stack:

        def open_memory(location=None, **options):
            options = {"embedder": bag_of_words, "clock": clock, **options}
            options.setdefault("reader", None if options["embedder"] is None else reader)
            return stack.enter_context(TieredMemory(location, **options))

        yield open_memory


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests, so give each its own namespace."""
    with Server(tmp_path_factory.mktemp("chroma")) as server:
        yield server
