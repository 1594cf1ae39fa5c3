"""Each archive is a store as a release left it, with an export and what it read. Never make one again."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support import texts
from tiered_memory import ALL_SCOPES, StorageError
from tiered_memory.store import control


@pytest.fixture(params=[1])
def released(request, tmp_path, clock):
    clock.now = datetime(2025, 6, 2, 12, tzinfo=UTC)
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    return tmp_path


def assert_whole(memory, expected):
    found = [memory.history(record.id, scope=record.scope) for record in memory.records(scope=ALL_SCOPES)]
    assert len(found) == len(expected)
    for versions, wanted in zip(found, expected, strict=True):
        assert [version.model_dump(mode="json", include=set(wanted[0])) for version in versions] == wanted


def test_a_released_store_opens_whole_and_takes_writes(released, open_memory, caplog):
    expected = json.loads((released / "expected.json").read_text())
    memory = open_memory(released / "store", embedder=None)
    assert_whole(memory, expected["default"])
    assert_whole(open_memory(released / "store", embedder=None, namespace="tenant"), expected["tenant"])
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


def test_a_released_export_imports_whole(released, open_memory):
    memory = open_memory()
    memory.import_jsonl(released / "export.jsonl")
    assert_whole(memory, json.loads((released / "expected.json").read_text())["default"])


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
