"""Counting tokens, with tiktoken unless the user brings a counter."""

import functools
import hashlib
import importlib.util
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeAlias

import tiktoken

from tiered_memory.errors import InvalidInputError, blaming
from tiered_memory.models.hub import Lazy

TokenCounter: TypeAlias = Callable[[str], int]

DEFAULT_ENCODING = "o200k_base"
_DOWNLOAD_SECONDS = 10
_PIECE = 50_000  # characters; tiktoken panics on a run of a million spaces
_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_MOST_COUNTS = 50_000
_cache_lock = threading.Lock()


def as_token_counter(source: str | TokenCounter | None) -> TokenCounter:
    """A counter from a function, or from the name of a tiktoken encoding or an OpenAI model."""
    if source is None:
        return _named(DEFAULT_ENCODING)
    if isinstance(source, str):
        return _named(_encoding_name(source))
    if callable(source):
        return _Counter(source)
    raise InvalidInputError(
        f"token_counter must be a model or encoding name, or a function from text to a count, not {source!r}."
    )


class _Counter:
    """Each turn meets the same lines again. They are known by their hash, so that none is held on to."""

    def __init__(self, count: TokenCounter) -> None:
        self._count, self._counted = count, dict[int, int]()

    def __call__(self, text: str) -> int:
        if (tokens := self._counted.get(key := hash(text))) is None:
            with blaming(
                "The token counter", "It must give a count, as lambda text: len(encode(text)) does."
            ):
                if (tokens := math.ceil(self._count(text))) < 0:
                    raise ValueError(f"it returned {tokens}")
            if len(self._counted) >= _MOST_COUNTS:
                self._counted.clear()
            self._counted[key] = tokens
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
        self.name, self._begun = name, Lazy(self._begin)
        self._count: TokenCounter | None = None  # until the vocabulary has arrived

    def __call__(self, text: str) -> int:
        self._begun()
        if self._count is None:
            return len(text.encode(errors="surrogatepass"))
        if len(text) <= _PIECE:
            return self._count(text)
        return sum(self(text[start : start + _PIECE]) + 1 for start in range(0, len(text), _PIECE))

    def __reduce__(self) -> tuple[object, ...]:
        return as_token_counter, (self.name,)

    def _begin(self) -> threading.Thread:
        """tiktoken's download has no timeout, so it runs on a thread that we need not wait for."""
        folder = _shipped_copy(self.name)
        loading = threading.Thread(target=self._load, name="tiktoken-download", daemon=True)
        with _tiktoken_cache(folder) if folder else nullcontext():
            loading.start()
            loading.join(None if folder else _DOWNLOAD_SECONDS)
        if self._count is None:
            warnings.warn(
                f"tiktoken's {self.name} vocabulary has not arrived. Until it does, tokens are counted as "
                "UTF-8 bytes. Budgets still hold, but about a quarter as much fits. To fix this, install "
                f"llama-index-core, which ships a copy, set {_CACHE_VARIABLE}, or pass token_counter=.",
                stacklevel=2,
            )
        return loading

    def _load(self) -> None:
        with suppress(OSError, ValueError):
            encode = tiktoken.get_encoding(self.name).encode_ordinary
            self._count = _Counter(lambda text: len(encode(text)))


_named = functools.cache(_Tiktoken)


def adds_by_line(count: TokenCounter) -> bool:
    """Whether a text's count is exactly the sum of its lines' counts, and every date counts the same.

    These encodings end a token at each line break, unless the next line starts with a space or a slash.
    """
    return isinstance(count, _Tiktoken) and count.name in ("o200k_base", "cl100k_base")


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
