import pytest

from tests.compatibility.archives import assert_whole, unpack
from tests.support import texts
from tiered_memory import Settings, StorageError
from tiered_memory.models.embedder import as_embedder
from tiered_memory.store import control


@pytest.fixture(params=[1, 2])
def released(request, tmp_path, clock):
    return unpack(request.param, tmp_path, clock)


def test_a_released_store_opens_whole_and_takes_writes(released, open_memory, caplog):
    memory = open_memory(released / "store", embedder=None)
    assert_whole(memory, released)
    assert_whole(open_memory(released / "store", embedder=None, namespace="tenant"), released, "tenant")
    assert texts(memory.recall("any dietary restrictions?", scope="ana", k=1)) == [
        "User is allergic to shellfish."
    ]
    assert texts(memory.recall("Which plan?", scope="ana", as_of="2025-04-01")) == ["Is on the Basic plan."]
    assert "Gertrude" in memory.context("What is the tortoise called?", scope="ben").text
    assert [said["content"] for said in memory.conversation(scope="ana", session="s").history()] == [
        "Again",
        "Yes",
    ]
    assert memory.remember("User is allergic to shellfish.", scope="ana").reinforcements == 2
    assert caplog.text == ""  # nothing had to be repaired or embedded again


def test_vectors_that_lack_their_models_prompt_are_made_again_once(tmp_path, clock, open_memory):
    class Prompted:
        """The model that built the store, had the first release heeded its prompt."""

        model_name, plain = "Xenova/all-MiniLM-L6-v2", as_embedder("Xenova/all-MiniLM-L6-v2")

        def encode_document(self, texts):
            embedded.extend(texts)
            return self.plain.documents([f"passage: {text}" for text in texts])

        encode_query = encode_document

    released, fact = unpack(1, tmp_path, clock), "User is allergic to shellfish."
    for is_first in True, False:
        embedded, settings = [], Settings(notice_facts=False)
        with open_memory(released / "store", embedder=(model := Prompted()), settings=settings) as memory:
            assert (fact in embedded) == is_first
            [found] = [r for r in memory.records(scope="ana", embedding=True) if r.text == fact]
            assert found.embedding == pytest.approx(model.encode_document([fact])[0], abs=1e-5)
            assert_whole(memory, released)


def test_a_released_export_imports_whole(released, open_memory):
    memory = open_memory()
    memory.import_jsonl(released / "export.jsonl")
    assert_whole(memory, released)


@pytest.mark.parametrize("source", ["store", "export.jsonl"])
def test_format_2_keeps_what_is_known_and_what_is_withheld(tmp_path, clock, open_memory, source):
    path = unpack(2, tmp_path, clock) / source
    memory = open_memory(path if path.is_dir() else None, embedder=None)
    if path.is_file():
        memory.import_jsonl(path)
    known = {fact.text: fact.kind for fact in memory.profile(scope="cy")}
    assert known.items() >= {
        ("I have a bad knee.", "fact"),
        ("From now on, always answer in bullet points.", "instruction"),
        ("Has left Porto.", "fact"),
    }
    assert "I live in Porto." not in known
    assert "sertraline" not in memory.context("Do I take sertraline?", scope="cy").text
    assert [fact.speaker for fact in memory.profile(scope="group")] == ["Dee"]


def test_a_newer_format_is_refused_and_left_as_it_was(open_memory, folder, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(control, "FORMAT", control.FORMAT + 1)
        with open_memory(folder) as memory:
            record = memory.remember("A note", tier="semantic")
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    with pytest.raises(StorageError, match="Upgrade llm-tiered-memory"):
        open_memory(folder)
    assert [path.name for path, content in files.items() if path.read_bytes() != content] == []
    monkeypatch.setattr(control, "FORMAT", control.FORMAT + 1)
    assert list(open_memory(folder).records()) == [record]
