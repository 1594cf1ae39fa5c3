from itertools import count
from uuid import uuid4

import pytest

from tests.support import ReadsNothing


@pytest.fixture
def reader():
    return ReadsNothing()


@pytest.fixture
def worker(open_memory, server):
    """Opens the store as another process would: with a connection and a cache of its own."""
    namespace, numbers = uuid4(), count()

    def worker(**options):
        headers = {"X-Worker": str(next(numbers))}
        defaults = {"namespace": namespace, "default_tier": "semantic", "verify": False}
        return open_memory(server.url, headers=headers, **defaults | options)

    return worker
