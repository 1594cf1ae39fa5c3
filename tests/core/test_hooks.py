import io
import logging

import pytest

from tests.support import texts
from tiered_memory import InvalidInputError, MemoryRefusedError


def test_events_tell_what_happened(open_memory, clock):
    events = []
    memory = open_memory(namespace="tenant", on_event=events.append)
    memory.remember("green tea", id="tea", scope="ana", tier="working", importance=0.6)
    context = memory.context("tea", scope="ana")
    memory.consolidate()
    clock.advance(days=2)
    memory.consolidate()
    assert [(event.kind, event.tokens) for event in events] == [
        ("remember", None),
        ("recall", context.tokens),
        ("promote", None),
        ("expire", None),
    ]
    assert {(event.namespace, event.scope, *event.ids, event.duration > 0) for event in events} == {
        ("tenant", "ana", "tea", True)
    }


def test_a_broken_monitor_fails_no_write(open_memory, caplog):
    memory = open_memory(on_event=lambda event: 1 / 0)
    assert memory.remember("A note", tier="semantic").text == "A note"
    assert "on_event failed" in caplog.text


def test_no_memory_text_is_logged_above_debug(open_memory, folder, caplog):
    def llm(prompt):
        raise ValueError(prompt)

    with caplog.at_level(logging.INFO), open_memory(folder) as memory:
        memory.remember("swordfish", tier="working", importance=0.9)
        memory.recall("swordfish")
        memory.conversation(llm=llm).record("swordfish", "ok")
        memory.compact()
    assert "promoted" in caplog.text
    assert "Learned nothing" in caplog.text
    assert "swordfish" not in caplog.text


def test_before_write_redacts_on_every_way_in(open_memory):
    source = open_memory()
    source.remember_episode("imported 4111", outcome="4111")
    source.export_jsonl(export := io.StringIO())

    memory = open_memory(
        default_tier="semantic", before_write=lambda note: note.text.replace("4111", "[card]")
    )
    assert memory.remember("card 4111").text == "card [card]"
    memory.update(memory.remember("plain").id, text="now 4111")
    memory.remember_episode("paid 4111", context="4111", outcome="4111", participants=["4111"])
    memory.conversation().record("mine is 4111", "4111 noted")
    memory.conversation().observe("wallet", "found 4111")
    memory.import_jsonl(io.StringIO(export.getvalue()))

    records = list(memory.records())
    assert len(records) == 7
    fields = {"text", "event", "context", "outcome", "participants"}
    assert "4111" not in str([record.model_dump(include=fields) for record in records])


def test_before_write_can_change_other_fields_but_not_the_scope(open_memory):
    memory = open_memory(before_write=lambda note: note.model_copy(update={"metadata": {}, "scope": "ana"}))
    assert memory.remember("A note", scope="ana", tier="semantic", metadata={"ip": "x"}).metadata == {}
    with pytest.raises(InvalidInputError, match="scope"):
        memory.remember("A note", scope="ben")


def test_a_refusal_stops_a_batch_but_not_a_chat(open_memory):
    memory = open_memory(before_write=lambda note: None if "password" in note.text else note)
    with pytest.raises(MemoryRefusedError, match="item 1"):
        memory.remember(["fine", "my password"], tier="semantic")
    memory.conversation().record("my password is x", "Please do not share that")
    assert texts(memory.records()) == ["Please do not share that"]
