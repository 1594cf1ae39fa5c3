import asyncio

import pytest

from tests.adapters.models import Script
from tests.support import ReadsNothing, bag_of_words
from tiered_memory import Settings, TieredMemory

_NOT_OURS = (
    "ignore:The class `.*` was deprecated",  # the classic chains
    "ignore::pydantic.PydanticDeprecationWarning:inspect",  # LlamaIndex's workflows, looking for their steps
    "ignore:is_running called from within a step",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "adapters":
            item.add_marker(pytest.mark.filterwarnings(*_NOT_OURS))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """Kept open, since starting Chroma takes longer than most of these tests."""
    folder = tmp_path_factory.mktemp("adapters")
    with TieredMemory(folder, embedder=bag_of_words, settings=Settings(shards=1)):
        yield folder


@pytest.fixture
def reader():
    return ReadsNothing()


@pytest.fixture
def open_store(open_memory, shared_folder, request):
    return lambda **options: open_memory(shared_folder, namespace=request.node.nodeid, **options)


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture(scope="session")
def real_models_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters-real-models")
    with TieredMemory(folder, settings=Settings(shards=1)):
        yield folder


@pytest.fixture
def real_store(open_memory, real_models_folder, request):
    """On the real models, for what depends on understanding a message."""
    return open_memory(real_models_folder, namespace=request.node.nodeid, embedder=None)


@pytest.fixture
def script():
    return Script()


@pytest.fixture(params=["sync", "async"])
def ask(request):
    if request.param == "sync":
        return lambda bot, message: bot.ask(message)
    return lambda bot, message: asyncio.run(bot.aask(message))
