import pytest

PROFILE = [
    "User lives in Porto.",
    "User works as a nurse.",
    "User has a dog named Rex.",
    "User prefers window seats on flights.",
    "User drives a Toyota.",
    "User plays the guitar.",
    "User supports Benfica.",
    "User wakes up at dawn.",
]


@pytest.fixture
def memory(open_memory):
    """With the real embedder, storing facts by default."""
    return open_memory(embedder=None, default_tier="semantic")


@pytest.fixture
def profile():
    return list(PROFILE)
