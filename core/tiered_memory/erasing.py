"""Erasing a user: their memories, their items, and the bytes of both."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from tiered_memory.engine import Engine, operations, upkeep
from tiered_memory.errors import InvalidInputError
from tiered_memory.events import Erasure
from tiered_memory.filters import Filter
from tiered_memory.items import Items, Namespace, scope_of


def erase(engine: Engine, scope: str | None, items: Iterable[Sequence[str]], *, progress: bool) -> Erasure:
    prefixes, store = _prefixes(items), Items(lambda: engine)
    if scope is None and not all(name.startswith(scope_of(())) for name in engine.scopes()):
        raise InvalidInputError("erase() was given no scope, but this store has scopes. Name the user.")
    deleted, others = _clear(engine, scope), []
    for namespace in store.namespaces():
        if any(namespace[: len(prefix)] == prefix for prefix in prefixes):
            deleted += _clear(engine, scope_of(namespace))
        elif scope is not None and _bears(namespace, scope):
            others.append(namespace)
    if can_scrub := engine.store.backend.connection.can_scrub:
        upkeep.compact(engine, progress=progress)
    return Erasure(deleted, can_scrub, others)


def _clear(engine: Engine, scope: str | None) -> int:
    return len(engine.commit(engine.address(scope), [operations.Clear(Filter())]))


def _prefixes(items: Iterable[Sequence[str]]) -> list[Namespace]:
    """("memories", "ana") might be read as two, of which the first is everybody's. So it is one."""
    is_one = isinstance(items, tuple) and items and all(isinstance(label, str) for label in items)
    given: list[Any] = [items] if is_one or not isinstance(items, Iterable) else list(items)
    if not all(isinstance(prefix, tuple | list) and prefix for prefix in given):
        raise InvalidInputError('items must be prefixes of namespaces, as in items=[("memories", "ana")].')
    prefixes = [tuple(prefix) for prefix in given]
    for prefix in prefixes:
        scope_of(prefix)  # which checks its labels
    return prefixes


def _bears(namespace: Namespace, name: str) -> bool:
    """By whole words, since a label can hold no period: "user_ana@x_org" bears "ana@x.org"."""
    labels, own = _words(".".join(namespace)), _words(name)
    return name in namespace or (bool(own) and f" {own} " in f" {labels} ")


def _words(text: str) -> str:
    return " ".join("".join(run) for is_word, run in groupby(text.casefold(), str.isalnum) if is_word)
