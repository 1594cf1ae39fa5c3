"""Getting the base model onto a machine that has no network."""

import huggingface_hub
import pytest

from tests.support import texts
from tiered_memory import ModelError
from tiered_memory.cli import main
from tiered_memory.models import encoder
from tiered_memory.models.hub import DEFAULT_MODEL, base_folder

FACT = "User plays the guitar."


@pytest.fixture
def go_offline(tmp_path, monkeypatch):
    """As on another machine: nothing is loaded, the hub's cache is empty, and the hub is out of reach."""

    def go_offline():
        monkeypatch.setattr(encoder.base, "_value", None)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        monkeypatch.delenv("TIERED_MEMORY_MODEL", raising=False)

    return go_offline


def test_download_says_where_the_model_is(capsys):
    assert main(["download"]) == 0
    assert capsys.readouterr().out == f"{DEFAULT_MODEL} is in {base_folder()}.\n"


def test_a_downloaded_folder_stands_in_for_the_hub(
    open_memory, folder, tmp_path, capsys, monkeypatch, go_offline
):
    with open_memory(folder, embedder=None) as memory:
        memory.remember(FACT)
    copy = tmp_path / "models" / "base"
    assert main(["download", str(copy)]) == 0
    assert "TIERED_MEMORY_MODEL" in capsys.readouterr().out
    go_offline()
    memory = open_memory(folder, embedder=None)
    with pytest.raises(ModelError, match=r"(?s)tiered-memory download FOLDER.*TIERED_MEMORY_MODEL"):
        memory.recall("Who plays the guitar?")
    monkeypatch.setenv("TIERED_MEMORY_MODEL", str(copy))
    assert texts(memory.recall("Who plays the guitar?")) == [FACT]
    assert main(["download", str(copy)]) == 0  # onto itself


@pytest.mark.parametrize("place", ["the hub", "a missing folder", "an empty folder"])
def test_a_model_that_cannot_be_had_is_an_error_with_the_way_out(
    open_memory, tmp_path, capsys, monkeypatch, go_offline, place
):
    go_offline()
    if place != "the hub":
        monkeypatch.setenv("TIERED_MEMORY_MODEL", str(tmp_path / "gone" if "missing" in place else tmp_path))
    assert main(["download", str(tmp_path / "copy")]) == 1
    error = capsys.readouterr().err
    assert error.startswith(f"Error: Could not load {DEFAULT_MODEL}") and error.count("\n") == 1
    assert not (tmp_path / "copy").exists()
    with pytest.raises(ModelError, match="tiered-memory download"):
        (memory := open_memory(embedder=None)).remember(FACT)
    assert memory.stats() == {}


def test_a_program_with_its_own_embedder_needs_no_download_for_notes(open_memory, go_offline):
    go_offline()
    (memory := open_memory()).remember(FACT)
    assert texts(memory.recall("guitar")) == [FACT]
