"""From a path, or standard input, to text."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Final, TypeVar

import chardet

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing.request import Request

T = TypeVar("T")

MAX_BYTES: Final = 100_000_000
MAX_ITEMS: Final = 1_000_000  # rows or JSON objects, which are all held in RAM


def starts_with(file: str, prefix: bytes) -> bool:
    """False for a pipe, which can be read only once."""
    return file != "-" and Path(file).expanduser().is_file() and _read(file, len(prefix)) == prefix


def read_text(file: str, request: Request) -> str:
    data = _read(file, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"The file is larger than the limit of {MAX_BYTES // 10**6} MB. Split it.")
    encoding = request.encoding or chardet.detect(data, max_bytes=MAX_BYTES, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InvalidInputError("The file is not text. Save it as CSV or JSON, or name its --encoding.")
    try:
        text = data.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise InvalidInputError(
            f"Cannot read the file as {encoding}: {error}. Name its --encoding."
        ) from None
    if not (request.encoding or text.isascii() or codecs.lookup(encoding).name.startswith("utf")):
        request.remark(
            f"Read the file as {encoding}, which is a guess. If letters look wrong, pass --encoding."
        )
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    fenced = re.fullmatch(r"```\w*(\n.*\n)```", text.rstrip(), re.DOTALL)  # as copied from a chat
    return fenced[1] if fenced else text


def bounded(items: Iterable[T], kind: str) -> Iterator[T]:
    for number, item in enumerate(items):
        if number == MAX_ITEMS:
            raise InvalidInputError(f"The file has more than the limit of {MAX_ITEMS:,} {kind}. Split it.")
        yield item


def _read(file: str, size: int) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).expanduser().open("rb") as source:
            return source.read(size)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {file}: {error.strerror}.") from error
