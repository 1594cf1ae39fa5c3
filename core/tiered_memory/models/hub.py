"""Getting a model: its files, from a folder or the Hugging Face hub, and loading it once, on first use."""

import fnmatch
import json
import os
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Generic, TypeVar

from tiered_memory.errors import ModelError

T = TypeVar("T")

DEFAULT_MODEL: Final = "ibm-granite/granite-embedding-107m-multilingual"
EARLIER_DEFAULT: Final = "Xenova/all-MiniLM-L6-v2"  # a store that it built keeps it
FOLDER_VARIABLE: Final = "TIERED_MEMORY_MODEL"

_ONNX: Final = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
SAFETENSORS: Final = "model.safetensors"
SENTENCEPIECE: Final = "sentencepiece.bpe.model"
POOLING: Final = "1_Pooling/config.json"
# Stored vectors and the shipped weights are fitted to these very files, whatever the hub serves later.
_PINNED: Final = {
    DEFAULT_MODEL: ("d6cffd338414d6a1c1f5decfad5fec62eebc90d5", SAFETENSORS, SENTENCEPIECE),
    EARLIER_DEFAULT: (
        *("751bff37182d3f1213fa05d7196b954e230abad9", "onnx/model_quantized.onnx"),
        *("config.json", "tokenizer.json"),
    ),
}
_MODULES: Final = "modules.json"
_SETTINGS: Final = ("config.json", "sentence_bert_config.json", "config_sentence_transformers.json")
_OF_MODULES: Final = ("[0-9]_*/config.json", f"[0-9]_*/{SAFETENSORS}")
# The hub client's own user agent reports what else is installed.
_HEADERS: Final = {"user-agent": "llm-tiered-memory"}
_LISTING_SECONDS: Final = 10


class Lazy(Generic[T]):
    """A value that the first caller makes while the others wait. After a failure the next caller retries."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._value: T | None = None

    def __call__(self) -> T:
        if self._value is None:
            with self._lock:
                if self._value is None:
                    self._value = self._make()
        return self._value


def model_folder(name: str, *, declarations: bool = True) -> Path:
    """The folder that holds the model. One that was downloaded before needs no network.

    `declarations` are the files that say how an embedder makes one vector of its tokens' vectors.
    """
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise ModelError("there is no such folder")
    if name in _PINNED:
        revision, *files = _PINNED[name]
        return [_fetch(name, file, revision) for file in files][-1].parent
    # Other libraries share the cache and fetch only what they need, so weights do not mean a whole model.
    folder = _fetch(name, "tokenizer.json", None).parent
    is_declared = (folder / _MODULES).is_file() or _absence(folder, _MODULES).is_file()
    if not (weights_file(folder) and settings(folder, "config.json")) or (declarations and not is_declared):
        _complete(name, folder)
    return folder


def base_folder() -> Path:
    return model_folder(os.environ.get(FOLDER_VARIABLE) or DEFAULT_MODEL)


def weights_file(folder: Path) -> Path | None:
    """The fastest weights in the folder that we can run."""
    return next((folder / name for name in _runnable(folder) if (folder / name).is_file()), None)


def settings(folder: Path, name: str) -> Any:
    """A JSON file of the model, or an empty dict if it has none."""
    file = folder / name
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _runnable(folder: Path) -> tuple[str, ...]:
    return (*_ONNX, SAFETENSORS) if settings(folder, "config.json").get("model_type") == "bert" else _ONNX


def _fetch(name: str, file: str, revision: str | None) -> Path:
    with warnings.catch_warnings():  # in a notebook without widgets, the import warns about progress bars
        warnings.filterwarnings("ignore", "IProgress not found")
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(name, file, revision=revision, headers=_HEADERS))


def _absence(folder: Path, file: str) -> Path:
    """Where the hub's cache notes that a revision has no such file."""
    return folder.parent.parent / ".no_exist" / folder.name / file


def _complete(name: str, folder: Path) -> None:
    """Fetch the rest of the revision that the cache has begun, whose folder is named after it."""
    from huggingface_hub import HfApi

    try:
        info = HfApi(headers=_HEADERS).model_info(name, revision=folder.name, timeout=_LISTING_SECONDS)
    except Exception as error:  # the client's errors differ between its versions
        raise ModelError(f"the cache holds only part of it, and the rest cannot be had: {error}") from error
    offered = [file.rfilename for file in info.siblings or ()]

    def fetch(*patterns: str) -> list[Path]:
        return [_fetch(name, file, folder.name) for one in patterns for file in fnmatch.filter(offered, one)]

    fetch(*_SETTINGS, *_OF_MODULES)
    if not weights_file(folder):
        weights = next((file for file in _runnable(folder) if file in offered), "")
        fetch(f"{weights}_data", weights)  # in this order, so that weights are never without their data
    if not fetch(_MODULES):  # last, since it stands for all that is declared
        with suppress(OSError):  # a cache that cannot be written to only costs a request next time
            _absence(folder, _MODULES).parent.mkdir(parents=True, exist_ok=True)
            _absence(folder, _MODULES).touch()
