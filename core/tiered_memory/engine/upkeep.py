"""Looking after a store: consolidating, closing, compacting and re-embedding."""

import logging
from collections.abc import Iterator
from typing import Final

from tqdm import tqdm

from tiered_memory.engine.engine import Engine
from tiered_memory.engine.operations import Consolidate, Delete
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.vectorizer import Vectorizer
from tiered_memory.entry import MICROSECOND, Address, Entry
from tiered_memory.errors import StorageError, TieredMemoryError
from tiered_memory.events import Consolidation
from tiered_memory.models.embedder import Embedder, same_embedder
from tiered_memory.records import ALL_SCOPES, Tier, Whose
from tiered_memory.settings import Settings
from tiered_memory.store.control import EmbedderMark
from tiered_memory.store.ledger import Summary
from tiered_memory.store.lock import FolderLock
from tiered_memory.store.rebuild import Rebuild
from tiered_memory.tiers import rules

logger = logging.getLogger(__name__)

_PATIENCE: Final = 3  # one bad scope must not hold up the rest, nor a dead server cost a timeout for each


def consolidate(engine: Engine, scope: Whose, *, thoroughly: bool = True) -> Consolidation:
    """`thoroughly` also looks at short-term memories that their writer's rules would not promote."""
    report, errors = Consolidation(), []
    with engine.upkeep:
        for address in _with_work(engine, thoroughly) if scope is ALL_SCOPES else [engine.address(scope)]:
            try:
                held = engine.store.scope(address)
                moves = engine.apply(address, [Consolidate()]).moves
                report.promoted.extend(moves.promoted)
                report.expired.extend(moves.expired)
                report.evicted.extend(moves.evicted)
                if held.is_untidy or held.has_long_log():
                    held.tidy()
                engine.store.keep(held)
            except TieredMemoryError as error:
                errors.append(error)
                if len(errors) == _PATIENCE:
                    break
    if errors:
        raise errors[0]
    if report != Consolidation():
        counts = len(report.promoted), len(report.expired), len(report.evicted)
        logger.info("Consolidated: %d promoted, %d expired, %d evicted.", *counts)
    return report


def consolidate_if_open(engine: Engine) -> None:
    with engine.upkeep:
        if not engine.closed:
            consolidate(engine, ALL_SCOPES, thoroughly=False)


def close(engine: Engine) -> None:
    """Always lets go of the store. Raises only if that loses a working memory that was due to be kept."""
    engine.learning.finish()
    with engine.upkeep:
        if engine.closed:
            return
        try:
            if engine.store.backend.connection.is_current() or engine.with_scratch():
                consolidate(engine, ALL_SCOPES, thoroughly=False)
        except TieredMemoryError as error:
            if any(rules.has_earned_promotion(entry, engine.settings) for entry in engine.scratch()):
                raise
            logger.warning("The last consolidation failed, and is left for the next: %s", error)
        finally:
            engine.closed = True
            engine.release()


def compact(engine: Engine, *, progress: bool) -> None:
    """Of the whole store: every namespace in it."""
    backend, connection = engine.store.backend, engine.store.backend.connection
    if not connection.can_scrub:
        raise StorageError(
            "compact() rewrites a folder's files, which it cannot reach through a URL or your own client. "
            "If `tiered-memory serve` serves the folder, run: tiered-memory compact FOLDER. "
            "Stop the server first if it is any other."
        )
    with FolderLock(connection.folder).compacting() if connection.folder else engine.upkeep:
        consolidate(engine, ALL_SCOPES, thoroughly=False)  # so that what has expired goes too
        for address, summary in backend.every_summary().items():
            if summary.due <= engine.now():
                engine.commit(address, _past_their_ttl)
        with tqdm(desc="Compacting", unit="memory", disable=not progress) as bar:
            Rebuild(backend, bar).run()
        engine.store.evict_all()
        connection.scrub()


def reembed(engine: Engine, embedder: Embedder, *, progress: bool) -> int:
    backend, mark = engine.store.backend, EmbedderMark(embedder.name, embedder.fingerprint())
    begun = {one: backend.control.embedder(one) for one in backend.control.latest().unfinished}
    reusable = [one for one, own in begun.items() if own and same_embedder(own.fingerprint, mark.fingerprint)]

    def convert(entries: list[Entry]) -> list[Entry]:
        return Vectorizer(embedder, engine.options.reader).afresh(entries)

    with engine.upkeep, tqdm(desc="Embedding", unit="memory", disable=not progress) as bar:
        given = engine.embedders
        engine.embedders = [given[0], embedder]  # other threads may meet the new generation before we return
        try:
            count = Rebuild(backend, bar, mark, convert, reusable).run()
            given = [embedder]
        finally:
            engine.embedders = given
        engine.embedder(backend.manifest.generation)
    engine.store.evict_all()
    return count


def check_inherited_vectors(engine: Engine) -> None:
    """The first release made some models' vectors wrongly. Such a store is embedded again, once."""
    backend, embedder = engine.store.backend, engine.options.embedder
    manifest = backend.manifest
    try:
        if manifest.inherited and (mark := backend.control.embedder(manifest.generation)):
            if was_misread := embedder.was_misread(*mark):
                logger.warning("Embedding the store again, since an earlier release misread %s.", mark.name)
                reembed(engine, embedder, progress=False)
            elif was_misread is False and not manifest.frozen:
                backend.control.follow(manifest, inherited=False)
    except TieredMemoryError as error:  # a call that needs the embedder raises if this matters
        logger.info("The store's vectors are left for the next opening to check: %s", error)


def _past_their_ttl(snapshot: Snapshot) -> list[Delete]:
    """Whatever else expires in another namespace depends on its settings, which we do not know."""
    expired = (snapshot.stored(id)[-1] for id in snapshot.expired())
    return [Delete(entry.id) for entry in expired if entry.ttl_ends_at and entry.ttl_ends_at <= snapshot.now]


def _with_work(engine: Engine, thoroughly: bool) -> Iterator[Address]:
    """The scopes in which a rule may apply, found without loading the others. Scratch is fragile: first."""
    namespace, now = engine.options.namespace, engine.now()
    known = dict.fromkeys([*engine.with_scratch(), *engine.store.unsaved(namespace)])
    yield from known
    for address, summary in engine.store.backend.summaries(namespace).items():
        is_due = summary.due <= now or (thoroughly and Tier.SHORT_TERM in summary.counts)
        if address not in known and (is_due or _exceeds_retention(summary, engine.settings, now)):
            yield address


def _exceeds_retention(summary: Summary, settings: Settings, now: int) -> bool:
    return any(
        (rule.max_count is not None and summary.counts[tier] > rule.max_count)
        or (rule.max_age is not None and summary.oldest[tier] < now - rule.max_age // MICROSECOND)
        for tier, rule in settings.retention.items()
        if tier in summary.counts
    )
