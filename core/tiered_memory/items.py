"""JSON values kept under a namespace and a key, as LangGraph's store keeps them.

Each namespace is one scope, and each item one semantic memory of it. The memory's text is the words by which
a query finds the item, and its metadata holds the value. An item with no such words is withheld from recall.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any, Final, NamedTuple, TypeAlias

from tiered_memory import arguments, notes
from tiered_memory.arguments import TimeLike
from tiered_memory.engine import Engine, Snapshot, operations, recalling
from tiered_memory.entry import Entry, digest, to_datetime, to_micros
from tiered_memory.errors import InvalidInputError
from tiered_memory.records import Tier

Namespace: TypeAlias = tuple[str, ...]
Index: TypeAlias = Callable[[Any], Iterable[str]]
"""Gives the texts of a value by which a query finds it."""

_PREFIX: Final = "langgraph:"  # so that a search by prefix never reaches a scope of any other kind
_NOT_INDEXED: Final = "(not indexed)"
# Fields whose names add nothing to their text, and fields that tools add for their own use.
_UNLABELLED: Final = frozenset({"content", "text", "data", "value", "memory"})
_BOOKKEEPING: Final = frozenset({"created_at", "updated_at", "modified_at", "encoding"})
# A picture in base64 is slow to embed, and says nothing.
_ENCODED: Final = re.compile(r"(?<![\w+/=-])[\w+/=-]{1000,}", re.ASCII)


class Item(NamedTuple):
    namespace: Namespace
    key: str
    value: Any
    created_at: datetime
    updated_at: datetime
    score: float | None


def scope_of(namespace: Sequence[str]) -> str:
    """The scope that holds a namespace's items: "langgraph:docs.policies" for ("docs", "policies")."""
    if not isinstance(namespace, tuple | list):
        raise InvalidInputError(f"namespace must be a tuple of labels, not {type(namespace).__name__}.")
    for label in namespace:
        if not isinstance(label, str) or not label or "." in label:
            raise InvalidInputError(
                f"namespace has the label {label!r:.60}. Each must be a non-empty string with no period."
            )
    return arguments.name("namespace, as a scope's name,", _PREFIX + ".".join(namespace))


def describe(value: Any) -> list[str]:
    """All of a value as words: {"city": "Porto", "pets": ["cat"]} is "city: Porto; pets: cat"."""

    def words(node: Any) -> str:
        if isinstance(node, dict):
            fields = ((name, words(each)) for name, each in node.items() if not _is_bookkeeping(name, each))
            said = (text if name in _UNLABELLED else f"{name}: {text}" for name, text in fields if text)
            return "; ".join(said)
        if isinstance(node, list):
            return ", ".join(filter(None, map(words, node)))
        if isinstance(node, str):
            return _ENCODED.sub("", node).strip()
        return "" if node is None else json.dumps(node)

    return [words(value)]


def _is_bookkeeping(name: str, value: Any) -> bool:
    return name in _BOOKKEEPING or (name, value) == ("kind", "Memory")  # LangMem's mark on plain text


@dataclass(frozen=True)
class Put:
    """Store a value in place of the key's old one, of which nothing is kept. None deletes the item."""

    namespace: Sequence[str]
    key: str
    value: Any
    index: Index = describe
    ttl: timedelta | None = None  # counted from the last write, or from a read that refreshes it
    created_at: TimeLike | None = None  # these two are for an item that comes from another store
    updated_at: TimeLike | None = None


def writes(
    put: Put, hook: notes.BeforeWrite | None, replaced: Entry | None = None
) -> list[operations.Operation]:
    """What to commit to `scope_of(put.namespace)`, checked and screened."""
    scope, id = scope_of(put.namespace), _id(put.key)
    if put.value is None:
        return [operations.Delete(id)]
    if not put.namespace:
        raise InvalidInputError("namespace must have at least one label.")
    fields = dict(scope=scope, id=id, tier=Tier.SEMANTIC, ttl=put.ttl, at=put.updated_at or put.created_at)
    blank = notes.as_note({"text": _NOT_INDEXED, **fields})
    value = arguments.json_object("value", {"value": put.value})["value"]
    if hook:  # the value is stored beside the text, so redacting the text alone would hide nothing
        value = _screened(value, lambda text: notes.screen_text(text, blank, hook))
    metadata = {"key": put.key, "value": value}
    if blank.ttl:
        metadata["ttl_seconds"] = blank.ttl.total_seconds()
    if put.created_at:
        metadata["first_put"] = [to_micros(arguments.moment("created_at", put.created_at)), 0]
    elif replaced:
        metadata["first_put"] = _first_put(replaced)
    text = _whole("\n".join(put.index(value)).strip()[: arguments.MAX_TEXT])
    note = notes.screen(notes.as_note({**fields, "text": text or _NOT_INDEXED, "metadata": metadata}), hook)
    remember = operations.Remember(note.model_copy(update={"id": id}), marks={"withheld": not text})
    return [operations.Delete(id), remember]


class Items:
    """The items of one TieredMemory. With `refresh`, a read restarts the time to live of what it returns."""

    def __init__(self, engine: Callable[[], Engine]) -> None:
        self._engine = engine

    def get(self, namespace: Sequence[str], key: str, *, refresh: bool = False) -> Item | None:
        snapshot = self._snapshot(scope_of(namespace))
        found = [(snapshot, entry, None) for entry in snapshot.get(_id(key))[-1:]]
        return next(iter(self._items(found, refresh)), None)

    def search(
        self,
        prefix: Sequence[str],
        query: str | None = None,
        *,
        accept: Callable[[Any], bool] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh: bool = False,
    ) -> list[Item]:
        """The items whose values `accept` passes, in every namespace that starts with `prefix`.

        With a query they are the indexed ones, best first, however weak the match. Without one they come by
        namespace, and then in the order in which their keys were first put.
        """
        start = arguments.count("offset", offset)
        stop = start + arguments.count("limit", limit)
        query = (arguments.any_text.optional("query", query) or "").strip()
        passes = accept and (lambda entry: accept(_stored(entry)["value"]))
        scopes = self._scopes(prefix)
        if query:
            snapshots = {scope: self._snapshot(scope) for scope in scopes}
            hits = recalling.rank(self._engine(), query, list(snapshots.values()), stop, accept=passes)
            ranked = ((snapshots[str(hit.scope)], hit) for hit in hits[start:])
            return self._items([(own, own.get(hit.id)[-1], hit.score) for own, hit in ranked], refresh)
        listed = ((own, entry) for own in map(self._snapshot, scopes) for entry in _in_order(own))
        kept = ((own, entry, None) for own, entry in listed if not passes or passes(entry))
        return self._items(list(islice(kept, start, stop)), refresh)

    def namespaces(self) -> list[Namespace]:
        """Sorted. Some may be empty by now, which `holds` tells."""
        return [_namespace(scope) for scope in self._scopes(())]

    def holds(self, namespace: Sequence[str]) -> bool:
        """Whether the namespace has an item now. This loads its scope."""
        return any(self._snapshot(scope_of(namespace)).memories())

    def put(self, puts: Iterable[Put]) -> None:
        """All are checked first, and each namespace's show together. Of several for a key, the last holds."""
        engine = self._engine()
        latest: dict[str, dict[str, Put]] = defaultdict(dict)
        for put in puts:
            latest[scope_of(put.namespace)][_id(put.key)] = put
        commits: dict[str, list[operations.Operation]] = defaultdict(list)
        for scope, own in latest.items():
            snapshot = self._snapshot(scope)
            for id, put in own.items():
                commits[scope] += writes(put, engine.options.before_write, *snapshot.get(id)[-1:])
        for scope, commit in commits.items():
            engine.commit(engine.address(scope), commit)

    def _snapshot(self, scope: str) -> Snapshot:
        engine = self._engine()
        return engine.snapshot(engine.address(scope))

    def _scopes(self, prefix: Sequence[str]) -> list[str]:
        named = {_namespace(scope): scope for scope in self._engine().scopes(scope_of(prefix))}
        # An application may give a scope such a name as "langgraph:a..b", which is no namespace.
        return [named[each] for each in sorted(named) if each[: len(prefix)] == tuple(prefix) and all(each)]

    def _items(self, found: Sequence[tuple[Snapshot, Entry, float | None]], refresh: bool) -> list[Item]:
        expiring = defaultdict(list)
        for snapshot, entry, _ in found:
            if refresh and entry.ttl_ends_at is not None:
                expiring[snapshot.address].append(entry.id)
        for address, ids in expiring.items():
            self._engine().commit(address, partial(_renewals, ids))
        return [_item(*each) for each in found]


def _renewals(ids: list[str], snapshot: Snapshot) -> list[operations.Operation]:
    """Each by its own time to live, since another value may just have been put in its place."""
    ttls = {id: _stored(entry).get("ttl_seconds") for id in ids for entry in snapshot.get(id)[-1:]}
    return [operations.Revise(id, {"ttl": timedelta(seconds=ttl)}) for id, ttl in ttls.items() if ttl]


def _in_order(snapshot: Snapshot) -> list[Entry]:
    entries = (versions[-1] for versions in snapshot.memories())
    return sorted(entries, key=lambda entry: (_first_put(entry), entry.seq))


def _namespace(scope: str) -> Namespace:
    return tuple(scope.removeprefix(_PREFIX).split("."))


def _id(key: object) -> str:
    """The key itself, unless it is blank, very long or unprintable."""
    if not isinstance(key, str):
        raise InvalidInputError(f"key must be a string, not {type(key).__name__}.")
    is_name = key.strip() and key.isprintable() and len(key) <= arguments.MAX_NAME
    return key if is_name and not key.startswith("~~") else f"~~{digest(key)}"


def _whole(text: str) -> str:
    """Without the halves of surrogate pairs, which JSON allows and a memory's text does not."""
    return text.encode(errors="replace").decode()


def _screened(value: Any, screen: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _screened(each, screen) for name, each in value.items()}
    if isinstance(value, list):
        return [_screened(each, screen) for each in value]
    return screen(_whole(value)) if isinstance(value, str) and value.strip() else value


def _stored(entry: Entry) -> dict[str, Any]:
    """An item's metadata. A memory that came into the scope some other way reads as an item too."""
    metadata: dict[str, Any] = json.loads(entry.metadata)
    if "value" in metadata and isinstance(metadata.get("key"), str) and _id(metadata["key"]) == entry.id:
        return metadata
    return {"key": entry.id, "value": {"content": entry.text}}


def _first_put(entry: Entry) -> list[int]:
    """When the key was first put, and its place among those put at that moment."""
    # Most items have never been overwritten, and looking for a word is much quicker than reading the JSON.
    noted: list[int] | None = _stored(entry).get("first_put") if '"first_put"' in entry.metadata else None
    return noted or [entry.at, entry.seq]


def _item(snapshot: Snapshot, entry: Entry, score: float | None) -> Item:
    stored, times = _stored(entry), (to_datetime(_first_put(entry)[0]), to_datetime(entry.at))
    namespace = _namespace(str(snapshot.address.scope))
    return Item(namespace, stored["key"], stored["value"], *times, score)
