"""Which of a scope's memories a call is about, and the operators of `where`."""

import json
import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, TypeAlias, TypedDict

from tiered_memory import arguments
from tiered_memory.arguments import NameLike, TiersLike, TimeLike
from tiered_memory.entry import Entry, to_micros
from tiered_memory.errors import InvalidInputError
from tiered_memory.records import Origin, Tier

_Test: TypeAlias = Callable[[Any], bool]

_JOINS: Final = {"$and": all, "$or": any}
_ORDERINGS: Final = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS: Final = ("$eq", "$ne", *_ORDERINGS, "$in", "$nin", "$contains")


class Conditions(TypedDict, total=False):
    """The keywords that choose memories, besides `tier`."""

    session: NameLike | None
    where: Mapping[str, Any] | None
    since: TimeLike | None
    until: TimeLike | None
    origin: Origin | None


@dataclass(frozen=True, slots=True)
class Filter:
    """Every condition given must hold. `since` and `until` bound `at`, and include their ends.

    `where` is checked here, so a malformed one is refused even if there is nothing to match it against.
    """

    tiers: frozenset[Tier] | None = None
    session: str | None = None
    where: Mapping[str, Any] | None = None
    since: int | None = None
    until: int | None = None
    participant: str | None = None
    origin: Origin | None = None
    _accepts: _Test | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        where = arguments.json_object.optional("where", self.where)  # which limits its size and nesting
        object.__setattr__(self, "_accepts", _clauses(where) if where else None)

    @classmethod
    def of(cls, tier: TiersLike | None, given: Conditions, participant: str | None = None) -> "Filter":
        return cls(
            arguments.tiers.optional("tier", tier),
            arguments.name.optional("session", given.get("session")),
            given.get("where"),
            micros("since", given.get("since")),
            micros("until", given.get("until")),
            arguments.name.optional("participant", participant),
            arguments.origin.optional("origin", given.get("origin")),
        )

    def matches(self, entry: Entry) -> bool:
        return (
            (self.tiers is None or entry.tier in self.tiers)
            and (self.session is None or entry.session == self.session)
            and (self.origin is None or entry.origin == self.origin)
            and (self.since is None or entry.at >= self.since)
            and (self.until is None or entry.at <= self.until)
            and (self._accepts is None or self._accepts(json.loads(entry.metadata)))
            and (self.participant is None or self.participant in _participants(entry))
        )


def micros(argument: str, moment: TimeLike | None) -> int | None:
    return None if moment is None else to_micros(arguments.moment(argument, moment))


def _participants(entry: Entry) -> list[str]:
    return json.loads(entry.episode)["participants"] if entry.episode else []


def _clauses(where: Mapping[str, Any]) -> _Test:
    """A test of a memory's metadata."""
    tests = [(_join if key.startswith("$") else _field)(key, value) for key, value in where.items()]
    return lambda metadata: all(test(metadata) for test in tests)


def _join(name: str, parts: object) -> _Test:
    if name in _OPERATORS:
        raise InvalidInputError(f'where has {name} in place of a key. Write {{"key": {{"{name}": ...}}}}.')
    if name not in _JOINS:
        raise _unknown(name)
    # An empty part would match everything, and a `clear` would take it.
    if not (isinstance(parts, list) and parts and all(isinstance(part, dict) and part for part in parts)):
        raise InvalidInputError(
            f'where: {name} takes a list of one or more conditions, such as [{{"a": 1}}, {{"b": 2}}].'
        )
    join, tests = _JOINS[name], [_clauses(part) for part in parts]
    return lambda metadata: join(test(metadata) for test in tests)


def _field(key: str, condition: Any) -> _Test:
    has_operators = isinstance(condition, dict) and any(name.startswith("$") for name in condition)
    operators = condition if has_operators else {"$eq": condition}
    tests = [_operator(key, name, operand) for name, operand in operators.items()]
    return lambda metadata: key in metadata and all(test(metadata[key]) for test in tests)


def _operator(key: str, name: str, operand: Any) -> _Test:
    """A test of one value of the metadata."""
    malformed = partial("where: {} on {!r:.60} takes {}, not {}.".format, name, key)
    if name in _ORDERINGS:
        if not _is_number(operand):
            raise InvalidInputError(malformed("a number", type(operand).__name__))
        return lambda value: _is_number(value) and _ORDERINGS[name](value, operand)
    if name in ("$eq", "$ne", "$in", "$nin"):
        listed = operand if name in ("$in", "$nin") else [operand]
        if not isinstance(listed, list):
            raise InvalidInputError(malformed("a list", type(operand).__name__))
        values, wanted = set(map(_comparable, listed)), name in ("$eq", "$in")
        return lambda value: (_comparable(value) in values) == wanted
    if name == "$contains":
        if isinstance(operand, list | dict):
            raise InvalidInputError(malformed("one string, number or boolean", type(operand).__name__))
        member = _comparable(operand)
        return lambda value: isinstance(value, list) and member in map(_comparable, value)
    if name in _JOINS:
        raise InvalidInputError(
            f"where has {name} under the key {key!r:.60}. It joins whole conditions: "
            f'write {{"{name}": [{{"key": ...}}, {{"key": ...}}]}}.'
        )
    raise _unknown(name)


def _unknown(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"where has the unknown operator {name!r:.60}. The operators are {', '.join([*_OPERATORS, *_JOINS])}."
    )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _comparable(value: Any) -> Hashable:
    """A form of a JSON value that is equal where JSON is. Python says True == 1; JSON does not."""
    if isinstance(value, dict):
        return frozenset((key, _comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return (bool, value) if isinstance(value, bool) else value
