"""Forgetting and clearing."""

import time
from collections.abc import Callable, Sequence

from tiered_memory.engine import browsing
from tiered_memory.engine.draft import Draft
from tiered_memory.engine.workspace import Workspace
from tiered_memory.entry import Address
from tiered_memory.filters import Filter
from tiered_memory.records import ALL_SCOPES, AllScopes


def forget(workspace: Workspace, address: Address, ids: Sequence[str]) -> int:
    return _erase(workspace, address, lambda draft: [id for id in dict.fromkeys(ids) if draft.stored(id)])


def clear(workspace: Workspace, scope: str | AllScopes | None, filter: Filter) -> int:
    def matching(draft: Draft) -> list[str]:
        draft.clears = True
        return [id for id in draft.ids() if (versions := draft.stored(id)) and filter.matches(versions[-1])]

    browsing.require_explicit_scope(workspace, scope, "clear")
    count = 0
    if scope is ALL_SCOPES and filter == Filter():
        # Other workers may hold scratch for scopes that we cannot see. Ours is counted before all is voided.
        count = sum(_erase(workspace, address, matching) for address in workspace.scratch.addresses())
        workspace.engine.heads.clear_namespace(workspace.options.namespace)
    return count + sum(
        _erase(workspace, address, matching) for address in browsing.addresses(workspace, scope)
    )


def _erase(workspace: Workspace, address: Address, choose: Callable[[Draft], list[str]]) -> int:
    """Expired memories are deleted too, but not counted: to the caller they were gone already."""

    def edit(draft: Draft) -> list[str]:
        chosen = choose(draft)
        live = [id for id in chosen if draft.get(id)]
        for id in chosen:
            draft.put(id, ())
        return live

    started = time.perf_counter()
    erased = workspace.change(address, edit)
    workspace.report("forget", address, erased, started, if_any=True)
    return len(erased)
