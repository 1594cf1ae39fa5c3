"""docs/cli.md says what the real help says, and its examples run."""

import re
import shlex

from tests.support import ROOT
from tiered_memory.cli import main

MANUAL = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")


def rows(heading):
    section = MANUAL.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]


def test_the_manual_and_the_help_list_the_same_commands_and_options(capsys):
    def listed(heading, *command):
        """The first column of one part of the help."""
        assert main([*command, "--help"]) == 0
        return re.findall(
            r"^  (\S.*?)(?:  |$)", capsys.readouterr().out.split(f"{heading}:\n")[1], re.MULTILINE
        )

    shared = {option.strip("` ") for option, *_ in rows("Choosing the store")}
    documented = {
        usage.strip("` ").split()[0]: set(re.findall("`(.+?)`", options))
        for usage, _, options in rows("Commands")
    }
    assert list(documented) == listed("Commands")
    for command, options in documented.items():
        options |= {"--help"} if command in ("download", "serve") else {"--help", *shared}
        entries = [spellings for entry in listed("Options", command) for spellings in entry.split(" / ")]
        real = [set(re.findall(r"(?<!\S)-[\w-]+", spellings)) for spellings in entries]
        assert [spellings for spellings in real if not spellings & options] == [], command
        assert options <= set().union(*real), command


def test_the_examples_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^tiered-memory (.*)", MANUAL, re.MULTILINE)
    assert examples and [main(shlex.split(example)) for example in examples] == [0] * len(examples)
