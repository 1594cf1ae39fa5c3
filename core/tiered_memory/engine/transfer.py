"""Export and import. A line is one memory: its current version, with the earlier ones under `history`."""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Annotated, Any, Final, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from tqdm import tqdm

from tiered_memory import arguments
from tiered_memory.arguments import Count, Fraction, JsonObject, Moment, Name, Text
from tiered_memory.engine import browsing
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.operations import Merge
from tiered_memory.entry import Address, Entry, Hold, Mention, Role, Stale, Versions, to_datetime, to_micros
from tiered_memory.errors import InvalidInputError
from tiered_memory.notes import BeforeWrite, Episode, Note, screen, screen_episode, without_none
from tiered_memory.profile.known import tellings_in
from tiered_memory.records import Tier, Whose
from tiered_memory.store import format_1
from tiered_memory.store.control import FORMAT
from tiered_memory.threads import pacer

File: TypeAlias = str | os.PathLike[str] | IO[str]

MAX_LINE: Final = 100_000_000
_BATCH: Final = 1_000
_NO_TEXT_FILE: Final = 'file must be a path, or a file open for text, as with mode "{}".'
_TIMES: Final = ("at", "created_at", "valid_from", "accessed_at", "expires_at", "ttl_ends_at")
# JSON allows these in a string, but many tools end a line at them.
_LINE_BREAKS: Final = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class _Version(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: Text
    tier: Tier
    importance: Fraction
    metadata: JsonObject
    episode: Episode | None
    speaker: Name | None
    session: Name | None
    pinned: bool
    archived: bool
    access_count: Count
    reinforcements: Count
    at: Moment
    created_at: Moment
    valid_from: Moment
    accessed_at: Moment | None
    expires_at: Moment | None
    ttl_ends_at: Moment | None
    seq: Annotated[int, Field(ge=0, lt=2**62)]
    # Since format 2.
    role: Role | None = None
    by_model: bool = False
    withheld: bool = False
    source: Name | None = None
    offset: Annotated[int, Field(gt=-24 * 60, lt=24 * 60)] = 0
    stale: list[
        tuple[Count, Count, Moment] | tuple[Count, Count, Moment, str | None, str | None, tuple[str, ...]]
    ] = []
    # Since format 3.
    holds: tuple[Hold, ...] = ()
    mentions: tuple[Mention, ...] | None = None


class _Header(BaseModel):
    format: Literal[1, 2, 3]
    namespace: Name | None = None
    scope: Name | None
    id: Name


class _Line(_Version, _Header):
    history: list[_Version]
    facts: object = None  # for people to read: it follows from the mentions


def export(engine: Engine, file: File, scope: Whose) -> int:
    browsing.require_explicit_scope(engine, scope, "export_jsonl")
    return _write(engine, file, engine.addresses(scope))


def back_up(engine: Engine, file: File) -> int:
    """Every namespace. A line names its own, unless that is the engine's."""
    return _write(engine, file, sorted(engine.store.backend.every_summary(), key=repr))


def _write(engine: Engine, file: File, addresses: list[Address]) -> int:
    count = 0
    with _writable(file) as output:
        for address in addresses:
            named = {} if address.namespace == engine.options.namespace else {"namespace": address.namespace}
            memories = sorted(engine.snapshot(address).memories(), key=lambda own: (own[-1].seq, own[-1].id))
            for versions in pacer.paced(memories):
                output.write(as_line(versions, address.scope, **named))
            count += len(memories)
    return count


def as_line(versions: Versions, scope: str | None, **named: str | None) -> str:
    *history, current = versions
    line: dict[str, Any] = {"format": FORMAT, **named, "scope": scope, "id": current.id, **_fields(current)}
    for told in tellings_in(current) if current.mentions else ():
        until = told.mention.until and to_datetime(told.mention.until).isoformat()
        fact = dict(id=told.fact, text=told.text, kind=told.said.kind, topic=told.topic, until=until)
        line.setdefault("facts", []).append(fact | {"ended": bool(told.ended)})
    text = json.dumps(line | {"history": list(map(_fields, history))}, ensure_ascii=False)
    # A lone surrogate, which metadata may hold, becomes its JSON escape.
    return text.translate(_LINE_BREAKS).encode(errors="backslashreplace").decode() + "\n"


def import_(engine: Engine, file: File, *, progress: bool) -> int:
    """The file is read twice, so that a bad line is found before anything is stored."""
    count = 0
    with _rereadable(file) as source:
        start = source.tell()
        total = sum(1 for _ in _memories(source, engine))
        source.seek(start)
        memories = iter(tqdm(_memories(source, engine), desc="Importing", total=total, disable=not progress))
        while batch := list(islice(memories, _BATCH)):
            by_scope = defaultdict(list)
            for address, versions in batch:
                by_scope[address].append(Merge(versions))
            count += sum(len(engine.commit(address, merges)) for address, merges in by_scope.items())
    return count


def _fields(entry: Entry) -> dict[str, Any]:
    fields = {name: getattr(entry, name) for name in _Version.model_fields}
    fields |= {name: to_datetime(fields[name]).isoformat() for name in _TIMES if fields[name] is not None}
    fields["stale"] = [stale._replace(since=to_datetime(stale.since).isoformat()) for stale in entry.stale]  # type: ignore[arg-type]
    return fields | {"metadata": json.loads(entry.metadata), "episode": json.loads(entry.episode or "null")}


def _memories(source: IO[str], engine: Engine) -> Iterator[tuple[Address, Versions]]:
    hook, own = engine.options.before_write, engine.options.namespace
    for number, text in enumerate(pacer.paced(iter(lambda: source.readline(MAX_LINE), "")), 1):
        label = f"line {number}:"
        if len(text) == MAX_LINE:
            raise InvalidInputError(f"{label} is longer than the limit of {MAX_LINE:,} characters")
        if not text.strip():
            continue
        try:
            line = _Line.model_validate(json.loads(text))
        except ValidationError as error:
            raise arguments.explain(error, f"{label} not a memory from export_jsonl:") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"{label} is not JSON: {error}") from None
        if own is not None and line.namespace is not None:
            raise InvalidInputError(f"{label} has a namespace of its own. Import the file with none.")
        versions = tuple(_entry(line, version, hook, label) for version in (*line.history, line))
        yield Address(line.namespace or own, line.scope), versions


def _entry(line: _Line, version: _Version, hook: BeforeWrite | None, label: str) -> Entry:
    fields = {name: getattr(version, name) for name in _Version.model_fields}
    if hook is not None:
        shared = {name: value for name, value in fields.items() if name in Note.model_fields}
        note = Note(**shared, scope=line.scope, id=line.id)
        screened = screen(note, hook, label)
        fields |= without_none({name: getattr(screened, name) for name in shared})
        fields["episode"] = version.episode and screen_episode(version.episode, note, hook)
    fields |= {name: to_micros(fields[name]) for name in _TIMES if fields[name] is not None}
    fields["metadata"] = json.dumps(fields["metadata"], separators=(",", ":"))
    fields["episode"] = fields["episode"] and fields["episode"].model_dump_json()
    fields["stale"] = tuple(Stale(*stale[:2], to_micros(stale[2]), *stale[3:]) for stale in version.stale)
    if fields["text"] != version.text:  # they are offsets in the text, which is read again
        fields |= {"stale": (), "mentions": None}
    elif not all(0 <= m.said.start < m.said.end <= len(version.text) for m in version.mentions or ()):
        raise InvalidInputError(f"{label} has a fact that lies outside its text")
    entry = Entry(id=line.id, spans=(), **fields)
    return format_1.upgraded(entry) if line.format == 1 else entry


@contextmanager
def _writable(file: File) -> Iterator[IO[str]]:
    """A path gets the whole export or keeps what it had."""
    if not isinstance(file, str | os.PathLike):
        try:
            file.write("")
        except (AttributeError, TypeError, ValueError):
            raise InvalidInputError(_NO_TEXT_FILE.format("wt")) from None
        yield file
        return
    path = Path(file).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (unfinished := Path(folder, "export")).touch(0o600)
            with open(unfinished, "w", encoding="utf-8", newline="\n") as output:
                yield output
            if path.exists() and not path.is_file():
                raise InvalidInputError(f"file must be a regular file or an open one, and {file} is not.")
            unfinished.replace(path)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {file}: {error.strerror}") from error


@contextmanager
def _rereadable(file: File) -> Iterator[IO[str]]:
    try:
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).expanduser().open(encoding="utf-8-sig"))
            if not hasattr(file, "read") or file.read(0) != "":
                raise InvalidInputError(_NO_TEXT_FILE.format("rt"))
            if not file.seekable():
                copy = stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8"))
                shutil.copyfileobj(file, copy)
                copy.seek(0)
                file = copy
            yield file
    except UnicodeDecodeError as error:
        raise InvalidInputError("The file is not UTF-8 text. Save it as UTF-8 and try again.") from error
    except OSError as error:
        raise InvalidInputError(f"Cannot read {error.filename or 'the file'}: {error.strerror}") from error
