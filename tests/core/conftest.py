from functools import partial
from uuid import uuid4

import pytest

from tiered_memory import Settings


@pytest.fixture(params=["16 collections", "a collection a scope", "server"])
def reopen(request, open_memory, folder):
    """Opens the same store again and again. Keywords of `Settings` go under `settings`."""

    def reopen(location, shards, settings=None, **options):
        return open_memory(location, settings=Settings(shards=shards, **settings or {}), **options)

    if request.param == "server":
        return partial(reopen, request.getfixturevalue("server").url, 16, namespace=uuid4())
    return partial(reopen, folder, 16 if request.param == "16 collections" else None)


@pytest.fixture
def memory(reopen):
    return reopen(default_tier="semantic")
