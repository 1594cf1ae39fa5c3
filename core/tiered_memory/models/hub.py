"""A model's files, from a folder or from the Hugging Face hub."""

import json
import warnings
from pathlib import Path
from typing import Any

from tiered_memory.errors import ModelError

_ONNX = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SAFETENSORS = "model.safetensors"
_SETTINGS = (
    "config.json",
    "tokenizer.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
)
# The hub client's own user agent reports what else is installed.
_HEADERS = {"user-agent": "llm-tiered-memory"}


def model_folder(name: str) -> Path:
    """The folder that holds the model. One that was downloaded before needs no network."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise ModelError("there is no such folder")
    return _cached(name) or _download(name)


def weights_file(folder: Path) -> Path | None:
    """The fastest weights in the folder that we can run."""
    is_bert = settings(folder, "config.json").get("model_type") == "bert"
    names = (*_ONNX, _SAFETENSORS) if is_bert else _ONNX
    return next((folder / name for name in names if (folder / name).is_file()), None)


def settings(folder: Path, name: str) -> dict[str, Any]:
    file = folder / name
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _cached(name: str) -> Path | None:
    with warnings.catch_warnings():  # in a notebook without widgets, the import warns about progress bars
        warnings.filterwarnings("ignore", "IProgress not found")
        from huggingface_hub import try_to_load_from_cache

    tokenizer = try_to_load_from_cache(name, "tokenizer.json")
    if isinstance(tokenizer, str) and weights_file(Path(tokenizer).parent):
        return Path(tokenizer).parent
    return None


def _download(name: str) -> Path:
    from huggingface_hub import HfApi, hf_hub_download

    offered = set(HfApi(headers=_HEADERS).list_repo_files(name))

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file, headers=_HEADERS))

    folder = fetch("tokenizer.json").parent
    # The weights come last, so a folder that has them is complete.
    weights = next((file for file in (*_ONNX, _SAFETENSORS) if file in offered), "")
    for file in (*_SETTINGS, f"{weights}_data", weights):
        if file in offered:
            fetch(file)
    return folder
