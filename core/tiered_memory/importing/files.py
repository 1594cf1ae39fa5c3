"""From a path or a stream to text that can be read in pieces, and read again."""

import io
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Final, NamedTuple, TypeAlias

import chardet

from tiered_memory.errors import InvalidInputError
from tiered_memory.importing.reading import FORMATS, Reading

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

MAX_BYTES: Final = 20 * 10**9  # in all, once unpacked
MAX_PIECE: Final = 100_000_000  # the characters of one line or one JSON object, which is held in RAM whole

_CHUNK: Final = 2**20
_GUESSED_UP_TO: Final = 100_000_000  # bytes. Only programs write larger files, and they write UTF-8
# Plain ASCII can pass for these: "ana+Shopping-2024@example.com" is valid UTF-7.
_ESCAPED: Final = ("utf-7", "hz")
# A large export is split into conversations-000.json and so on, and each may be in a zip of its own.
_CHATS: Final = ("conversations.json", "conversations-[0-9]*.json", "conversations[-_]*.zip")


class Part(NamedTuple):
    """A file. One that is part of an export, a zip or a folder, has a `name`."""

    data: IO[bytes]
    size: int
    name: str = ""


def opened(file: File, stack: ExitStack) -> list[Part]:
    """They stay open for as long as `stack`."""
    if not (parts := list(_parts(file, stack))):
        raise InvalidInputError(f"This zip or folder holds no conversations.json. {FORMATS}.")
    _check_size(sum(part.size for part in parts))
    return parts


@contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InvalidInputError(f"Cannot read {error.filename or 'the file'}: {cause}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InvalidInputError(f"The zip is damaged or cut short ({error}). Download it again.") from None
    except UnicodeError as error:
        advice = f"If it is, name its --encoding. {FORMATS}."
        raise InvalidInputError(f"The file is not text ({error}). {advice}") from None


def as_text(part: Part, reading: Reading, stack: ExitStack) -> IO[str]:
    """It stays open for as long as `stack`."""
    try:
        text = stack.enter_context(io.TextIOWrapper(part.data, reading.encoding or _encoding(part, reading)))
    except LookupError as error:
        raise InvalidInputError(f"Cannot read the file: {error}. Name its --encoding.") from None
    if rewound(text).read(3) == "```":  # as copied from a chat
        language, _, fenced = text.read(MAX_PIECE).rstrip().partition("\n")
        if len(language.split()) < 2 and fenced.endswith("\n```") and not text.read(1):
            return io.StringIO("\n" + fenced.removesuffix("```"))
    return text


def rewound(text: IO[str]) -> IO[str]:
    """At its start, past any byte order mark."""
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def lines(text: IO[str]) -> Iterator[str]:
    rewound(text)
    while line := text.readline(MAX_PIECE):
        if len(line) == MAX_PIECE:
            raise InvalidInputError(f"A line is longer than the limit of {MAX_PIECE:,} characters. Split it.")
        yield line


def _parts(file: File, stack: ExitStack) -> Iterator[Part]:
    if not isinstance(file, str | os.PathLike):
        if not hasattr(file, "read") or file.read(0) != b"":
            raise InvalidInputError('file must be a path, or a file open for bytes, as with mode "rb".')
        yield from _unpacked(_copy(file, stack), stack)
    elif (path := Path(file).expanduser()).is_dir():  # some browsers unpack a zip as they download it
        found = [each for each in sorted(path.iterdir()) if _is_chats(each.name)]
        for each in found or sorted(path.glob("User Online Activity/Conversations*.zip")):
            yield from _unpacked(stack.enter_context(each.open("rb")), stack, each.name)
    else:
        data = stack.enter_context(path.open("rb"))
        yield from _unpacked(data if path.is_file() else _copy(data, stack), stack)


def _unpacked(data: IO[bytes], stack: ExitStack, name: str = "") -> Iterator[Part]:
    if data.read(4) != b"PK\x03\x04":
        yield Part(data, data.seek(0, os.SEEK_END), name)
        return
    archive = stack.enter_context(zipfile.ZipFile(data))
    for member in sorted(filter(_is_chats, archive.namelist())):
        try:
            inner = stack.enter_context(archive.open(member))
        except RuntimeError as error:  # a password, or a kind of compression that Python lacks
            raise InvalidInputError(f"Cannot open the zip: {error}. Unpack it, and import that.") from None
        if member.lower().endswith(".json"):
            yield Part(inner, archive.getinfo(member).file_size, member)
        elif not name:  # one zip deep, as OpenAI's Privacy Portal packs them
            yield from _unpacked(_copy(inner, stack), stack, member)


def _is_chats(path: str) -> bool:
    return any(fnmatchcase(path.rpartition("/")[2].lower(), pattern) for pattern in _CHATS)


def _copy(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """A pipe can be read only once, and a caller's file is not ours to rewind or close."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while chunk := stream.read(_CHUNK):
        _check_size(copy.tell() + len(chunk))
        copy.write(chunk)
    copy.seek(0)
    return copy


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InvalidInputError(f"The file is larger than the limit of {MAX_BYTES // 10**9} GB. Split it.")


def _encoding(part: Part, reading: Reading) -> str:
    if part.name or part.size > _GUESSED_UP_TO:
        return "utf-8"
    part.data.seek(0)
    data = part.data.read()
    guess = chardet.detect(data, max_bytes=_GUESSED_UP_TO, prefer_superset=True, exclude_encodings=_ESCAPED)
    encoding = guess["encoding"] or "utf-8"  # it takes a terminal's colour codes for signs of a binary file
    if not (data.isascii() or encoding.lower().startswith("utf")):
        reading.warn(f"Guessed that the file is in {encoding}. If letters look wrong, pass --encoding.")
    return encoding
