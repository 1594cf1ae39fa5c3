"""What callers may pass, and its limits. Everything is checked here, once, at the edge."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Final, Generic, TypeAlias, TypeVar, cast, get_args
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    TypeAdapter,
    ValidationError,
)

from tiered_memory.errors import InvalidInputError
from tiered_memory.records import FactKind, Origin, Tier

MAX_TEXT: Final = 2_000_000
MAX_NAME: Final = 1_024
MAX_SHARED: Final = 100
MAX_METADATA_SIZE: Final = 1_000_000
MAX_METADATA_DEPTH: Final = 32

NameLike: TypeAlias = str | int | UUID
TimeLike: TypeAlias = datetime | date | str
ZoneLike: TypeAlias = tzinfo | str
TierLike: TypeAlias = Tier | str
NamesLike: TypeAlias = NameLike | Iterable[NameLike]
TiersLike: TypeAlias = TierLike | Iterable[TierLike]
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def _string(value: object, limit: int = MAX_TEXT) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise ValueError(f"has {len(value):,} characters, and the limit is {limit:,}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has a lone surrogate at position {error.start}, which is not text") from None
    return str.__str__(value)  # the plain value of a subclass, such as an enum member


def _filled(value: object, limit: int = MAX_TEXT) -> str:
    text = _string(value, limit)
    if not text or text.isspace():
        raise ValueError("must not be empty")
    return text


def _name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral | UUID):
        raise ValueError(f"must be a string, an int or a UUID, not {type(value).__name__}")
    return _filled(value if isinstance(value, str) else str(value), MAX_NAME)


def _moment(value: object) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            raise ValueError(f"must be an ISO time such as 2025-05-31T09:30, not {value!r:.60}") from None
    if not isinstance(value, date):
        raise ValueError(f"must be a datetime or an ISO string, not {type(value).__name__}")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        moment.tzinfo and moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("is out of range") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)  # its offset says whose day it was


def _zone(value: object) -> tzinfo:
    if isinstance(value, tzinfo):
        return value
    name = _filled(value, MAX_NAME).strip()
    try:
        if name.upper() in ("UTC", "Z"):
            return UTC
        return (datetime.strptime(name, "%z").tzinfo or UTC) if name[0] in "+-" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f'must be a name such as "Europe/Lisbon" or an offset such as "-07:00", not {name!r:.60}'
        ) from None


def _scopes(names: list[str]) -> tuple[str, ...]:
    if len(names) > MAX_SHARED:
        raise ValueError(f"names {len(names):,} scopes, and the limit is {MAX_SHARED}")
    return tuple(dict.fromkeys(names))


def _json_object(value: object) -> dict[str, Any]:
    """A copy of `value`. Its size is counted on the way, so a huge or circular value is refused early."""
    size = 0

    def copy(node: object, depth: int) -> Any:
        nonlocal size
        size += 1 + (len(node) if isinstance(node, str) else 0)
        size += node.bit_length() // 4 if isinstance(node, int) else 0
        if size > MAX_METADATA_SIZE:
            raise ValueError(f"is larger than the limit of {MAX_METADATA_SIZE:,} characters")
        if isinstance(node, Mapping | list | tuple) and depth > MAX_METADATA_DEPTH:
            raise ValueError(f"is nested deeper than the limit of {MAX_METADATA_DEPTH} levels")
        if isinstance(node, Mapping):
            if not all(isinstance(key, str) for key in node):
                raise ValueError("must be JSON, whose keys are strings")
            return {copy(key, depth): copy(item, depth + 1) for key, item in node.items()}
        if isinstance(node, list | tuple):
            return [copy(item, depth + 1) for item in node]
        if isinstance(node, float) and not math.isfinite(node):
            raise ValueError("must be JSON, which has no NaN or infinity")
        if isinstance(node, int) and node.bit_length() > 10_000:  # Python refuses to print much more
            raise ValueError("has an integer of more than 3,000 digits")
        if node is None or isinstance(node, str | int | float):
            return node
        raise ValueError(f"must be JSON, but holds a {type(node).__name__}")

    if not isinstance(value, Mapping):
        raise ValueError(f"must be a dict, not {type(value).__name__}")
    copied: dict[str, Any] = copy(value, 1)
    return copied


def _number(value: object) -> object:
    if isinstance(value, bool | str):
        raise ValueError(f"must be a number, not {type(value).__name__}")
    return value


def _several(value: object) -> object:
    return [value] if isinstance(value, str | numbers.Integral | UUID) else value


def _at_most_millennia(duration: timedelta) -> timedelta:
    return min(duration, timedelta(days=365_000))  # so that an expiry is always a valid date


Text = Annotated[str, PlainValidator(lambda value: _filled(value))]
AnyText = Annotated[str, PlainValidator(lambda value: _string(value))]
Name = Annotated[str, PlainValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(_several)]
Scopes = Annotated[Names, AfterValidator(_scopes)]
Zone = Annotated[tzinfo, PlainValidator(_zone)]
Moment = Annotated[datetime, PlainValidator(_moment)]
JsonObject = Annotated[dict[str, Any], PlainValidator(_json_object)]
Count = Annotated[int, Field(ge=0, le=2**40), BeforeValidator(_number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_number)]
Cosine = Annotated[float, Field(ge=-1, le=1), BeforeValidator(_number)]
Duration = Annotated[timedelta, Field(gt=timedelta(0)), AfterValidator(_at_most_millennia)]
Tiers = Annotated[frozenset[Tier], Field(min_length=1), BeforeValidator(_several)]


def explain(error: ValidationError, prefix: str = "") -> InvalidInputError:
    """The first problem, as one line that names the argument and never quotes a memory."""
    problem = error.errors(include_input=False)[0]
    path = ".".join(part[:60] for part in problem["loc"] if isinstance(part, str))
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    plain = dict(extra_forbidden="is not a known field", missing="is missing", too_short="must not be empty")
    message = plain.get(problem["type"], message)
    return InvalidInputError(" ".join(filter(None, (prefix, path, message))))


class Check(Generic[T]):
    """Checks and converts one kind of argument."""

    def __init__(self, kind: Any) -> None:
        self._adapter: TypeAdapter[T] = TypeAdapter(kind)

    def __call__(self, argument: str, value: object) -> T:
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            raise explain(error, argument) from None

    def optional(self, argument: str, value: object) -> T | None:
        return None if value is None else self(argument, value)


text: Final = Check[str](Text)
any_text: Final = Check[str](AnyText)
name: Final = Check[str](Name)
names: Final = Check[list[str]](Names)
scopes: Final = Check[tuple[str, ...]](Scopes)
zone: Final = Check[tzinfo](Zone)
flag: Final = Check[bool](StrictBool)
moment: Final = Check[datetime](Moment)
json_object: Final = Check[dict[str, Any]](JsonObject)
count: Final = Check[int](Count)
cosine: Final = Check[float](Cosine)
fact_kind: Final = Check[FactKind](FactKind)
origin: Final = Check[Origin](Origin)
tier: Final = Check[Tier](Tier)
tiers: Final = Check[frozenset[Tier]](Tiers)


def function(argument: str, value: T) -> T:
    if value is not None and not callable(value):
        raise InvalidInputError(f"{argument} must be a function, not {type(value).__name__}")
    return value


def spelt_out(method: Method) -> Method:
    """For a method that ends in `**keywords: Unpack[...]`. `help` lists each, and any other is refused."""
    *named, rest = (signature := inspect.signature(method)).parameters.values()
    for name, kind in get_args(rest.annotation)[0].__annotations__.items():
        named.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=None, annotation=kind))
    signature = signature.replace(parameters=named)

    @functools.wraps(method)
    def checked(*given: object, **keywords: object) -> object:
        if unknown := keywords.keys() - signature.parameters.keys():
            raise TypeError(f"{method.__qualname__}() got an unexpected keyword argument {min(unknown)!r}")
        return method(*given, **keywords)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    checked.__annotations__ = method.__annotations__ | {each.name: each.annotation for each in named[1:]}
    return cast(Method, checked)
