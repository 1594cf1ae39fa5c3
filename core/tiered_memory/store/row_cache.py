"""A disposable copy, in a folder's own files, of the rows of its large scopes. Chroma reads them slowly.

A row never changes, and the log says which ones count. So a copy can be incomplete, but never out of date.
"""

import json
import logging
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Final
from zipfile import BadZipFile

import numpy as np

from tiered_memory.errors import StorageError
from tiered_memory.store.folder import require_room
from tiered_memory.store.log import Ledger, new_token
from tiered_memory.store.table import Row
from tiered_memory.threads import pacer

logger = logging.getLogger(__name__)

_FOLDER: Final = "tiered-memory.cache"
_LARGE: Final = 1_000  # memories in a scope
_FEWEST: Final = 200  # rows that are worth a file
_MOST: Final = 1_000  # rows in a file
_REMOVALS: Final = 3  # tries, since a worker may add a file while its folder is being removed


class RowCache:
    """Only `keep_only` can fail. With no folder, it holds nothing."""

    def __init__(self, folder: Path | None, is_current: Callable[[str], bool]) -> None:
        """`is_current` tells whether the store is still in a generation."""
        self._root, self._is_current = folder and folder / _FOLDER, is_current

    def is_for(self, ledger: Ledger, rows: int) -> bool:
        """Whether so many of the scope's rows are worth reading from here, or adding."""
        return self._root is not None and len(ledger.lines) >= _LARGE and rows >= _FEWEST

    def get(self, ledger: Ledger, ids: Collection[str]) -> dict[str, Row]:
        found: dict[str, Row] = {}
        for ids_here, fields, texts, vectors in self._read(ledger, "ids", "fields", "texts", "vectors"):
            found |= {row.id: row for row in map(Row, ids_here, fields, texts, vectors) if row.id in ids}
        return found

    def ids(self, ledger: Ledger) -> list[str]:
        return [id for (ids,) in self._read(ledger, "ids") for id in ids]

    def add(self, ledger: Ledger, rows: Iterable[Row]) -> None:
        assert self._root is not None
        folder, whole = self._root / ledger.generation, (row for row in rows if row.vector is not None)
        try:
            # In this order, a compaction removes the folder either after our files or before we can add any.
            folder.mkdir(parents=True, exist_ok=True)
            if self._is_current(ledger.generation):
                for batch in pacer.paced(iter(lambda: list(islice(whole, _MOST)), [])):
                    _write(folder / f"{ledger.scope_key}.{new_token()}", batch)
        except (OSError, StorageError) as error:
            logger.info("A scope's rows could not be cached, so it will load more slowly: %s", error)

    def discard(self, ledger: Ledger, dead: int) -> None:
        """Drop the scope's files, if `dead` rows are so many that most of the files' room is wasted."""
        for file in self._files(ledger, "*") if dead >= max(len(ledger.lines), _FEWEST) else ():
            with suppress(OSError):
                file.unlink()

    def keep_only(self, generation: str) -> None:
        for folder in self._root.glob("*") if self._root else ():
            if folder.name != generation:
                for _ in range(_REMOVALS):
                    shutil.rmtree(folder, ignore_errors=True)
                if any(folder.glob("*")):
                    raise StorageError(f"Cannot remove {folder}, which may hold deleted memories. Delete it.")

    def _files(self, ledger: Ledger, ending: str) -> list[Path]:
        pattern = f"{ledger.generation}/{ledger.scope_key}.{ending}"
        return list(self._root.glob(pattern)) if self._root else []

    def _read(self, ledger: Ledger, *names: str) -> Iterator[list[Any]]:
        for file in pacer.paced(self._files(ledger, "*.npz")):
            try:
                with file.open("rb") as source, np.load(source) as arrays:
                    yield [arrays[n] if n == "vectors" else json.loads(arrays[n].tobytes()) for n in names]
            except (OSError, ValueError, KeyError, EOFError, BadZipFile, NotImplementedError):
                with suppress(OSError):
                    file.unlink()


def _write(unfinished: Path, rows: list[Row]) -> None:
    *columns, vectors = zip(*rows, strict=True)
    ids, fields, texts = (np.frombuffer(json.dumps(column).encode(), np.uint8) for column in columns)
    matrix = np.stack(vectors)
    require_room(unfinished.parent, 2 * (fields.nbytes + texts.nbytes + matrix.nbytes))
    with unfinished.open("wb") as file:
        np.savez(file, ids=ids, fields=fields, texts=texts, vectors=matrix)
    unfinished.rename(f"{unfinished}.npz")
