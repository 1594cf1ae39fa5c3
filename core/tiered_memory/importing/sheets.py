"""A CSV, or JSON rows, whose columns are `remember`'s fields."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import islice, zip_longest
from typing import IO, Final, NamedTuple, TypeAlias

from tiered_memory.engine.operations import Remember
from tiered_memory.entry import digest
from tiered_memory.errors import InvalidInputError
from tiered_memory.importing import files
from tiered_memory.importing.objects import Item, names_owner
from tiered_memory.importing.reading import FORMATS, Reading, refusal
from tiered_memory.importing.values import evident_order, read_field
from tiered_memory.notes import Note
from tiered_memory.records import Tier

FIELDS: Final = tuple(Note.model_fields)
_DELIMITERS: Final = ",;\t|"
_HEADER_WITHIN: Final = 50  # lines
_LONGEST_HEADER: Final = 100_000  # characters
_cells: Final = partial(csv.reader, skipinitialspace=True)

_Rows: TypeAlias = Callable[[], Iterable[tuple[str, dict[str, str]]]]


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read(text: IO[str], reading: Reading) -> Iterator[Remember]:
    csv.field_size_limit(files.MAX_PIECE)  # so that a long text meets our own limit, and our own message
    header = _header(files.lines(text), reading)
    return _memories(partial(_rows, text, header), reading, has_dates="at" in header.names)


def from_json(objects: Callable[[], Iterable[Item]], reading: Reading) -> Iterator[Remember]:
    """Each object is a row."""
    checked: set[tuple[str, ...]] = set()

    def rows() -> Iterator[tuple[str, dict[str, str]]]:
        for item in objects():
            if (names := tuple(_names(item))) not in checked:
                _check_columns(item.place, names, reading)
                checked.add(names)
            cells = (v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in item.values())
            yield item.place, {name: cell for name, cell in zip(names, cells, strict=True) if name in FIELDS}

    return _memories(rows, reading, has_dates=True)


def _memories(rows: _Rows, reading: Reading, *, has_dates: bool) -> Iterator[Remember]:
    order = reading.date_order or evident_order(row.get("at", "") for _, row in (rows() if has_dates else ()))
    for place, row in rows():
        fields = {name: read_field(place, name, cell, order) for name, cell in row.items()}
        note = reading.memory(place, fields).note
        # An undated episode would take its id from the time of each import, and so be stored again.
        if note.tier is Tier.EPISODIC and note.id is None and note.at is None:
            note = note.model_copy(update={"id": digest(note.text, note.speaker, note.session)})
        yield Remember(note)


def _header(lines: Iterator[str], reading: Reading) -> _Header:
    """The first line with a column named text. Its delimiter is the one that reveals the most fields."""
    titled = False
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        if len(line) > _LONGEST_HEADER:
            break
        splits = {mark: _names(next(_cells([line], delimiter=mark), [])) for mark in _DELIMITERS}
        delimiter = max(splits, key=lambda mark: sum(name in FIELDS for name in splits[mark]))
        if "text" not in (names := splits[delimiter]):
            titled = titled or any(names)
            continue
        _check_columns(f"line {number}", names, reading)
        if titled:
            reading.warn(f"Skipped what stands above the header on line {number}.")
        return _Header(number, delimiter, names)
    raise InvalidInputError(
        f"The file is not JSON, nor a CSV with a column named text. {FORMATS}. "
        f"A CSV needs a header line that names its columns, from: {', '.join(FIELDS)}."
    )


def _check_columns(place: str, names: Sequence[str], reading: Reading) -> None:
    """A column that is no field is left out, unless it was likely meant as one, or tells users apart."""
    absent = [field for field in FIELDS if field not in names]
    others = [name for name in names if name and name not in FIELDS]
    for name in others:
        meant = ["scope"] if names_owner(name) else get_close_matches(name[:60], absent, 1, 0.75)
        if meant and meant[0] in absent:
            raise refusal(place, f"{name[:60]!r} is not a field. Rename it to {meant[0]}, or remove it")
    for field in FIELDS:
        if names.count(field) > 1:
            raise refusal(place, f"two columns are named {field}. Remove one")
    if others:
        reading.warn(f"Left out the columns {', '.join(others):.200}. The fields are {', '.join(FIELDS)}.")


def _names(cells: Iterable[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _rows(text: IO[str], header: _Header) -> Iterator[tuple[str, dict[str, str]]]:
    """Each with the line on which it starts. Blank rows and repeats of the header are left out."""
    lines = islice(files.lines(text), header.line, None)
    reader = _cells(lines, delimiter=header.delimiter, strict=True)
    place = f"line {header.line + 1}"
    try:
        for cells in reader:
            if any(names := _names(cells)) and names != header.names:
                yield place, _named(place, cells, header)
            place = f"line {header.line + reader.line_num + 1}"
    except csv.Error as error:
        raise refusal(place, f'a quote is out of place ({error}). Within quotes, write " as ""') from None


def _named(place: str, cells: list[str], header: _Header) -> dict[str, str]:
    row = {}
    for name, cell in zip_longest(header.names, cells):
        if cell is None and name in ("text", "scope"):
            raise refusal(place, f"the row ends before its {name}. Complete it or remove it")
        if name in FIELDS:
            row[name] = cell or ""
        elif not name and cell and cell.strip():
            fix = f"Name or remove the column, or put quotes around a value that holds {header.delimiter!r}"
            raise refusal(place, f"{cell[:60]!r} is in a column without a name. {fix}")
    return row
