"""A large scope loads from a disposable copy of its rows."""

import shutil

import pytest
from chromadb.api.models.Collection import Collection

from tests.support import ReadsNothing, bag_of_words, files_holding, texts
from tiered_memory import TieredMemory

FACTS = [f"fact {n}" for n in range(1_000)]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    with TieredMemory(folder, embedder=bag_of_words, reader=ReadsNothing()) as memory:
        memory.remember([{"id": "secret", "text": "swordfish"}, {"id": "home", "text": "Porto"}, *FACTS])
    return folder


@pytest.fixture
def load(large, open_memory, folder, monkeypatch):
    """The scope's texts after a restart, and those of them that were read from Chroma."""

    def counting(self, *args, **kwargs):
        page = get(self, *args, **kwargs)
        fetched.extend(text for text in page["documents"] or [] if text and text[0] != "[")
        return page

    def load():
        with open_memory(folder) as memory:
            fetched.clear()
            return sorted(texts(memory.records())), list(fetched)

    shutil.copytree(large, folder)
    get, fetched = Collection.get, []
    monkeypatch.setattr(Collection, "get", counting)
    return load


def test_only_what_has_changed_is_read_from_chroma(load, open_memory, folder):
    with open_memory(folder) as memory:
        assert texts(memory.recall("fact 7", k=1)) == ["fact 7"]
        memory.forget("secret")
        memory.update("home", text="Lisbon")
    assert load() == (sorted([*FACTS, "Lisbon"]), ["Lisbon"])


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:-99], lambda data: data.replace(b"7", b"8")]
)
def test_a_damaged_cache_is_made_again(load, folder, spoil):
    for file in folder.rglob("*.npz"):
        file.write_bytes(spoil(file.read_bytes()))
    whole, fetched = load()
    assert whole == sorted(fetched) == sorted([*FACTS, "Porto", "swordfish"])
    assert load() == (whole, [])


def test_a_cache_that_cannot_be_written_fails_no_call(load, folder):
    shutil.rmtree(folder / "tiered-memory.cache")
    (folder / "tiered-memory.cache").write_text("in the way")
    assert len(load()[0]) == len(FACTS) + 2


def test_small_writes_reach_the_cache_with_the_next_load(load, open_memory, folder):
    with open_memory(folder) as memory:
        for batch in range(3):
            memory.remember([f"note {batch} {n}" for n in range(70)], tier="semantic")
    assert [len(load()[1]), len(load()[1])] == [210, 0]


def test_compact_erases_the_cache_too(load, open_memory, folder):
    with open_memory(folder) as memory:
        memory.forget("secret")
        assert any(name.endswith(".npz") for name in files_holding(folder, "swordfish"))
        memory.compact()
    assert load()[0] == sorted([*FACTS, "Porto"])
    assert files_holding(folder, "swordfish") == []
