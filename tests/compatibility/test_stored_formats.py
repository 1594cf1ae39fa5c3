import subprocess

import pytest

from tests.compatibility.archives import assert_whole, unpack
from tests.profile import sentences as said
from tests.profile.people import User
from tests.profile.scripted import ScriptedReader, fact, line
from tests.support import python, texts
from tiered_memory import Settings, StorageError
from tiered_memory.cli import main
from tiered_memory.models.embedder import as_embedder
from tiered_memory.models.hub import EARLIER_DEFAULT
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
    assert [each["content"] for each in memory.conversation(scope="ana", session="s").history()] == [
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


@pytest.fixture(params=["store", "export.jsonl"])
def opened(request, open_memory):
    """The store in a folder, or its export in a new one."""

    def opened(unpacked, **options):
        path = unpacked / request.param
        memory = open_memory(path if path.is_dir() else None, **options)
        if path.is_file():
            memory.import_jsonl(path)
        return memory

    return opened


def test_format_2_keeps_what_is_known_and_what_is_withheld(tmp_path, clock, opened):
    knee = fact("I have a bad knee.", "body", "knee")
    rule = line("From now on, always answer in bullet points.", "instruction", "layout")
    memory = opened(unpack(2, tmp_path, clock), embedder=None, reader=ScriptedReader())
    clock.advance(days=400)
    memory.consolidate()
    assert texts(memory.profile(scope="cy")) == [knee, rule, "Has left Porto."]
    block = memory.context("Do I take sertraline in Porto?", scope="cy", threshold=-1).text
    assert "sertraline" not in block and said.PORTO not in block
    message, reply, *request = [record for record in memory.records(scope="cy") if record.withheld]
    memory.update(reply.id, scope="cy", withheld=False)
    assert [record for record in memory.records(scope="cy") if record.withheld] == request
    assert message.text in memory.context("Do I take sertraline?", scope="cy").text


@pytest.mark.parametrize("reads_them", [True, False], ids=["our reader sees the facts", "it does not"])
def test_format_2_keeps_its_corrections_and_pins(tmp_path, clock, release, opened, reads_them):
    code = """
        from datetime import UTC, datetime
        at = iter(datetime(2025, 1, 1, 0, n // 60, n % 60, tzinfo=UTC) for n in range(3600))
        with TieredMemory(sys.argv[1] + "/store", clock=lambda: next(at)) as memory:
            chat = memory.conversation(scope="ana")
            chat.record(" ".join(sys.argv[2:]) + " Any walks?", "The river.")
            chat.record("And a film?", "One set in Porto, where you live.")
            home, allergy, _ = memory.profile(scope="ana")
            memory.update(home.id, scope="ana", text="Lives in Gaia.")
            memory.update(allergy.id, scope="ana", pinned=True)
            memory.export_jsonl(sys.argv[1] + "/export.jsonl", scope="ana")
    """
    subprocess.run(python(code, tmp_path, said.PORTO, said.ALLERGY, said.DOG), env=release(2), check=True)
    reader = ScriptedReader()
    if not reads_them:
        reader.read = lambda message, before: ()
    user = User(opened(tmp_path, embedder=None, reader=reader), clock)
    known = {fact.text: fact.pinned for fact in user.profile()}
    assert known == {said.ALLERGY: True, said.IN_GAIA: False} | ({said.DOG: False} if reads_them else {})
    assert "Porto" not in user.everything() and user.everything().count("penicillin") == 1
    user.do("forget", [user.fact("penicillin").id, user.fact("Gaia").id])
    assert texts(user.stored())[0] == f"{said.DOG} Any walks?" and "penicillin" not in user.export()


def test_a_store_of_the_earlier_default_embedder_keeps_it_until_it_is_moved(
    tmp_path, clock, open_memory, capsys
):
    def vector(memory):
        return memory.get(
            memory.remember("Keeps bees.", scope="new").id, scope="new", embedding=True
        ).embedding

    earlier, default = (as_embedder(name).documents(["Keeps bees."])[0] for name in (EARLIER_DEFAULT, None))
    store = unpack(2, tmp_path, clock) / "store"
    assert main(["remember", str(store), "Keeps bees.", "--scope", "new"]) == 0
    assert main(["recall", str(store), "any dietary restrictions?", "--scope", "ana"]) == 0
    assert "shellfish" in capsys.readouterr().out
    with open_memory(store, embedder=None) as memory:
        assert vector(memory) == pytest.approx(earlier, abs=1e-4)
        memory.reembed(None)
        assert vector(memory) == pytest.approx(default, abs=1e-4)
    assert vector(open_memory(store, embedder=None)) == pytest.approx(default, abs=1e-4)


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
