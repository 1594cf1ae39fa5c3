import pytest

from tests.profile.people import User
from tests.profile.scripted import ScriptedReader
from tiered_memory import Settings


@pytest.fixture
def reader():
    return ScriptedReader()


@pytest.fixture
def new_user(open_memory, clock, reader):
    """In a store of their own, unless it is given. Other keywords are settings."""

    def new_user(location=None, options=(), **settings):
        return User(
            open_memory(location, reader=reader, settings=Settings(**settings), **dict(options)), clock
        )

    return new_user


@pytest.fixture
def ranked_user(new_user):
    """On the real embedder, for what depends on the ranking as well."""
    return new_user(options={"embedder": None})


@pytest.fixture
def user(new_user):
    return new_user()
