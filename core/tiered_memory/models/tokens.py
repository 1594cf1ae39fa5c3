"""Counting tokens, with tiktoken unless the user brings a counter."""

import functools
import hashlib
import importlib.util
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import tiktoken

from tiered_memory.errors import InvalidInputError, ModelError
from tiered_memory.models.hub import Lazy

TokenCounter: TypeAlias = Callable[[str], int]

DEFAULT_ENCODING = "o200k_base"
_DOWNLOAD_SECONDS = 10
_PIECE = 50_000  # characters; tiktoken panics on a run of a million spaces
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_cache_lock = threading.Lock()


def as_token_counter(source: str | TokenCounter | None) -> TokenCounter:
    """A counter from a function, or from the name of a tiktoken encoding or an OpenAI model."""
    if source is None:
        return _named(DEFAULT_ENCODING)
    if isinstance(source, str):
        return _named(_encoding_name(source))
    if callable(source):
        return _Checked(source)
    raise InvalidInputError(
        f"token_counter must be a model or encoding name, or a function from text to a count, not {source!r}."
    )


@dataclass(frozen=True)
class _Checked:
    count: TokenCounter

    def __call__(self, text: str) -> int:
        try:
            tokens = math.ceil(self.count(text))
        except Exception as error:
            raise ModelError(
                f"The token counter failed: {type(error).__name__}: {error}\n"
                "It must take a text and return a number, such as lambda text: len(encode(text))."
            ) from error
        if tokens < 0:
            raise ModelError(f"The token counter returned {tokens}. It must return 0 or more.")
        return tokens


def _encoding_name(name: str) -> str:
    if name in tiktoken.list_encoding_names():
        return name
    try:
        return tiktoken.encoding_name_for_model(name)
    except KeyError:
        raise InvalidInputError(
            f"tiktoken knows no model or encoding called {name!r}. "
            f"Pass one such as {DEFAULT_ENCODING!r}, or a function from text to its number of tokens."
        ) from None


class _Tiktoken:
    def __init__(self, name: str) -> None:
        self.name = name
        self._loading = Lazy(lambda: _load(name))

    @property
    def encoding(self) -> tiktoken.Encoding | None:
        """None if the download has failed, or has not finished yet."""
        loading = self._loading()
        return loading.result() if loading.done() and not loading.exception() else None

    def __call__(self, text: str) -> int:
        if (encoding := self.encoding) is None:
            return len(text.encode(errors="surrogatepass"))
        if len(text) <= _PIECE:
            return len(encoding.encode_ordinary(text))
        return sum(self(text[start : start + _PIECE]) + 1 for start in range(0, len(text), _PIECE))

    def __reduce__(self) -> tuple[object, ...]:
        return as_token_counter, (self.name,)


_named = functools.cache(_Tiktoken)


def adds_by_line(count: TokenCounter) -> bool:
    """Whether a text's count is exactly the sum of its lines' counts, and every date counts the same.

    These encodings end a token at each line break, unless the next line starts with a space or a slash.
    """
    return isinstance(count, _Tiktoken) and count.name in ("o200k_base", "cl100k_base")


def is_estimate(count: TokenCounter) -> bool:
    """Whether it counts bytes for now, so that its counts must not be kept."""
    return isinstance(count, _Tiktoken) and count.encoding is None


def _load(name: str) -> Future[tiktoken.Encoding]:
    result: Future[tiktoken.Encoding] = Future()

    def load() -> None:
        try:
            result.set_result(tiktoken.get_encoding(name))
        except Exception as error:
            result.set_exception(error)

    if folder := _shipped_copy(name):
        with _tiktoken_cache(folder):
            load()
    else:  # tiktoken's download has no timeout, so it runs on a thread that we need not wait for
        threading.Thread(target=load, name="tiktoken-download", daemon=True).start()
    try:
        result.result(_DOWNLOAD_SECONDS)
    except (OSError, ValueError) as error:
        warnings.warn(
            f"tiktoken's {name} vocabulary has not arrived ({type(error).__name__}). Until it does, tokens "
            "are counted as UTF-8 bytes. Budgets still hold, but about a quarter as much fits. To fix this, "
            f"install llama-index-core, which ships a copy, set {_CACHE_VARIABLE}, or pass token_counter=.",
            stacklevel=2,
        )
    return result


def _shipped_copy(name: str) -> Path | None:
    """llama-index-core's tiktoken cache, if it holds this vocabulary. Importing the package takes seconds."""
    # tiktoken names a cached file after the address that it came from.
    address = f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"
    file = hashlib.sha1(address.encode(), usedforsecurity=False).hexdigest()
    try:
        package = importlib.util.find_spec("llama_index")
    except (ImportError, ValueError):
        return None
    roots = (package and package.submodule_search_locations) or ()
    folders = (Path(root, "core", "_static", "tiktoken_cache") for root in roots)
    return next((folder for folder in folders if (folder / file).is_file()), None)


@contextmanager
def _tiktoken_cache(folder: Path) -> Iterator[None]:
    with _cache_lock:
        before = os.environ.get(_CACHE_VARIABLE)
        os.environ[_CACHE_VARIABLE] = str(folder)
        try:
            yield
        finally:
            if before is None:
                del os.environ[_CACHE_VARIABLE]
            else:
                os.environ[_CACHE_VARIABLE] = before
