from functools import partial
from uuid import uuid4

import pytest

from tests.support import ReadsNothing
from tiered_memory import Settings


@pytest.fixture
def reader():
    return ReadsNothing()


@pytest.fixture(params=["folder", "server"])
def reopen(request, open_memory, folder):
    """Opens the same store again and again. Keywords of `Settings` go under `settings`."""

    def reopen(location, settings=None, **options):
        return open_memory(location, settings=Settings(**settings or {}), **options)

    if request.param == "server":
        return partial(reopen, request.getfixturevalue("server").url, namespace=uuid4(), verify=False)
    return partial(reopen, folder)


@pytest.fixture
def memory(reopen):
    return reopen(default_tier="semantic")
