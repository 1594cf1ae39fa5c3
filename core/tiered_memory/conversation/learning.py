"""Distilling a turn into facts with the user's model, after the reply has gone out."""

import json
import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Final
from uuid import uuid4

from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine, Snapshot, facts, operations
from tiered_memory.entry import Address, Entry, digest, to_datetime
from tiered_memory.errors import MemoryRefusedError, TieredMemoryError
from tiered_memory.models.llm import Llm
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.profile.changes import SAME
from tiered_memory.profile.echoes import is_repeated, values_of
from tiered_memory.profile.known import Telling, tellings_in
from tiered_memory.reading.llm import LlmReader
from tiered_memory.reading.reader import SURE
from tiered_memory.records import Tier
from tiered_memory.text.terms import terms_of
from tiered_memory.threads import unforked

logger = logging.getLogger(__name__)

_KNOWN_FACTS: Final = 20
_MOST_CHARACTERS: Final = 20_000  # of each message that is shown to the model


def learn_later(engine: Engine, llm: Llm, address: Address, turn: Sequence[Entry]) -> None:
    """`turn` is stored already, so nothing that goes wrong here can lose it."""
    if turn and turn[0].voice == "user" and not any(said.withheld for said in turn):
        cleared, metadata = engine.snapshot(address).cleared, json.dumps({"source": turn[0].id})
        like = replace(turn[0], tier=Tier.SEMANTIC, metadata=metadata, session=None, by_model=True)
        engine.learning.submit(address, partial(_learn_or_log, engine, llm, address, turn, cleared), like)


def remembered_by_model(snapshot: Snapshot, note: Note, source: str | None = None) -> operations.Remember:
    """A model never writes over words but its own, and those only by their id. Others' it can reinforce."""
    for held in snapshot.get(note.id or digest(note.text.strip()))[-1:]:
        is_same = held.text.strip() == note.text.strip()
        if is_same and not held.by_model and not held.stale:
            marks = operations.Marks(source=held.source, withheld=held.withheld, holds=held.holds)
            bare = note.model_copy(update={"metadata": None, "pinned": None})
            return operations.Remember(bare, marks=marks)
        if not (held.by_model and (is_same or note.id)):
            note = note.model_copy(update={"id": uuid4().hex})
    return operations.Remember(note, marks={"by_model": True, "source": source})


def _learn_or_log(
    engine: Engine, llm: Llm, address: Address, turn: Sequence[Entry], cleared: Hashable
) -> None:
    try:
        _learn(engine, llm, address, turn, cleared)
    except Exception as error:
        # A model's own errors may quote the prompt.
        cause = error if isinstance(error, TieredMemoryError) else type(error).__name__
        logger.warning("Learned nothing from turn %s: %s", turn[0].id, cause)
        logger.debug("The failure in full:", exc_info=True)
        if isinstance(error, TimeoutError) and engine.learning.finishing.is_set():
            engine.learning.abandon()  # or close() would wait as long for each turn that is left


def _learn(engine: Engine, llm: Llm, address: Address, turn: Sequence[Entry], cleared: Hashable) -> None:
    snapshot, messages = engine.known(address), dict[str | None, str]()
    for said in turn:
        messages[said.speaker] = f"{messages.get(said.speaker, '')}\n{said.text}".strip()[:_MOST_CHARACTERS]
    known = _nearest(engine, snapshot, turn)
    texts = {id: facts.text_of(snapshot, told) for id, told in known.items()}
    timeout, day = engine.settings.llm_timeout.total_seconds(), to_datetime(turn[0].at).date()
    reading = LlmReader(llm, timeout, texts, day).read(json.dumps(messages, ensure_ascii=False), "")
    learned = [Said("user", said.restated) for said in reading]
    safe = without_secrets(engine, learned, chat=(address, turn[0].session))

    def plan(snapshot: Snapshot) -> list[operations.Operation]:
        stored = [entry for said in turn for entry in snapshot.get(said.id)[-1:] if not entry.withheld]
        if snapshot.cleared != cleared or [e.text for e in stored] != [e.text for e in turn]:
            return []  # it has been forgotten, or a part of it has
        changes, used = list[operations.Operation](), set[str]()
        for id, text in ((said.replaces, own.text) for said, own in zip(reading, safe, strict=True)):
            with suppress(MemoryRefusedError):  # the model may name each fact only once
                changes += _taking(engine, snapshot, stored, known, text, "" if id in used else id)
            used.add(id)
        return changes

    engine.commit(address, plan)


def _taking(
    engine: Engine, snapshot: Snapshot, turn: Sequence[Entry], known: dict[str, Telling], text: str, id: str
) -> list[operations.Operation]:
    """A fact that the model words as `text`, if at all, in the place of the known one with this id."""
    terms, old, changes = terms_of(text), known.get(id), list[operations.Operation]()
    source = max((e for e in turn if e.voice == "user"), key=lambda e: len(terms & terms_of(e.text)))

    def repeats(told: Telling) -> float:
        return engine.options.reader.compare(told.text, text).repeats if told.text != text else 1.0

    # A copy of one of the application's memories would count as the user's, and be given out as theirs.
    theirs = (told for told in known.values() if told.is_the_applications and told.text != text)
    if text and not any(repeats(told) >= (SURE / 3 if told is old else SURE) for told in theirs):
        is_free = old.entry.by_model if old else not (snapshot.get(id) or id in snapshot.profile.facts)
        fields = dict(scope=snapshot.address.scope, tier=Tier.SEMANTIC, metadata={"source": source.id})
        note = as_note(dict(fields, text=text, id=id if id and is_free else None, at=to_datetime(source.at)))
        changes.append(remembered_by_model(snapshot, screen(note, engine.options.before_write), source.id))
    fact = snapshot.profile.facts.get(old.fact) if old and not old.is_the_applications else None
    if old and fact and not (text and repeats(old) >= SAME):
        told = (t for t in tellings_in(source) if t.fact != fact.id and is_repeated(values_of(t), terms))
        changes += facts.ending(fact, source.at, source, next(told, None))
    return changes


@unforked
def _nearest(engine: Engine, snapshot: Snapshot, turn: Sequence[Entry]) -> dict[str, Telling]:
    """The facts that were known before the turn, by the ids that the model is shown."""
    first, index = turn[0], snapshot.index
    vector, found = engine.check_embedder_of(snapshot).query(first.text[:_MOST_CHARACTERS]), []
    for fact in facts.known(snapshot, None):
        earlier = [t for t in fact.holding if not t.mention.noticed or t.entry.order < first.order]
        if earlier and fact.kind == "fact" and fact.shown.person in ("user", first.speaker):
            # What a model has learned of it, since that is what it can rewrite.
            found.append(max(earlier, key=lambda told: (told.entry.by_model, told is fact.shown)))
    found.sort(key=lambda told: -float(index.matrix[index.row_of(told.entry.key, told.span)] @ vector))
    return {told.fact if told.mention.noticed else told.entry.id: told for told in found[:_KNOWN_FACTS]}
