"""Each archive is a store as a release left it, with an export and what it read. Never make one again."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

from tiered_memory import ALL_SCOPES

RELEASES = {1: "657f743", 2: "9bfab6c"}  # the last commit that wrote each earlier format


def unpack(format, folder, clock):
    clock.now = datetime(2025, 6, 2, 12, tzinfo=UTC)
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format}.zip"), folder)
    return folder


def assert_whole(memory, unpacked, namespace="default"):
    expected = json.loads((unpacked / "expected.json").read_text("utf-8"))[namespace]
    found = [memory.history(record.id, scope=record.scope) for record in memory.records(scope=ALL_SCOPES)]
    assert len(found) == len(expected)
    for versions, wanted in zip(found, expected, strict=True):
        assert [version.model_dump(mode="json", include=set(wanted[0])) for version in versions] == wanted
