"""Listing what is known of a user, and changing a memory or a fact by its id."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias
from uuid import uuid4

from tiered_memory.engine import deleting
from tiered_memory.engine import operations as ops
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.entry import FOREVER, Address, Entry, Versions, to_datetime
from tiered_memory.errors import InvalidInputError, MemoryNotFoundError
from tiered_memory.notes import as_note, screen
from tiered_memory.profile import changes
from tiered_memory.profile.exchanges import exchanges
from tiered_memory.profile.known import Known, Telling, tellings_in
from tiered_memory.profile.profile import is_heeded
from tiered_memory.profile.removal import Take, other_half, with_holds
from tiered_memory.reading import secrets
from tiered_memory.records import Fact, FactKind, Facts, Origin, Record, Tier

_Plan: TypeAlias = list[ops.Operation]


def known(snapshot: Snapshot, origin: Origin | None, *, newest_first: bool = False) -> Iterator[Known]:
    """The facts and instructions, whether or not they have ended."""
    listed = snapshot.profile.listed
    for fact in reversed(listed) if newest_first else listed:
        if origin in (None, fact.origin) and is_heeded(fact.shown, snapshot.settings):
            yield fact


def as_fact(snapshot: Snapshot, fact: Known) -> Fact:
    shown = fact.shown
    past = () if shown.mention.noticed else snapshot.get(shown.entry.id)[-2:-1]
    older = next((t for v in past if not v.withheld for t in tellings_in(v)), snapshot.profile.replaced(fact))
    told = fact.holding or [telling for telling in fact.tellings if not telling.entry.withheld]
    return Fact(
        id=fact.id,
        text=text_of(snapshot, shown),
        kind="fact" if fact.kind == "fact" else "instruction",
        at=to_datetime(shown.at),
        source=shown.entry.id,
        replaces=text_of(snapshot, older) if older else None,
        speaker=shown.entry.speaker,
        pinned=fact.is_pinned,
        mentions=list(dict.fromkeys(telling.entry.id for telling in told)),
        topic=shown.topic,
        until=None if fact.until is None else to_datetime(fact.until),
    )


def text_of(snapshot: Snapshot, told: Telling) -> str:
    """Without the secrets that earlier releases stored from chats."""
    if not snapshot.settings.redact_secrets:
        return told.text
    return f"{told.said.question} {secrets.shown(told.entry, told.span)}".strip()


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

    def plan(snapshot: Snapshot) -> _Plan:
        changing, fact = [_changing(engine, snapshot, id, given)], snapshot.profile.facts.get(id)
        if fact and given.get("pinned") is False:
            changing += [ops.Revise(t.entry.id, {"pinned": False}) for t in fact.tellings if t.entry.pinned]
        if withheld:
            (loss := deleting.named(engine, [id])(snapshot)).make_sure()
            changing += deleting.withholding(({id: Take(id, rest=True)} | loss.sure).values(), FOREVER)
        return changing + (_restoring(snapshot, id) if withheld is False else [])

    _read(engine, address, id, in_any_case=bool(withheld))
    written = engine.commit(address, plan)
    return next((entry for entry in reversed(written) if entry.id == id), written[0]).record(address.scope)


def add(engine: Engine, address: Address, text: str, kind: FactKind) -> None:
    """Store words as the user's own, outside any chat."""
    tier = Tier.PROCEDURAL if kind == "instruction" else Tier.SEMANTIC
    fields = {"text": text, "scope": address.scope, "id": uuid4().hex, "tier": tier, "speaker": "user"}
    note = screen(as_note(fields), engine.options.before_write)

    def plan(snapshot: Snapshot) -> _Plan:
        current = (fact for fact in known(snapshot, "chat") if fact.is_current(snapshot.now))
        is_known = any((fact.kind, fact.shown.text) == (kind, note.text) for fact in current)
        return [] if is_known else [ops.Remember(note, marks={"role": "user"})]

    engine.commit(address, plan)


def promote(engine: Engine, address: Address, id: str) -> Record:
    def plan(snapshot: Snapshot) -> _Plan:
        return [_as_note(engine, snapshot, id, {}) if _lacks_note(snapshot, id) else ops.Promote(id)]

    _read(engine, address, id)
    return engine.commit(address, plan)[0].record(address.scope)


def ending(fact: Known, since: int, said: Entry | None = None, by: Telling | None = None) -> _Plan:
    """It stops holding, and can be restored. `said` is the message that says so, whose own words stay."""

    def end(versions: Versions) -> Versions:
        entry, cause = versions[-1], said.id if said else None
        told = [t for t in tellings_in(entry) if t.fact == fact.id and t.at <= since and not t.ended]
        marks = [changes.ending(t, since, by)._replace(cause=cause) for t in told]
        is_own = cause and cause in (entry.id, entry.source)
        return versions if is_own else (*versions[:-1], replace(entry, stale=(*entry.stale, *marks)))

    return _amending(fact, end)


def _amending(fact: Known, change: Callable[[Versions], Versions]) -> _Plan:
    return [ops.Amend(id, change, "remember") for id in dict.fromkeys(t.entry.id for t in fact.tellings)]


def _read(engine: Engine, address: Address, id: str, *, in_any_case: bool = False) -> None:
    if in_any_case or not engine.snapshot(address, fresh=False).get(id):
        engine.known(address)


def _fact(snapshot: Snapshot, id: str) -> Known:
    if id not in snapshot.profile.facts:
        raise MemoryNotFoundError(f"There is no memory with id {id!r} in scope {snapshot.address.scope!r}.")
    return snapshot.profile.facts[id]


def _lacks_note(snapshot: Snapshot, id: str) -> bool:
    """Whether no memory has the id, or only one that has ended while its fact has been told again."""
    holders = [told.entry.id for told in fact.holding] if (fact := snapshot.profile.facts.get(id)) else []
    return not snapshot.get(id) or (bool(holders) and id not in holders)


def _changing(engine: Engine, snapshot: Snapshot, id: str, given: Mapping[str, Any]) -> ops.Operation:
    if given not in ({}, {"pinned": False}) and _lacks_note(snapshot, id):
        return _as_note(engine, snapshot, id, given)
    if not (versions := snapshot.get(id)):
        return ops.Revise(_fact(snapshot, id).shown.entry.id, {})
    current = versions[-1]
    if given and not current.holds and other_half(current, snapshot.get):
        raise InvalidInputError("This is what is left of a withheld message. Change its facts by their ids.")
    fields = {"text": current.text, "speaker": current.speaker, **given}
    note = as_note({**fields, "scope": snapshot.address.scope, "id": id})
    screened = screen(note, engine.options.before_write)
    return ops.Revise(id, {key: new for key, new in screened if key in given or new != getattr(note, key)})


def _as_note(engine: Engine, snapshot: Snapshot, id: str, given: Mapping[str, Any]) -> ops.Remember:
    """A semantic memory under the fact's id, which leaves what the user said alone."""
    if not (fact := _fact(snapshot, id)).holding:
        raise InvalidInputError("That fact has ended or is withheld. Restore it first, with withheld=False.")
    shown = fact.shown
    source = shown.entry.source or shown.entry.id
    fields: dict[str, Any] = {"text": shown.text, "tier": Tier.SEMANTIC, "metadata": {"source": source}}
    if shown.entry.speaker != "user":  # in a group, it stays its speaker's
        fields["speaker"] = shown.entry.speaker
    if given.get("text", shown.text) == shown.text:
        fields["at"] = to_datetime(shown.at)
    note = as_note({"pinned": fact.is_pinned, **fields, **given, "scope": snapshot.address.scope, "id": id})
    marks = ops.Marks(source=source, stale=(), mentions=None)
    return ops.Remember(screen(note, engine.options.before_write), marks=marks)


def _restoring(snapshot: Snapshot, id: str) -> _Plan:
    """All that was withheld with it or, if nothing was, a fact that had ended."""
    fact = snapshot.profile.facts.get(id)
    named = [entry for entry in snapshot.get(id)[-1:] if entry.withheld]
    named = named or [told.entry for told in (fact.tellings if fact else ())]
    lifted = {hold.id for entry in named for hold in entry.holds if id not in hold.spares}
    ids = {entry.id for entry in named if entry.withheld and not entry.holds}
    # An earlier release did not note what it withheld together, so there the exchange is the whole.
    spoken = exchanges(snapshot.memories() if ids else ())
    ids |= {e.id for id in ids & spoken.keys() for side in spoken[id] for e in side if not e.holds}
    ids |= {e.id for *_, e in (snapshot.memories() if lifted else ()) for h in e.holds if h.id in lifted}

    def lift(versions: Versions) -> Versions:
        return with_holds(versions, tuple(hold for hold in versions[-1].holds if hold.id not in lifted))

    def revive(versions: Versions) -> Versions:
        """With no last day, and without the marks that ended it last."""
        entry = versions[-1]
        marks = {t.ended for t in tellings_in(entry) if t.fact == id and t.ended and t.ended.since == since}
        mentions = (m._replace(until=None) if m.fact == id else m for m in entry.mentions or ())
        stale = tuple(mark for mark in entry.stale if mark not in marks)
        return (*versions[:-1], replace(entry, stale=stale, mentions=entry.mentions and tuple(mentions)))

    if ids or not fact or fact.is_current(snapshot.now):
        return [ops.Amend(each, lift, "remember") for each in sorted(ids)]
    since = fact.shown.ended and fact.shown.ended.since
    return _amending(fact, revive)
