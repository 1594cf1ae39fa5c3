import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import ROOT
from tiered_memory import importing
from tiered_memory.cli import main

QUICK_EMBEDDER = "tests.support:bag_of_words"


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """Runs commands in this process, on one store."""

    def __init__(self, store, capsys):
        self.store, self._capsys = store, capsys

    def run(self, command, *arguments):
        status = main([command, str(self.store), *map(str, arguments)])
        return Result(status, *self._capsys.readouterr())

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result.err
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def texts(self, *arguments):
        return [memory["text"] for memory in self.json(*arguments)]

    def error(self, *arguments):
        status, out, err = self.run(*arguments)
        assert status != 0 and out == ""
        assert err.startswith("Error: ") and err.count("\n") == 1 and "Unexpected" not in err, err
        return err


@pytest.fixture
def cli(folder, capsys, monkeypatch):
    monkeypatch.setenv("TIERED_MEMORY_EMBEDDER", QUICK_EMBEDDER)
    return Cli(folder, capsys)


@pytest.fixture
def program(monkeypatch):
    """The start of a command line for a process of its own."""
    monkeypatch.setenv("TIERED_MEMORY_EMBEDDER", QUICK_EMBEDDER)
    monkeypatch.chdir(ROOT)
    return [sys.executable, "-m", "tiered_memory"]


@pytest.fixture
def as_terminal(monkeypatch):
    """Call it to have the captured streams pass for a terminal."""

    def pretend(*streams):
        monkeypatch.setenv("COLUMNS", "100")
        monkeypatch.setenv("NO_COLOR", "1")
        for stream in streams or (sys.stdout,):
            monkeypatch.setattr(stream, "isatty", lambda: True)

    return pretend


@pytest.fixture
def remarks():
    """What the user would be told of the files that `load` read."""
    return []


@pytest.fixture
def load(tmp_path, remarks):
    """Gives the notes in a path, or in a file of these bytes, this text or this JSON."""

    def load(content, **options):
        if isinstance(content, list | dict):
            content = json.dumps(content, indent=1)
        file = content if isinstance(content, Path) else tmp_path / "file"
        if file is not content:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        with importing.checked(file, reading := importing.Reading(**options)) as found:
            remarks.extend(
                [*reading.warnings, *(f"{count}: {why}" for why, count in reading.skipped.items())]
            )
            return [memory.note for memory in found]

    return load
