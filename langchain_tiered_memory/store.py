"""LangGraph's store, kept in a TieredMemory."""

import asyncio
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import groupby, islice
from typing import Any, Final, Literal, TypeAlias

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from tiered_memory import InvalidInputError, TieredMemory, arguments, items

_Fields: TypeAlias = Sequence[str] | Literal[False] | None
_Test: TypeAlias = Callable[[Any], bool]

_PAGE: Final = 10_000
_ORDERINGS: Final = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS: Final = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$contains")
_JOINS: Final = {"$and": all, "$or": any}
_duration: Final = arguments.Check[timedelta](arguments.Duration)


class TieredMemoryStore(BaseStore):
    """For `compile(store=...)` and `create_agent(store=...)`. Each namespace is one scope of `store`.

    `index` is what a query reads of an item whose `put` does not say: by default all of its value, or else
    `{"fields": [...]}`, or False for nothing. `ttl` is LangGraph's `TTLConfig`, in minutes.
    """

    supports_ttl = True
    scope_of = staticmethod(items.scope_of)

    def __init__(
        self, store: TieredMemory, *, index: IndexConfig | _Fields = None, ttl: TTLConfig | None = None
    ) -> None:
        if not isinstance(store, TieredMemory):
            raise InvalidInputError(f"store must be a TieredMemory, not {type(store).__name__}.")
        if isinstance(index, Mapping):
            if set(index) - {"fields"}:
                raise InvalidInputError(
                    'index takes only "fields". The model goes in TieredMemory(embedder=...).'
                )
            index = index.get("fields") or None
        if ttl is not None and not (isinstance(ttl, Mapping) and set(ttl) <= set(TTLConfig.__annotations__)):
            raise InvalidInputError(f"ttl must be a dict with any of {', '.join(TTLConfig.__annotations__)}.")
        self.store = store
        self.ttl_config = ttl
        self._default_index = _index(index)
        self._default_ttl = _minutes((ttl or {}).get("default_ttl"))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads of a batch do not see its writes."""
        ops = list(ops)
        puts = [self._put(op) for op in ops if isinstance(op, PutOp)]
        results = [None if isinstance(op, PutOp) else self._read(op) for op in ops]
        self._items.put(puts)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def import_from(self, source: BaseStore, prefix: tuple[str, ...] = ()) -> int:
        """Copy another store's items under `prefix`, with their dates. Returns how many there were."""
        found: list[SearchItem] = []
        while page := source.search(prefix, limit=_PAGE, offset=len(found), refresh_ttl=False):
            found += page
        rules = self._default_index, self._default_ttl
        self._items.put(
            items.Put(item.namespace, item.key, item.value, *rules, item.created_at, item.updated_at)
            for item in found
        )
        return len(found)

    def __repr__(self) -> str:
        return f"TieredMemoryStore({self.store!r})"

    @property
    def _items(self) -> items.Items:
        return items.Items(self.store._engine)

    def _put(self, op: PutOp) -> items.Put:
        index = self._default_index if op.index is None else _index(op.index)
        return items.Put(op.namespace, op.key, op.value, index, _minutes(op.ttl))

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            if (item := self._items.get(op.namespace, op.key, refresh=op.refresh_ttl)) is None:
                return None
            return Item(**{name: value for name, value in item._asdict().items() if name != "score"})
        if isinstance(op, SearchOp):
            filter = arguments.json_object.optional("filter", op.filter)
            found = self._items.search(
                op.namespace_prefix,
                op.query,
                accept=_filter(filter) if filter else None,
                limit=op.limit,
                offset=op.offset,
                refresh=op.refresh_ttl,
            )
            return [SearchItem(*item) for item in found]
        if isinstance(op, ListNamespacesOp):
            return self._list_namespaces(op)
        raise InvalidInputError(f"{type(op).__name__} is not an operation of LangGraph's store.")

    def _list_namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        start, depth = (
            arguments.count("offset", op.offset),
            arguments.count.optional("max_depth", op.max_depth),
        )
        conditions, held = op.match_conditions or (), self._items
        matching = (each for each in held.namespaces() if all(_fits(each, rule) for rule in conditions))
        listed = (
            cut for cut, group in groupby(matching, lambda each: each[:depth]) if any(map(held.holds, group))
        )
        return list(islice(listed, start, start + arguments.count("limit", op.limit)))


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    end = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return size <= len(namespace) and all(
        want in ("*", got) for want, got in zip(condition.path, end, strict=True)
    )


def _minutes(ttl: float | None) -> timedelta | None:
    if ttl is not None and (isinstance(ttl, bool) or not isinstance(ttl, int | float)):
        raise InvalidInputError(f"ttl must be a number of minutes, not {type(ttl).__name__}.")
    return None if ttl is None else _duration("ttl", ttl * 60)


def _index(fields: _Fields) -> items.Index:
    if fields is None:
        return items.describe
    paths = () if fields is False else fields
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise InvalidInputError(
            'index must be a list of fields such as ["title", "notes[*].text"], or False.'
        )
    return lambda value: [
        text
        for path in paths
        for text in (items.describe(value) if path == "$" else get_text_at_path(value, path))
    ]


def _filter(filter: Mapping[str, Any]) -> _Test:
    """LangGraph's rules, not those of `where`: a missing key is None, and a dict need only be a part."""
    tests = [_join(key, wanted) if key in _JOINS else _field(key, wanted) for key, wanted in filter.items()]
    return lambda value: isinstance(value, dict) and all(test(value) for test in tests)


def _join(name: str, parts: object) -> _Test:
    if not (isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts)):
        raise InvalidInputError(f"filter: {name} takes a list of one or more filters.")
    tests = [_filter(part) for part in parts]
    return lambda value: _JOINS[name](test(value) for test in tests)


def _field(key: str, wanted: Any) -> _Test:
    test = _condition(wanted)
    return lambda value: test(value.get(key))


def _condition(wanted: Any) -> _Test:
    if isinstance(wanted, list):
        each = [_condition(part) for part in wanted]
        return lambda value: (
            isinstance(value, list) and len(value) == len(each) and all(map(operator.call, each, value))
        )
    if not isinstance(wanted, dict):
        return lambda value: bool(value == wanted)
    if not any(name.startswith("$") for name in wanted):
        return _filter(wanted)
    tests = [_operator(name, operand) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _operator(name: str, operand: Any) -> _Test:
    if name in ("$eq", "$ne"):
        return lambda value: bool(value == operand) == (name == "$eq")
    if name in ("$in", "$nin") and isinstance(operand, list):
        return lambda value: (value in operand) == (name == "$in")
    if name == "$contains":
        return lambda value: isinstance(value, list) and operand in value
    if name in _ORDERINGS and (bound := _number(operand)) is not None:
        return lambda value: (number := _number(value)) is not None and _ORDERINGS[name](number, bound)
    if name in _ORDERINGS and isinstance(operand, str):  # such as an ISO date
        return lambda value: isinstance(value, str) and _ORDERINGS[name](value, operand)
    if name in _OPERATORS:
        raise InvalidInputError(f"filter: {name} cannot take a {type(operand).__name__}.")
    raise InvalidInputError(
        f"filter has the unknown operator {name!r:.60}. The operators are {', '.join(_OPERATORS)}."
    )


def _number(value: Any) -> float | None:
    """LangGraph compares "4" as 4."""
    try:
        return value if isinstance(value, int) else float(value)
    except (TypeError, ValueError):
        return None
