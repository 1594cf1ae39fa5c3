"""The hub's cache is shared with other libraries. These tests give the real client a cache of their own."""

import shutil

import huggingface_hub
import pytest

from tiered_memory import ModelError
from tiered_memory.models import hub
from tiered_memory.models.hub import (
    DEFAULT_MODEL,
    EARLIER_DEFAULT,
    POOLING,
    SAFETENSORS,
    SENTENCEPIECE,
    model_folder,
)

NAME = "sentence-transformers/all-MiniLM-L6-v2"
AS_TRANSFORMERS_LEAVES_IT = ["config.json", "tokenizer.json", "model.safetensors"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Moves to a cache that holds just these files of a model."""

    def cache(name, files, main=None):
        whole = model_folder(name)
        repository = tmp_path / whole.parent.parent.name
        (folder := repository / "snapshots" / whole.name).mkdir(parents=True)
        for file in files:
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).symlink_to(whole / file)
        if main:
            shutil.copytree(folder, folder.with_name(main), symlinks=True)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(main or whole.name)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        return folder

    return cache


@pytest.fixture
def go_offline(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no network")

    def go_offline():
        monkeypatch.setattr(huggingface_hub.HfApi, "model_info", refuse)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)

    return go_offline


def test_a_part_of_a_model_is_completed_and_then_needs_no_network(cache, go_offline):
    folder = cache(NAME, AS_TRANSFORMERS_LEAVES_IT)
    assert model_folder(NAME) == folder
    assert (folder / POOLING).is_file() and (folder / "modules.json").is_file()
    go_offline()
    assert model_folder(NAME) == folder


def test_a_part_of_a_model_is_refused_offline_unless_only_its_network_is_wanted(cache, go_offline):
    folder = cache(NAME, AS_TRANSFORMERS_LEAVES_IT)
    go_offline()
    with pytest.raises(ModelError, match="only part of it"):
        model_folder(NAME)
    assert model_folder(NAME, declarations=False) == folder


def test_a_model_that_declares_no_modules_needs_no_network_once_it_is_whole(cache, go_offline, monkeypatch):
    folder = cache(EARLIER_DEFAULT, ["tokenizer.json", "onnx/model_quantized.onnx"])
    monkeypatch.delitem(hub._PINNED, EARLIER_DEFAULT)
    assert model_folder(EARLIER_DEFAULT) == folder and (folder / "config.json").is_file()
    go_offline()
    assert model_folder(EARLIER_DEFAULT) == folder


def test_the_default_model_keeps_to_its_revision_when_the_hub_moves_on(cache, go_offline):
    pinned = cache(DEFAULT_MODEL, [SAFETENSORS, SENTENCEPIECE], main="f" * 40)
    go_offline()
    assert model_folder(DEFAULT_MODEL) == pinned
