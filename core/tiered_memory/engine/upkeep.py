"""Consolidating, and closing."""

import logging
import warnings
from collections.abc import Iterable
from typing import Final

from tiered_memory.engine import browsing
from tiered_memory.engine.draft import Draft
from tiered_memory.engine.shared import engines
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address
from tiered_memory.errors import TieredMemoryError
from tiered_memory.events import Consolidation
from tiered_memory.filters import Filter
from tiered_memory.records import ALL_SCOPES, AllScopes, Tier
from tiered_memory.tiers import rules

logger = logging.getLogger(__name__)

_PATIENCE: Final = 3  # one bad scope must not hold up the rest, nor a dead server cost a timeout for each


def consolidate(workspace: Workspace, scope: str | AllScopes | None) -> Consolidation:
    report, errors = Consolidation(), []
    with workspace.upkeep:
        for address in _with_work(workspace) if scope is ALL_SCOPES else [workspace.address(scope)]:
            try:
                moves = _consolidate_scope(workspace, address)
            except TieredMemoryError as error:
                errors.append(error)
                if len(errors) == _PATIENCE:
                    break
            else:
                report.promoted.extend(moves.promoted)
                report.expired.extend(moves.expired)
                report.evicted.extend(moves.evicted)
    if errors:
        raise errors[0]
    if report != Consolidation():
        counts = len(report.promoted), len(report.expired), len(report.evicted)
        logger.info("Consolidated: %d promoted, %d expired, %d evicted.", *counts)
    return report


def consolidate_if_open(workspace: Workspace) -> None:
    with workspace.upkeep:
        if not workspace.closed:
            consolidate(workspace, ALL_SCOPES)


def close(workspace: Workspace) -> None:
    """Always lets go of the store. Raises only if that loses a working memory that was due to be kept."""
    workspace.learning.finish()
    with workspace.upkeep:
        if workspace.closed:
            return
        try:
            if workspace.engine.store.connection.is_current() or workspace.scratch.size:
                consolidate(workspace, ALL_SCOPES)
        except TieredMemoryError as error:
            if any(rules.has_earned_promotion(v[-1], workspace.settings) for v in workspace.scratch.all()):
                raise
            logger.warning("The last consolidation failed, and is left for the next: %s", error)
        finally:
            workspace.closed = True
            engines.release(workspace.options.location, workspace.engine)
    if dropped := sum(versions[-1].incidental for versions in workspace.scratch.all()):
        warnings.warn(
            f"Closing dropped {dropped} working memories, which are scratch and are not stored. "
            'To keep a memory, pass tier="semantic" to remember(), or default_tier= to TieredMemory. '
            'To say that it is scratch, pass tier="working".',
            stacklevel=3,
        )


def _with_work(workspace: Workspace) -> Iterable[Address]:
    """The scopes in which a rule may apply, found without loading the others. Scratch is fragile: first."""
    settings, namespace, now = workspace.settings, workspace.options.namespace, workspace.now()
    used = [address for address in list(workspace.engine.uses) if address.namespace == namespace]
    known = dict.fromkeys([*workspace.scratch.addresses(), *used])
    yield from known
    if settings.retention:
        stored = set(browsing.addresses(workspace, ALL_SCOPES))
    else:
        stored = {
            address
            for address, entry in workspace.engine.store.expiring(namespace)
            if rules.is_expired(entry, now, settings) or rules.has_earned_promotion(entry, settings)
        }
    yield from stored.difference(known)


def _consolidate_scope(workspace: Workspace, address: Address) -> Consolidation:
    moves = workspace.change(address, _apply_rules)
    with workspace.engine.cache.get(address).lock:
        if not workspace.engine.uses.get(address):
            workspace.engine.uses.pop(address, None)
    return moves


def _apply_rules(draft: Draft) -> Consolidation:
    for id in {*draft.uses, *draft.cached.healed}:
        draft.put(id, draft.stored(id))
    for id in draft.expired():
        draft.remove(id, draft.moves.expired)
    for id in [
        *draft.scratch,
        *(id for id, v in draft.cached.memories.items() if v[-1].tier is Tier.SHORT_TERM),
    ]:
        while (versions := draft.stored(id)) and rules.has_earned_promotion(versions[-1], draft.settings):
            draft.promote(id)
    for tier, retention in draft.settings.retention.items():
        entries = [versions[-1] for versions in draft.memories(Filter(tiers=frozenset([tier])))]
        for entry in rules.evictions(entries, retention, draft.now):
            draft.remove(entry.id, draft.moves.evicted)
    return draft.moves
