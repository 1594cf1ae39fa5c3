"""Compacting and re-embedding, which both rewrite the whole store: every namespace in it."""

from tqdm import tqdm

from tiered_memory.engine import upkeep
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Entry
from tiered_memory.errors import StorageError
from tiered_memory.models.embedder import Embedder, same_embedder
from tiered_memory.records import ALL_SCOPES
from tiered_memory.store.manifest import EmbedderMark
from tiered_memory.store.rebuild import rebuild


def compact(workspace: Workspace, *, progress: bool) -> None:
    store = workspace.engine.store
    if store.connection.shared:
        raise StorageError(
            "compact() rewrites a folder's files, which it cannot do through a server or your own client. "
            "Stop the server, then run: tiered-memory compact FOLDER"
        )
    upkeep.consolidate(workspace, ALL_SCOPES)  # so that what has expired goes too

    def whole(entries: list[Entry]) -> list[Entry]:
        lost = [entry for entry in entries if entry.vectors is None]
        healed = iter(workspace.heal(lost, store.manifest.generation) if lost else ())
        return [next(healed) if entry.vectors is None else entry for entry in entries]

    with workspace.engine.heads.freeze(), tqdm(desc="Compacting", unit="memory", disable=not progress) as bar:
        rebuild(store, store.embedder(store.manifest.generation), resume=False, convert=whole, progress=bar)
        store.connection.scrub()
    workspace.engine.cache.clear()


def reembed(workspace: Workspace, embedder: Embedder, *, progress: bool) -> int:
    store, mark = workspace.engine.store, EmbedderMark(embedder.name, embedder.fingerprint())

    def embedded(entries: list[Entry]) -> list[Entry]:
        return Vectorizer(embedder).embedded(entries)

    vectorizer = Vectorizer(embedder)  # for scratch, ahead of the point of no return
    vectorizer.embedded([version for versions in workspace.scratch.all() for version in versions])
    bar = tqdm(desc="Embedding", unit="memory", disable=not progress)
    with workspace.upkeep, workspace.engine.heads.freeze(), bar:
        unfinished = store.latest_manifest().next_generation
        begun = store.embedder(unfinished) if unfinished else None
        resume = begun is not None and same_embedder(begun.fingerprint, mark.fingerprint)
        count = rebuild(store, mark, resume=resume, convert=embedded, progress=bar)
        workspace.options.embedder = embedder
        workspace.scratch.convert(vectorizer.embedded)
    workspace.engine.cache.clear()
    return count
