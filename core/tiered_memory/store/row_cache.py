"""A disposable copy, in a folder's own files, of the rows of its large scopes. Chroma reads them slowly.

A row never changes, and the log says which ones count. So a copy can be incomplete, but never out of date.
"""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final
from zipfile import BadZipFile

import numpy as np
import orjson

from tiered_memory.errors import StorageError
from tiered_memory.store.folder import require_room
from tiered_memory.store.internals import Database
from tiered_memory.store.ledger import Ledger, new_token
from tiered_memory.store.table import Row
from tiered_memory.threads import pacer, uncollected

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
        return self._root is not None and len(ledger.rows) >= _LARGE and rows >= _FEWEST

    @uncollected()
    def get(self, ledger: Ledger) -> dict[str, Row]:
        """It may hold rows that no longer count. If most are such, it is dropped, to be made again."""
        found: dict[str, Row] = {}
        for file in pacer.paced(self._files(ledger, "*.npz")):
            try:
                with file.open("rb") as source, np.load(source) as arrays:
                    ids, fields, texts = orjson.loads(arrays["columns"].tobytes())
                    found.update(zip(ids, map(Row, ids, fields, texts, arrays["vectors"]), strict=True))
            except (OSError, ValueError, KeyError, EOFError, BadZipFile, NotImplementedError):
                with suppress(OSError):
                    file.unlink()
        self.discard(ledger, sum("0" in row.fields and id not in ledger.rows for id, row in found.items()))
        return found

    def add(self, ledger: Ledger, rows: Sequence[Row]) -> None:
        if self._root is None or not self.is_for(ledger, len(rows)):
            return
        folder, whole = self._root / ledger.generation, (row for row in rows if row.vector is not None)
        try:
            # In this order, a compaction removes the folder either after our files or before we can add any.
            for each in self._root, folder:
                each.mkdir(Database(self._root.parent).folder_mode, exist_ok=True)
            if self._is_current(ledger.generation):
                for batch in pacer.paced(iter(lambda: list(islice(whole, _MOST)), [])):
                    _write(folder / f"{ledger.key}.{new_token()}", batch)
        except (OSError, StorageError) as error:
            logger.info("A scope's rows could not be cached, so it will load more slowly: %s", error)

    def discard(self, ledger: Ledger, dead: int) -> None:
        """Drop the scope's files, if `dead` rows are so many that most of the files' room is wasted."""
        for file in self._files(ledger, "*") if dead >= max(len(ledger.rows), _FEWEST) else ():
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
        pattern = f"{ledger.generation}/{ledger.key}.{ending}"
        return list(self._root.glob(pattern)) if self._root else []


def _write(unfinished: Path, rows: list[Row]) -> None:
    *columns, vectors = zip(*rows, strict=True)
    text, matrix = np.frombuffer(orjson.dumps(columns), np.uint8), np.stack(vectors)
    require_room(unfinished.parent, 2 * (text.nbytes + matrix.nbytes))
    with unfinished.open("wb") as file:
        np.savez(file, columns=text, vectors=matrix)
    unfinished.rename(f"{unfinished}.npz")
