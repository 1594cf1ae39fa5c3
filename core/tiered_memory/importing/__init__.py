"""Importing the files that people have. The content tells the format, never the name.

A file is read once, in pieces. What it holds is checked and set aside in a temporary file, and stored only
after the last piece has passed. So a file may be far larger than RAM, and a bad one changes nothing.
"""

import logging
import pickle
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import IO, Final, TypeAlias

from tqdm import tqdm

from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine, transfer
from tiered_memory.engine.operations import Delete, Operation, Remember
from tiered_memory.entry import Entry, to_micros
from tiered_memory.errors import InvalidInputError
from tiered_memory.importing import chats, files, objects, sheets, stores
from tiered_memory.importing.files import File
from tiered_memory.importing.objects import Item
from tiered_memory.importing.reading import FORMATS, Overwrite, People, Reading, refusal
from tiered_memory.importing.values import DateOrder
from tiered_memory.records import Tier

__all__ = ["DateOrder", "Export", "File", "Memories", "People", "Reading", "checked", "import_file"]

logger = logging.getLogger(__name__)

Reader: TypeAlias = Callable[[Iterable[Item], Reading], Iterator[Remember]]

# A JSON file goes to the first reader that recognises its first item.
_READERS: Final[list[tuple[Callable[[Item], bool], Reader]]] = [
    (lambda item: "memory" in item, stores.mem0),
    (stores.is_langgraph_item, stores.langgraph),
    (stores.is_graph, stores.graph),
    (chats.is_message, chats.message_lists),
    (lambda item: "mapping" in item, chats.chatgpt),
    (lambda item: "chat_messages" in item, chats.claude),
    (chats.is_chat_store, chats.chat_stores),
]
_BATCH: Final = 1_000  # memories to a commit
_BATCH_CHARACTERS: Final = 2_000_000
_IN_RAM: Final = 2**24  # bytes set aside before they go to disk
_START: Final = 2**16  # characters that tell JSON from CSV


class Memories:
    """A file's memories, checked and waiting to be stored."""

    def __init__(self, aside: IO[bytes]) -> None:
        self._aside, self.count = aside, 0
        self.scopes: set[str | None] = set()

    def add(self, memory: Remember) -> None:
        pickle.dump(memory, self._aside)
        self.scopes.add(memory.note.scope)
        self.count += 1

    def __iter__(self) -> Iterator[Remember]:
        self._aside.seek(0)
        return (pickle.load(self._aside) for _ in range(self.count))

    def store(self, engine: Engine, *, progress: bool) -> int:
        """Returns how many memories the file holds, whether or not the store had them already."""
        ids: dict[str | None, set[str]] = defaultdict(set)
        with tqdm(desc="Importing", total=self.count, unit=" memories", disable=not progress) as bar:
            for batch in _batches(self):
                for scope, memories in batch.items():
                    ids[scope].update(_commit(engine, scope, memories))
                    bar.update(len(memories))
        return sum(map(len, ids.values()))


class Export:
    """Our own format, which the engine checks and reads."""

    def __init__(self, text: IO[str], lines: Iterable[Item], reading: Reading) -> None:
        if reading.tier or reading.session:
            raise InvalidInputError("An export keeps its own tiers and sessions. Drop --tier and --session.")
        for line in lines if reading.scope else ():
            if str(scope := line.get("scope") or "unscoped memories") != reading.scope:
                raise InvalidInputError(
                    f"An export keeps its own scopes, and this one has {scope!r}. Drop --scope."
                )
        self._text = text

    def store(self, engine: Engine, *, progress: bool) -> int:
        """Returns how many memories were new or gained a version."""
        return transfer.import_(engine, files.rewound(self._text), progress=progress)


def import_file(engine: Engine, file: File, reading: Reading, *, progress: bool) -> int:
    """Check the whole file, then store it. Returns the number of memories."""
    reading.before_write = engine.options.before_write
    with checked(file, reading, progress=progress) as found:
        for message in reading.warnings:
            warnings.warn(message, stacklevel=3)
        for reason, count in reading.skipped.items():
            logger.info("Skipped %d: %s.", count, reason)
        return found.store(engine, progress=progress)


@contextmanager
def checked(file: File, reading: Reading, *, progress: bool = False) -> Iterator[Memories | Export]:
    """What the file holds, ready to be stored until the block ends."""
    with ExitStack() as stack:
        with files.explaining_failures():
            found = _check(file, reading, stack, progress)
        yield found


def _check(file: File, reading: Reading, stack: ExitStack, progress: bool) -> Memories | Export:
    parts = files.opened(file, stack)
    memories = Memories(stack.enter_context(tempfile.SpooledTemporaryFile(_IN_RAM)))  # noqa: SIM115
    total, done = sum(part.size for part in parts), 0
    with tqdm(desc="Checking", total=total, unit="B", unit_scale=True, disable=not progress) as bar:
        for part in parts:
            text = files.as_text(part, reading, stack)
            found = _read(text, part.name, reading)
            if isinstance(found, Export):
                return found
            for memory in found:
                memories.add(memory)
                bar.update(max(done + part.data.tell() - bar.n, 0))
            done += part.size
            bar.update(done - bar.n)
    return memories


def _read(text: IO[str], name: str, reading: Reading) -> Iterable[Remember] | Export:
    start = files.rewound(text).read(_START)
    if not start.strip() and len(start) < _START:
        reading.warn("The file is empty.")  # as is the export of an empty scope
        return []
    if not objects.looks_like_json(start):
        return sheets.read(text, reading)
    rest = objects.read(text, reading, name)
    if (first := next(rest, None)) is None:
        return []
    if first.keys() >= {"format", "history"}:
        if first.group is not None:
            raise InvalidInputError("An export has one memory a line, not a list. Use the file as written.")
        return Export(text, chain([first], rest), reading)
    for item in chain([first], rest):
        for recognises, reader in _READERS:
            if recognises(item):
                return reader(chain([item], rest), reading)
        if "text" in map(str.lower, item):
            return sheets.from_json(partial(objects.read, text, reading, name), reading)
        if "type" not in item:  # a chat may open with a provider's other items
            break
    if "data_files" in first:
        raise InvalidInputError(
            "This is the list of links that Claude sends. Download conversations-000.zip from it, with any "
            "further parts, and import the zip or the folder that holds them."
        )
    raise refusal(first.place, f"no known format has the keys {list(first)!r:.100}. {FORMATS}")


def _batches(memories: Iterable[Remember]) -> Iterator[dict[str | None, list[Remember]]]:
    """By scope, and small enough that their texts and vectors take little RAM."""
    batch: dict[str | None, list[Remember]] = defaultdict(list)
    count = characters = 0
    for turn in chats.grouped(memories):
        batch[turn[0].note.scope] += turn
        count, characters = count + len(turn), characters + sum(len(each.note.text) for each in turn)
        if count >= _BATCH or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, count, characters = defaultdict(list), 0, 0
    yield batch


def _commit(engine: Engine, scope: str | None, memories: list[Remember]) -> list[str]:
    """Returns their ids."""
    snapshot = engine.snapshot(address := engine.address(scope))
    held = {str(m.note.id) for m in memories for e in snapshot.get(m.note.id or "")[-1:] if _is_settled(m, e)}
    operations: list[Operation] = []
    tier = None if engine.options.default_tier is Tier.SEMANTIC else Tier.SEMANTIC  # scratch would not last
    before = ""
    for turn in chats.grouped(memory for memory in memories if memory.note.id not in held):
        said = [Said(memory.marks.get("role") or "assistant", memory.note.text) for memory in turn]
        is_chats = "role" in turn[0].marks or "by_model" in turn[0].marks
        said = without_secrets(engine, said, before, (address, turn[0].note.session)) if is_chats else said
        before = said[-1].text
        for memory, safe in zip(turn, said, strict=True):
            note = memory.note.model_copy(update={"text": safe.text, "tier": memory.note.tier or tier})
            operations += [Delete(str(note.id))] if isinstance(memory, Overwrite) else []
            operations.append(Remember(note, marks=memory.marks))
    return [*held, *(entry.id for entry in (engine.commit(address, operations) if operations else ()))]


def _is_settled(memory: Remember, stored: Entry) -> bool:
    """Whether importing it again could only undo what has happened since, such as a correction."""
    if isinstance(memory, Overwrite):
        return memory.note.at is not None and stored.at >= to_micros(memory.note.at)
    return "role" in memory.marks  # a turn, whose id comes from its words
