"""Carrying out what the profile says that a deletion takes: by id, by topic, or at a user's request."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from uuid import uuid4

from tiered_memory.engine import operations as ops
from tiered_memory.engine.engine import Engine
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.entry import MICROSECOND, Address, Entry, to_datetime
from tiered_memory.filters import Filter
from tiered_memory.profile import removal, topics
from tiered_memory.profile.forgetting import Loss
from tiered_memory.profile.removal import Take
from tiered_memory.records import Record, Records

Choice = Callable[[Snapshot], Loss]
"""What is to go. It is worked out again if the scope changes before it has gone."""


def loss_in(engine: Engine, snapshot: Snapshot, may_take: Callable[[Entry], bool] = lambda _: True) -> Loss:
    return Loss(snapshot.profile, snapshot.get, snapshot.scratch, engine.options.reader, may_take)


def named(
    engine: Engine,
    ids: Sequence[str],
    may_take: Callable[[Entry], bool] = lambda _: True,
    *,
    with_exchange: bool = False,
) -> Choice:
    """Memories and facts."""

    def choose(snapshot: Snapshot) -> Loss:
        loss, profile = loss_in(engine, snapshot, may_take), snapshot.profile
        for id in dict.fromkeys(ids):
            facts = [id]
            for entry in snapshot.get(id)[-1:]:
                (loss.take_exchange if with_exchange else loss.take_memory)(entry)
                facts += [m.fact for m in entry.mentions or () if not m.noticed]  # a note is all of its fact
            for fact in filter(None, map(profile.facts.get, facts)):
                loss.take_fact(fact)
            loss.found += id in loss.sure or id in profile.facts
        return loss

    return choose


def about(engine: Engine, topic: str, may_take: Callable[[Entry], bool]) -> Choice:
    def choose(snapshot: Snapshot) -> Loss:
        loss = loss_in(engine, snapshot, may_take)
        take_topic(engine, snapshot, loss, topic, may_take)
        loss.make_sure()
        return loss

    return choose


def held(engine: Engine, hold: str, may_take: Callable[[Entry], bool]) -> Choice:
    """What a request to forget withheld, without waiting for its last day."""

    def choose(snapshot: Snapshot) -> Loss:
        loss = loss_in(engine, snapshot, may_take)
        for entry, own in ((e, h) for *_, e in snapshot.memories() for h in e.holds if h.id == hold):
            loss.take(entry, own.spares)
        return loss

    return choose


def everything(engine: Engine, may_take: Callable[[Entry], bool]) -> Choice:
    def choose(snapshot: Snapshot) -> Loss:
        loss = loss_in(engine, snapshot, may_take)
        for *_, entry in snapshot.memories():
            loss.take(entry)
        loss.is_all = True
        return loss

    return choose


def take_topic(
    engine: Engine, snapshot: Snapshot, loss: Loss, topic: str, may_take: Callable[[Entry], bool]
) -> None:
    versions = [entry for own in snapshot.memories() if may_take(own[-1]) for entry in own]
    for words in snapshot.profile.rewordings(topic) if versions else ():
        vector = engine.check_embedder_of(snapshot).query(words)
        loss.take_topic(*topics.about(words, vector, versions, snapshot.vectors, engine.options.reader))


def forget(
    engine: Engine, address: Address, choose: Choice, spare: Collection[str], *, dry_run: bool
) -> Loss:
    """What only a model linked to it is withheld, and the rest is deleted."""

    def plan(snapshot: Snapshot) -> list[ops.Operation]:
        losses.append(loss := choose(snapshot))
        loss.spare(spare)
        takes = [*cutting(loss.sure.values()), *withholding(loss.guessed.values(), last_day(snapshot))]
        # This matches nothing here, and voids the tools' results that other workers hold.
        return [*takes, ops.Clear(Filter(frozenset()), matches_learning=True)] if loss.is_all else takes

    losses: list[Loss] = []
    snapshot = engine.known(address)
    plan(snapshot) if dry_run else engine.commit(address, plan)
    return losses[-1]


def records(engine: Engine, address: Address, loss: Loss) -> list[Record]:
    """As they were before."""
    return Records((entry.record(address.scope) for entry in loss.entries), to_datetime(engine.now()))


def cutting(takes: Iterable[Take]) -> list[ops.Operation]:
    return [ops.Amend(take.id, partial(removal.cut, take=take), "forget") for take in takes]


def withholding(takes: Iterable[Take], until: int) -> list[ops.Operation]:
    """As one hold, so that all can be restored together."""
    change = partial(removal.withheld, id=uuid4().hex, until=until)
    return [ops.Amend(take.id, partial(change, take=take), "withhold") for take in takes]


def last_day(snapshot: Snapshot) -> int:
    return snapshot.now + snapshot.settings.withheld_for // MICROSECOND
