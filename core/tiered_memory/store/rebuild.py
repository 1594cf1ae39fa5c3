"""Copying a store to a new generation of collections, which is how it is compacted and re-embedded.

The old generation is in force until one write to the manifest replaces it, so a crash loses nothing.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from tiered_memory.entry import Entry
from tiered_memory.store import rows
from tiered_memory.store.manifest import CONTROL, EmbedderMark, Manifest, read_manifest, save_manifest
from tiered_memory.store.store import Store, new_generation, read_entries
from tiered_memory.store.table import Table

_STEP = 250  # entries between two writes: the most work that an interruption wastes
_GENERATION = re.compile(rf"{CONTROL}\.[0-9a-f]{{8}}\.[0-9a-f]+")  # and no collection of the user's


def rebuild(
    store: Store,
    mark: EmbedderMark | None,
    *,
    resume: bool,
    convert: Callable[[list[Entry]], list[Entry]],
    progress: "tqdm[Any]",
) -> int:
    """`convert` gives entries their new vectors. Returns how many entries there are."""
    old = store.latest_manifest()
    new = Manifest(old.shards, old.next_generation if resume and old.next_generation else new_generation())
    _save(store, replace(old, next_generation=new.generation))
    _drop_all_but(store, old, new)
    store.embedder(new.generation, first=mark)
    sources = {table: [id for id in table.ids() if id == rows.main_id(id)] for table in store.tables(old)}
    total = sum(map(len, sources.values()))
    progress.reset(total)
    for source, ids in sources.items():
        target = Table(store.connection, new.prefix + source.name.removeprefix(old.prefix))
        live = set(ids)
        target.delete(
            [id for id in target.ids() if rows.main_id(id) not in live]
        )  # forgotten since a last try
        for start in range(0, len(ids), _STEP):
            step = ids[start : start + _STEP]
            _copy(source, target, step, convert)
            progress.update(len(step))
    _save(store, new)
    _drop_all_but(store, new)
    return total


def _copy(
    source: Table, target: Table, ids: list[str], convert: Callable[[list[Entry]], list[Entry]]
) -> None:
    done = {pair for pair in read_entries(target, ids) if pair[1].vectors is not None}
    pending = [pair for pair in read_entries(source, ids) if pair not in done]
    converted = zip(pending, convert([entry for _, entry in pending]), strict=True)
    for batch in target.batches(
        [row for (address, _), entry in converted for row in rows.to_rows(address, entry)]
    ):
        target.upsert(batch)


def _save(store: Store, manifest: Manifest) -> None:
    try:
        save_manifest(store.control, manifest)
    finally:  # a write that reports failure may still have happened
        store.manifest = read_manifest(store.control) or manifest


def _drop_all_but(store: Store, *kept: Manifest) -> None:
    prefixes = tuple(manifest.prefix for manifest in kept)
    ours = [name for name in store.connection.collections() if _GENERATION.fullmatch(name)]
    store.connection.drop([name for name in ours if not name.startswith(prefixes)])
