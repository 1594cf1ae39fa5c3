"""Listing what is known of a user, and changing a memory or a fact by its id."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any
from uuid import uuid4

from tiered_memory.engine import operations as ops
from tiered_memory.engine.deleting import loss_in, withholding
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.entry import FOREVER, Address, Hold, Versions, to_datetime
from tiered_memory.errors import MemoryNotFoundError
from tiered_memory.notes import as_note, screen
from tiered_memory.profile import changes
from tiered_memory.profile.forgetting import Exchange, exchanges
from tiered_memory.profile.known import Known
from tiered_memory.profile.profile import is_heeded
from tiered_memory.profile.removal import with_holds
from tiered_memory.records import Fact, FactKind, Facts, Origin, Record, Tier


def known(snapshot: Snapshot, origin: Origin | None, *, newest_first: bool = False) -> Iterator[Known]:
    """The facts and instructions, whether or not they have ended."""
    listed = snapshot.profile.listed
    for fact in reversed(listed) if newest_first else listed:
        shown = fact.shown
        if shown.entry.expires_at is not None and not snapshot.get(shown.entry.id):
            if not (left := tuple(telling for telling in fact.tellings if snapshot.get(telling.entry.id))):
                continue
            fact = Known(fact.id, left)
        if origin in (None, fact.origin) and is_heeded(fact.shown, snapshot.settings):
            yield fact


def as_fact(snapshot: Snapshot, fact: Known) -> Fact:
    shown, older = fact.shown, snapshot.profile.replaced(fact)
    past = snapshot.get(shown.entry.id)[:-1] if not shown.mention.noticed else ()
    told = fact.holding or [telling for telling in fact.tellings if not telling.entry.withheld]
    return Fact(
        id=fact.id,
        text=shown.text,
        kind="fact" if fact.kind == "fact" else "instruction",
        at=to_datetime(shown.at),
        source=shown.entry.id,
        replaces=past[-1].text if past else older.text if older else None,
        speaker=shown.entry.speaker,
        pinned=fact.is_pinned,
        mentions=list(dict.fromkeys(telling.entry.id for telling in told)),
        topic=shown.topic,
        until=None if fact.until is None else to_datetime(fact.until),
    )


def profile(
    engine: Engine,
    address: Address,
    kind: FactKind | None,
    origin: Origin | None,
    topic: str | None,
    page: slice,
    *,
    newest_first: bool,
) -> list[Fact]:
    snapshot = engine.known(address)
    chosen = (
        fact
        for fact in known(snapshot, origin, newest_first=newest_first)
        if fact.is_current(snapshot.now) and kind in (None, fact.kind) and topic in (None, fact.shown.topic)
    )
    return Facts(as_fact(snapshot, fact) for fact in islice(chosen, page.start, page.stop))


def update(
    engine: Engine, address: Address, id: str, given: Mapping[str, Any], withheld: bool | None
) -> Record:
    """Returns the memory or, for a fact that is only withheld, restored or unpinned, one that tells it."""

    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        versions, fact = snapshot.get(id), snapshot.profile.facts.get(id)
        changing: list[ops.Operation] = []
        if versions:
            current = versions[-1]
            note = as_note(
                {"text": current.text, "speaker": current.speaker, **given, "scope": address.scope, "id": id}
            )
            screened = screen(note, engine.options.before_write)
            changing.append(
                ops.Revise(id, {n: v for n, v in screened if n in given or v != getattr(note, n)})
            )
        elif given == {"pinned": False} or (fact and not given):
            changing += [
                ops.Revise(telling.entry.id, given) for telling in _fact(snapshot, id).tellings[::-1]
            ]
        else:
            changing.append(_as_memory(engine, snapshot, id, given))
        if withheld and (versions or given):
            changing.append(ops.Amend(id, _withheld, "withhold"))
        elif withheld:
            (loss := loss_in(engine, snapshot)).take_fact(_fact(snapshot, id))
            changing += withholding((*loss.sure.values(), *loss.guessed.values()), FOREVER)
        elif withheld is not None:
            changing += _restoring(snapshot, id)
        return changing

    _read_if_fact(engine, address, id)
    written = engine.commit(address, plan)
    return next((entry for entry in reversed(written) if entry.id == id), written[0]).record(address.scope)


def add(engine: Engine, address: Address, text: str, kind: FactKind, id: str | None = None) -> None:
    """Store words as the user's own, outside any chat. With an `id`, they replace that memory's."""
    tier = Tier.PROCEDURAL if kind == "instruction" else Tier.SEMANTIC
    fields = {"text": text, "scope": address.scope, "id": id or uuid4().hex, "tier": tier, "speaker": "user"}
    note = screen(as_note(fields), engine.options.before_write)

    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        current = (fact for fact in known(snapshot, "chat") if fact.is_current(snapshot.now))
        is_known = not id and any((fact.kind, fact.shown.text) == (kind, note.text) for fact in current)
        return [] if is_known else [ops.Remember(note, marks={"role": "user"})]

    engine.commit(address, plan)


def promote(engine: Engine, address: Address, id: str) -> Record:
    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        return [ops.Promote(id) if snapshot.get(id) else _as_memory(engine, snapshot, id, {})]

    _read_if_fact(engine, address, id)
    return engine.commit(address, plan)[0].record(address.scope)


def ending(fact: Known, since: int) -> list[ops.Operation]:
    """It stops holding, and can be restored."""

    def end(versions: Versions) -> Versions:
        for telling in fact.holding:
            if telling.entry.id == versions[-1].id:
                versions = (*versions[:-1], changes.ended(replace(telling, entry=versions[-1]), since))
        return versions

    return [ops.Amend(id, end, "remember") for id in {telling.entry.id for telling in fact.holding}]


def _read_if_fact(engine: Engine, address: Address, id: str) -> None:
    if not engine.snapshot(address, fresh=False).get(id):
        engine.known(address)


def _fact(snapshot: Snapshot, id: str) -> Known:
    fact = snapshot.profile.facts.get(id)
    if not (told := tuple(t for t in fact.tellings if snapshot.get(t.entry.id)) if fact else ()):
        raise MemoryNotFoundError(f"There is no memory with id {id!r} in scope {snapshot.address.scope!r}.")
    return Known(id, told)


def _as_memory(engine: Engine, snapshot: Snapshot, id: str, given: Mapping[str, Any]) -> ops.Remember:
    """A semantic memory under the fact's id, which leaves what the user said alone."""
    shown = _fact(snapshot, id).shown
    source = shown.entry.source or shown.entry.id
    fields: dict[str, Any] = {"text": shown.text, "tier": Tier.SEMANTIC, "metadata": {"source": source}}
    if shown.entry.speaker != "user":  # in a group, it stays its speaker's
        fields["speaker"] = shown.entry.speaker
    if given.get("text", shown.text) == shown.text:
        fields["at"] = to_datetime(shown.at)
    note = as_note({**fields, **given, "scope": snapshot.address.scope, "id": id})
    return ops.Remember(screen(note, engine.options.before_write), marks={"source": source})


def _withheld(versions: Versions) -> Versions:
    return tuple(replace(version, withheld=True, holds=()) for version in versions)


def _restoring(snapshot: Snapshot, id: str) -> list[ops.Operation]:
    """All that was withheld with it or, if nothing was, a fact that had ended."""
    versions, fact = snapshot.get(id), snapshot.profile.facts.get(id)
    named = [versions[-1]] if versions else [telling.entry for telling in _fact(snapshot, id).tellings]
    if holds := {hold.id for entry in named for hold in entry.holds}:
        held = (v[-1] for v in snapshot.memories() if any(hold.id in holds for hold in v[-1].holds))
        return [ops.Amend(e.id, partial(with_holds, holds=_others(e.holds, holds)), "remember") for e in held]
    if withheld := [entry for entry in named if entry.withheld]:
        spoken = exchanges(e for e in snapshot.profile.chat.values() if e.session == withheld[0].session)
        withheld += [
            e for x in spoken if withheld[0].id in _ids(x) for e in (*x.messages, *x.replies) if e.withheld
        ]
        return [ops.Amend(e.id, partial(with_holds, holds=()), "remember") for e in withheld if not e.holds]
    if fact and not fact.is_current(snapshot.now):
        return [ops.Amend(fact.shown.entry.id, partial(changes.restored, fact.shown), "remember")]
    return []


def _others(holds: Sequence[Hold], lifted: Collection[str]) -> tuple[Hold, ...]:
    return tuple(hold for hold in holds if hold.id not in lifted)


def _ids(exchange: Exchange) -> list[str]:
    return [entry.id for entry in (*exchange.messages, *exchange.replies)]
