"""Every error of our own. None is a RuntimeError, which LlamaIndex would report as "nested async"."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class TieredMemoryError(Exception):
    """The base of our errors."""


class InvalidInputError(TieredMemoryError, ValueError):
    """An argument or a file is wrong. Nothing was stored."""


class MemoryNotFoundError(TieredMemoryError, LookupError):
    """The scope holds no memory with that id."""


class MemoryRefusedError(TieredMemoryError):
    """The `before_write` hook refused a memory. Nothing was stored."""


class ModelError(TieredMemoryError):
    """The embedder, reader, reranker or token counter could not be loaded, failed or returned nonsense."""


class EmbedderMismatchError(ModelError):
    """The store was built with another embedder."""


class StorageError(TieredMemoryError):
    """The store could not be opened, read or written. `stored_ids` is what a large batch did store."""

    def __init__(self, message: str, stored_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.stored_ids = list(stored_ids)


class StoreLockedError(StorageError):
    """Another process owns the folder."""


@contextmanager
def blaming(model: str, advice: str) -> Iterator[None]:
    """Whatever goes wrong inside is a `ModelError` that names the model and the way out."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"{model} failed: {type(error).__name__}: {error}\n{advice}") from error
