"""Distilling a turn into facts with the user's model, after the reply has gone out."""

import json
import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from heapq import nlargest
from typing import Final

from tiered_memory.conversation.screening import without_secrets
from tiered_memory.conversation.turns import Said
from tiered_memory.engine import Engine, Snapshot, facts, operations
from tiered_memory.entry import Address, Entry, Statement, digest, to_datetime
from tiered_memory.errors import MemoryRefusedError, TieredMemoryError
from tiered_memory.models.llm import Llm
from tiered_memory.notes import Note, as_note, screen
from tiered_memory.profile.known import Known, Telling
from tiered_memory.reading import secrets
from tiered_memory.reading.llm import LlmReader
from tiered_memory.reading.reader import SURE
from tiered_memory.records import Tier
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
    """The application's metadata stays, and a model that restates one of its memories only reinforces it."""
    versions = snapshot.get(note.id or digest(note.text.strip()))
    if versions and not (held := versions[-1]).by_model:
        if held.text.strip() == note.text.strip():
            marks = operations.Marks(source=held.source, withheld=held.withheld, holds=held.holds)
            return operations.Remember(
                note.model_copy(update={"metadata": None, "pinned": None}), marks=marks
            )
        note = note.model_copy(update={"metadata": None})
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
    source, messages = turn[0], dict[str | None, str]()
    for said in turn:
        messages[said.speaker] = f"{messages.get(said.speaker, '')}\n{said.text}".strip()[:_MOST_CHARACTERS]
    known = _nearest(engine, engine.known(address), turn)
    texts, timeout = (
        {id: secrets.shown(told.entry, told.span) for id, told in known.items()},
        engine.settings.llm_timeout.total_seconds(),
    )
    reading = LlmReader(llm, timeout, texts, to_datetime(source.at).date()).read(
        json.dumps(messages, ensure_ascii=False), ""
    )
    safe = without_secrets(
        engine, [Said("user", said.restated) for said in reading], chat=(address, source.session)
    )
    reading = tuple(said._replace(restated=own.text) for said, own in zip(reading, safe, strict=True))

    def plan(snapshot: Snapshot) -> list[operations.Operation]:
        now = snapshot.get(source.id)
        if snapshot.cleared != cleared or not now or now[-1].withheld or now[-1].text != source.text:
            return []  # it has been forgotten, or a part of it has
        open_to_change, changes = dict(known), list[operations.Operation]()
        for said in reading:
            # The model may replace only a fact that it was shown, and only once.
            old = open_to_change.pop(said.replaces, None)
            is_free = not (
                said.replaces in known
                or snapshot.get(said.replaces)
                or said.replaces in snapshot.profile.facts
            )
            id = said.replaces if (old.entry.by_model if old else is_free) else None
            with suppress(MemoryRefusedError):
                if said.restated and not _restates(engine, said, known):
                    fields = {
                        "text": said.restated,
                        "id": id or None,
                        "scope": address.scope,
                        "at": to_datetime(source.at),
                    }
                    note = as_note(fields | {"tier": Tier.SEMANTIC, "metadata": {"source": source.id}})
                    changes.append(
                        remembered_by_model(snapshot, screen(note, engine.options.before_write), source.id)
                    )
                fact = snapshot.profile.facts.get(old.mention.fact) if old else None
                if (
                    old
                    and fact
                    and not old.is_the_applications
                    and old.text != said.restated
                    and not (id and said.restated)
                ):
                    changes += facts.ending(fact, source.at)
        return changes

    engine.commit(address, plan)


def _restates(engine: Engine, said: Statement, known: dict[str, Telling]) -> bool:
    """A copy of one of the application's memories would count as the user's, and be given out as theirs."""
    return any(
        told.is_the_applications
        and told.text.strip() != said.restated
        and engine.options.reader.compare(told.text, said.restated).repeats
        >= SURE / (1 + 2 * (id == said.replaces))
        for id, told in known.items()
    )


@unforked
def _nearest(engine: Engine, snapshot: Snapshot, turn: Sequence[Entry]) -> dict[str, Telling]:
    """The facts that were known before the turn, by the ids that the model is shown."""
    vector, ids = (
        engine.check_embedder_of(snapshot).query(turn[0].text[:_MOST_CHARACTERS]),
        {e.id for e in turn},
    )

    def telling_of(fact: Known) -> Telling:
        """What a model has learned of it, since that is what it can rewrite."""
        return next((each for each in reversed(fact.holding) if each.entry.by_model), fact.shown)

    def nearness(told: Telling) -> float:
        return float(snapshot.index.matrix[snapshot.index.row_of(told.entry.key, told.span)] @ vector)

    current = (
        telling_of(fact)
        for fact in facts.known(snapshot, None)
        if fact.kind == "fact" and fact.holding and fact.shown.person in ("user", turn[0].speaker)
    )
    earlier = (
        told
        for told in current
        if not told.mention.noticed or (told.entry.id not in ids and told.entry.order < turn[0].order)
    )
    return {
        t.mention.fact if t.mention.noticed else t.entry.id: t
        for t in nlargest(_KNOWN_FACTS, earlier, key=nearness)
    }
