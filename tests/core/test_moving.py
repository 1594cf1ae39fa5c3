import io
import json
import re
from datetime import datetime, timedelta, timezone
from functools import partial

import numpy as np
import pytest

from tests.profile.scripted import ScriptedReader
from tests.profile.sentences import FORGET_ALL
from tests.support import bag_of_words, eventually, new_database, texts
from tiered_memory import ALL_SCOPES, EmbedderMismatchError, InvalidInputError, ModelError
from tiered_memory.entry import Address

wider = partial(bag_of_words, size=200)


def everything(memory):
    return [memory.history(record.id, scope=record.scope) for record in memory.records(scope=ALL_SCOPES)]


@pytest.fixture
def full(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember(
        [{"text": "Basic", "at": "2025-03-01"}, {"text": "Pro\u2028plan"}], id="plan", scope="ana"
    )
    memory.remember(
        "日本語", metadata={"odd": "\ud800", "n": [1.5, None]}, ttl=timedelta(days=3), pinned=True
    )
    memory.remember(
        [{"text": "for now", "tier": "short_term"}, {"text": "scratch", "tier": "working"}], scope="ben"
    )
    memory.remember("A long one. " * 300, scope="ben")
    memory.remember_episode("Outage", outcome="fixed", participants=["Ana"], scope="ana")
    chat = memory.conversation(scope="ana", session="s")
    chat.record("before the end", "ok")
    chat.end()
    chat.record("after the end", "fine")
    memory.recall("Pro plan", scope="ana")
    return memory


def test_an_export_is_lossless_and_can_be_imported_twice(full, memory, tmp_path):
    file = tmp_path / "export.jsonl"
    assert full.export_jsonl(file, scope=ALL_SCOPES) == len(file.read_text("utf-8").splitlines()) == 10
    assert [memory.import_jsonl(file), memory.import_jsonl(file)] == [10, 0]
    assert everything(memory) == everything(full)
    assert [said["content"] for said in memory.conversation(scope="ana", session="s").history()] == [
        "after the end",
        "fine",
    ]


@pytest.mark.parametrize("move", ["reopen", "export", "compact", "reembed"])
def test_every_inner_field_survives(open_memory, folder, move):
    def entries(memory):
        snapshot = memory._engine().snapshot(Address(None, "ana"))
        return {entry.id: entry for entry, *_ in snapshot.memories()}

    def vectors_of(memory):
        snapshot = memory._engine().snapshot(Address(None, "ana"))
        return np.concatenate([snapshot.vectors(entry) for _, entry in sorted(entries(memory).items())])

    def llm(prompt):
        [old] = re.findall(r'"id": "([^"]+)", "text": "I live in Porto', prompt)
        return json.dumps([{"text": "Has left Porto.", "id": old}])

    with open_memory(
        folder,
        embedder=None,
        reader=ScriptedReader(),
        clock=lambda: datetime.now(timezone(timedelta(hours=-7))),
    ) as memory:
        chat = memory.conversation(scope="ana")
        chat.record([{"role": "user", "name": "Ana", "content": "I live in Porto."}], "Lovely.")
        memory.update(chat.record("I take sertraline.", "Noted.")[0].id, scope="ana", withheld=True)
        moved = [{"role": "user", "name": "Ana", "content": "Porto is behind me."}]
        memory.conversation(scope="ana", llm=llm).record(moved, "Good luck.")
        eventually(lambda: any(entry.by_model for entry in entries(memory).values()))
        chat.record(FORGET_ALL, "Done.")
        before, vectors = entries(memory), vectors_of(memory)
        for field in "role", "by_model", "source", "withheld", "offset", "stale", "holds", "mentions":
            assert any(getattr(entry, field) for entry in before.values()), field
        if move == "export":
            memory.export_jsonl(export := io.StringIO(), scope="ana")
            memory.clear(scope="ana")
            memory.import_jsonl(io.StringIO(export.getvalue()))
        elif move == "compact":
            memory.compact()
        elif move == "reembed":
            memory.reembed(None)
    after = entries(open_memory(folder, embedder=None))
    assert after == before
    assert vectors_of(open_memory(folder, embedder=None)) == pytest.approx(vectors, abs=1e-3)


def test_an_old_export_does_not_displace_a_newer_value(full, clock):
    full.export_jsonl(export := io.StringIO(), scope="ana")
    full.clear(scope="ana")
    clock.advance(days=1)
    full.remember("Enterprise", id="plan", scope="ana")
    full.import_jsonl(io.StringIO(export.getvalue()))
    assert texts(full.history("plan", scope="ana")) == ["Basic", "Pro\u2028plan", "Enterprise"]


def test_an_export_saved_by_an_editor_still_imports(full, open_memory, tmp_path):
    full.export_jsonl(export := io.StringIO(), scope=ALL_SCOPES)
    file = tmp_path / "edited.jsonl"
    file.write_bytes(export.getvalue().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert open_memory().import_jsonl(file) == 10


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: json.dumps(line)[:-9], "is not JSON"),
        (lambda line: json.dumps(line | {"importance": 7}), "importance"),
        (lambda line: json.dumps(line | {"format": 99}), "format"),
        (lambda line: "[" * 100_000, "is not JSON"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(full, open_memory, spoil, message):
    full.export_jsonl(export := io.StringIO(), scope=ALL_SCOPES)
    lines = export.getvalue().splitlines()
    memory = open_memory()
    with pytest.raises(InvalidInputError, match=f"line 1011: .*{message}"):
        memory.import_jsonl(io.StringIO("\n".join([*lines * 101, spoil(json.loads(lines[0]))])))
    assert memory.stats() == {}


def test_a_refused_export_leaves_the_old_file(full, tmp_path):
    (file := tmp_path / "export.jsonl").write_text("old")
    with pytest.raises(InvalidInputError):
        full.export_jsonl(file)
    assert file.read_text() == "old"
    with pytest.raises(InvalidInputError, match="missing"):
        full.import_jsonl(tmp_path / "missing")


@pytest.mark.parametrize(
    "other", [wider, lambda batch: bag_of_words(batch)[:, ::-1]], ids=["size", "same size"]
)
def test_another_embedder_is_refused_before_any_write(open_memory, folder, other):
    open_memory(folder).remember("A note", tier="semantic")
    memory = open_memory(folder, embedder=other)
    for call in partial(memory.remember, "Another", tier="semantic"), partial(memory.recall, "note"):
        with pytest.raises(EmbedderMismatchError, match="reembed"):
            call()
    assert texts(memory.records()) == ["A note"]


def test_an_embedder_is_known_by_its_output_not_its_name(open_memory, folder):
    open_memory(folder).remember("A note", tier="semantic")
    assert open_memory(folder, embedder=lambda batch: bag_of_words(batch) * 3 + 0.01).recall("note")


def test_reembed_moves_every_memory_and_namespace(full):
    before = everything(full)
    full.reembed(wider)
    assert everything(full) == before
    assert {len(record.embedding) for record in full.records(scope=ALL_SCOPES, embedding=True)} == {200}
    assert "scratch" in texts(full.recall("for now", scope="ben"))


@pytest.mark.parametrize("served", [False, True])
def test_an_interrupted_reembed_harms_nothing_and_resumes(open_memory, folder, request, served):
    def flaky(batch):
        embedded.extend(batch)
        if fail and len(embedded) > 300:
            raise ConnectionError("rate limit")
        return wider(batch)

    if served:
        url = request.getfixturevalue("server").url
        open_memory = partial(open_memory, database=new_database(url))
    location = url if served else folder
    memory, tenant = open_memory(location, default_tier="semantic"), open_memory(location, namespace="tenant")
    memory.remember([{"text": f"fact {n}", "id": n} for n in range(400)])
    tenant.remember("Their note", tier="semantic")
    embedded, fail = [], True
    with pytest.raises(ModelError, match="rate limit"):
        memory.reembed(flaky)
    assert texts(memory.recall("fact 7", k=1)) == ["fact 7"]
    memory.forget(0)
    memory.update(1, importance=0.9)

    embedded, fail = [], False
    memory.reembed(flaky)

    assert 150 <= len(embedded) < 200
    assert (len(list(memory.records())), memory.get(0), memory.get(1).importance) == (399, None, 0.9)
    with pytest.raises(EmbedderMismatchError):
        tenant.remember("With the old embedder", tier="semantic")
    assert texts(open_memory(location, namespace="tenant", embedder=wider).recall("note")) == ["Their note"]


@pytest.mark.parametrize("file", [io.BytesIO(b"{}\n"), None, 7])
def test_what_is_no_text_file_is_refused(open_memory, file):
    memory = open_memory()
    for call in memory.export_jsonl, memory.import_jsonl:
        with pytest.raises(InvalidInputError, match="file must be a path"):
            call(file)
