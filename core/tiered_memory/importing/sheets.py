"""A CSV whose columns are `remember`'s fields."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice, zip_longest
from typing import IO, Final, NamedTuple

from tiered_memory.engine.operations import Remember
from tiered_memory.entry import digest
from tiered_memory.errors import InvalidInputError
from tiered_memory.importing import files
from tiered_memory.importing.reading import FORMATS, Reading, refusal
from tiered_memory.importing.values import evident_order, read_field
from tiered_memory.notes import Note
from tiered_memory.records import Tier

FIELDS: Final = tuple(Note.model_fields)
_DELIMITERS: Final = ",;\t|"
_HEADER_WITHIN: Final = 50  # lines
_LONGEST_HEADER: Final = 100_000  # characters
# Leaving out such a column would put several people's memories in one scope.
_OWNER: Final = re.compile(r"(user|owner|customer|account|client|tenant|person|member)[ _-]?(id|name)?")


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def read(text: IO[str], reading: Reading) -> Iterator[Remember]:
    csv.field_size_limit(files.MAX_PIECE)  # so that a long text meets our own limit, and our own message
    header = _header(files.lines(text), reading)
    order = reading.date_order
    if order is None and "at" in header.names:
        order = evident_order(row["at"] for _, row in _rows(text, header))
    for place, row in _rows(text, header):
        fields = {name: read_field(place, name, cell, order) for name, cell in row.items()}
        yield _repeatable(reading.memory(place, fields))


def _header(lines: Iterator[str], reading: Reading) -> _Header:
    """The first line with a column named text. Its delimiter is the one that reveals the most fields."""
    titled = False
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        if len(line) > _LONGEST_HEADER:
            break
        splits = {
            mark: _names(next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
            for mark in _DELIMITERS
        }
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


def _check_columns(place: str, names: list[str], reading: Reading) -> None:
    """A column that is no field is left out, unless it was likely meant as one."""
    absent = [field for field in FIELDS if field not in names]
    others = [name for name in names if name and name not in FIELDS]
    for name in others:
        meant = ["scope"] if _OWNER.fullmatch(name) else get_close_matches(name[:60], absent, 1, 0.75)
        if meant and meant[0] in absent:
            raise refusal(
                place, f"the column {name[:60]!r} is not a field. Rename it to {meant[0]}, or remove it"
            )
    for field in FIELDS:
        if names.count(field) > 1:
            raise refusal(place, f"two columns are named {field}. Remove one")
    if others:
        reading.warn(f"Left out the columns {', '.join(others):.200}. The fields are {', '.join(FIELDS)}.")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _rows(text: IO[str], header: _Header) -> Iterator[tuple[str, dict[str, str]]]:
    """Each with the line on which it starts. Blank rows and repeats of the header are left out."""
    lines = islice(files.lines(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    place = f"line {header.line + 1}"
    try:
        for cells in reader:
            if any(names := _names(cells)) and names != header.names:
                yield place, _named(place, cells, header)
            place = f"line {header.line + reader.line_num + 1}"
    except csv.Error as error:
        raise refusal(
            place, f'a quote is out of place ({error}). Inside a quoted cell, write " as ""'
        ) from None


def _named(place: str, cells: list[str], header: _Header) -> dict[str, str]:
    row = {}
    for name, cell in zip_longest(header.names, cells):
        if cell is None and name in ("text", "scope"):
            raise refusal(place, f"the row ends before its {name}. Complete it or remove it")
        if name in FIELDS:
            row[name] = cell or ""
        elif not name and cell and cell.strip():
            raise refusal(
                place,
                f"{cell[:60]!r} is in a column without a name. "
                f"Name or remove the column, or put quotes around a value that holds {header.delimiter!r}",
            )
    return row


def _repeatable(memory: Remember) -> Remember:
    """An undated episode would take its id from the time of each import, and so be stored again."""
    note = memory.note
    if note.tier is Tier.EPISODIC and note.id is None and note.at is None:
        id = digest(note.text, note.speaker, note.session)
        return replace(memory, note=note.model_copy(update={"id": id}))
    return memory
