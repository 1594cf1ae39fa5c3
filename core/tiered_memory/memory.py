"""`TieredMemory`, the public face. It checks arguments, and leaves the work to the packages below."""

import asyncio
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Final, Self, TypeAlias, Unpack, overload

from tiered_memory import arguments, erasing, importing, notes
from tiered_memory.arguments import NameLike, NamesLike, TierLike, TiersLike, TimeLike, ZoneLike, spelt_out
from tiered_memory.conversation import Conversation, ConversationOptions
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.display import html, tables
from tiered_memory.engine import browsing, deleting, facts, recalling, transfer, upkeep, writing
from tiered_memory.engine.engine import Engine, Options
from tiered_memory.engine.scheduler import Chore, scheduler
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.stores import open_stores
from tiered_memory.entry import Address, to_datetime
from tiered_memory.errors import InvalidInputError, StorageError
from tiered_memory.events import Consolidation, Erasure, Event
from tiered_memory.filters import Conditions, Filter, micros
from tiered_memory.models.embedder import EmbedderLike, as_embedder
from tiered_memory.models.reranker import RerankerLike, as_reranker
from tiered_memory.models.tokens import TokenCounter, as_token_counter
from tiered_memory.profile.forgetting import Loss
from tiered_memory.reading.checked import CheckedReader
from tiered_memory.reading.reader import Reader
from tiered_memory.reading.subjects import TOPICS
from tiered_memory.records import (
    ALL_SCOPES,
    AllScopes,
    Context,
    Explanation,
    Fact,
    FactKind,
    Hit,
    Origin,
    Record,
    Records,
    RecordStream,
    Tier,
    Whose,
)
from tiered_memory.settings import Settings
from tiered_memory.store.location import Location, LocationLike
from tiered_memory.store.remote import Access
from tiered_memory.threads import in_thread

Item: TypeAlias = str | Mapping[str, Any]

_LEFT_OUT: Final[Any] = ...
_settings: Final = arguments.Check[Settings](Settings)


class Asked(Conditions, total=False):
    """The keywords that every way of recalling takes."""

    scope: NameLike | None
    k: int | None
    threshold: float | None
    as_of: TimeLike | None
    shared: NamesLike | None
    timezone: ZoneLike | None


class TieredMemory:
    """Tiers of memories in Chroma, apart for each scope. Safe to share between threads.

    `location` is a folder, an http(s) URL or a Chroma client. Without one, everything is kept in RAM.
    `embedder` is a model's name or folder, a function from texts to vectors, or a LangChain or LlamaIndex
    embedding. `reader` takes the place of our model of what users say.

    `headers`, `tenant`, `database` and `verify` go with a URL. With `create=False`, a location
    that holds no store is an error. `timezone` decides what "yesterday" means, and the dates in a block.
    """

    def __init__(
        self,
        location: LocationLike = None,
        *,
        namespace: NameLike | None = None,
        default_tier: TierLike = Tier.SEMANTIC,
        embedder: "EmbedderLike | None" = None,
        reader: Reader | None = None,
        reranker: "RerankerLike | None" = None,
        token_counter: str | TokenCounter | None = None,
        clock: Callable[[], datetime] | None = None,
        settings: Settings | None = None,
        on_event: Callable[[Event], object] | None = None,
        before_write: notes.BeforeWrite | None = None,
        create: bool = True,
        headers: Mapping[str, str] | None = None,
        tenant: str | None = None,
        database: str | None = None,
        verify: bool | str | os.PathLike[str] = True,
        timezone: ZoneLike | None = None,
    ) -> None:
        settings = Settings() if settings is None else _settings("settings", settings)
        access = Access.of(headers, tenant, database, verify)
        self._options = Options(
            location=Location.of(location, access, settings.timeout.total_seconds()),
            create=create,
            namespace=arguments.name.optional("namespace", namespace),
            default_tier=arguments.tier("default_tier", default_tier),
            settings=settings,
            embedder=as_embedder(embedder),
            embedder_is_chosen=embedder is not None,
            reader=CheckedReader(reader),
            reranker=as_reranker(reranker),
            count_tokens=as_token_counter(token_counter),
            clock=arguments.function("clock", clock) or partial(datetime.now, UTC),
            on_event=arguments.function("on_event", on_event),
            before_write=arguments.function("before_write", before_write),
            timezone=arguments.zone.optional("timezone", timezone),
        )
        self._open()

    @overload
    def remember(self, what: Item, **fields: Unpack[notes.Fields]) -> Record: ...  # type: ignore[overload-overlap]
    @overload
    def remember(self, what: Iterable[Item], **fields: Unpack[notes.Fields]) -> list[Record]: ...
    @spelt_out
    def remember(self, what: Item | Iterable[Item], **fields: Unpack[notes.Fields]) -> Record | list[Record]:
        """Store a text, a dict of these fields plus `text`, or a list of either, for which they are defaults.

        A text said again is reinforced. A new text under an existing `id` replaces the old, which `history`
        keeps. For scratch, which ends with the process, pass `tier="working"`.
        """
        engine, progress = self._engine(), bool(fields.pop("progress", False))
        checked = notes.as_notes(what, fields, self._options.before_write)
        records = writing.remember(engine, checked, {}, progress=progress)
        return records[0] if notes.is_single(what) else Records(records, to_datetime(engine.now()))

    @spelt_out
    def recall(self, query: str, *, tier: TiersLike | None = None, **asked: Unpack[Asked]) -> list[Hit]:
        """The `k` most relevant memories (5 by default), best first. Filters apply before the cut."""
        return self._recall(query, Filter.of(tier, asked), asked)

    @spelt_out
    def context(
        self, query: str, *, budget: int = 500, tier: TiersLike | None = None, **asked: Unpack[Asked]
    ) -> Context:
        """A block for a prompt, of at most `budget` tokens: instructions, pins, then the most relevant."""
        question, k = self._query(query, Filter.of(tier, asked), asked)
        return recalling.context(self._engine(), question, arguments.count("budget", budget), k)

    @spelt_out
    def explain(
        self, query: str, *, budget: int = 500, tier: TiersLike | None = None, **asked: Unpack[Asked]
    ) -> Explanation:
        """The block that `context` would give, with the memories that just missed. It counts as no use."""
        question, k = self._query(query, Filter.of(tier, asked), asked)
        return recalling.explain(self._engine(), question, arguments.count("budget", budget), k)

    def conversation(
        self,
        *,
        scope: NameLike = _LEFT_OUT,
        session: NameLike | None = None,
        **options: Unpack[ConversationOptions],
    ) -> Conversation:
        """The turn logic for one chat. Without a `session`, it starts a new one."""
        session = arguments.name.optional("session", session)
        return Conversation(self._engine, _owner(scope), session, ConversationConfig.of(options))

    def remember_episode(
        self,
        event: str,
        *,
        context: str | None = None,
        outcome: str | None = None,
        participants: Iterable[str] | None = None,
        at: TimeLike | None = None,
        importance: float | None = None,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Record:
        """Store an event in the episodic tier. Its fields come back on the record."""
        hook = self._options.before_write
        episode = notes.as_episode(event=event, context=context, outcome=outcome, participants=participants)
        fields = dict(at=at, importance=importance, scope=scope, session=session, metadata=metadata)
        note = notes.as_note({"text": episode.text, "tier": Tier.EPISODIC, **fields})
        episode = notes.screen_episode(episode, note, hook)
        note = notes.screen(note, hook).model_copy(update={"text": episode.text})
        return writing.remember(self._engine(), [note], {"episode": episode.model_dump_json()})[0]

    @spelt_out
    def recall_episodes(
        self, query: str, *, participant: str | None = None, **asked: Unpack[Asked]
    ) -> list[Hit]:
        """`recall` on the episodic tier, which holds events and chat turns."""
        return self._recall(query, Filter.of(Tier.EPISODIC, asked, participant), asked)

    def get(self, id: NameLike, *, scope: NameLike | None = None, embedding: bool = False) -> Record | None:
        """One memory, or None. Looking does not count as a use."""
        return browsing.get(self._snapshot(scope), arguments.name("id", id), embedding)

    @spelt_out
    def records(
        self,
        *,
        scope: NameLike | AllScopes | None = None,
        tier: TiersLike | None = None,
        embedding: bool = False,
        limit: int | None = None,
        offset: int = 0,
        newest_first: bool = False,
        **conditions: Unpack[Conditions],
    ) -> Iterator[Record]:
        """Every memory that matches, oldest first, or the page of them that `limit` and `offset` give."""
        whose, filter, page = _scopes(scope), Filter.of(tier, conditions), _page(limit, offset)
        newest_first = arguments.flag("newest_first", newest_first)
        read = partial(browsing.records, self._engine, whose, filter, page, newest_first, embedding)
        return RecordStream(read, to_datetime(self._held.now()))

    def profile(
        self,
        *,
        scope: NameLike | None = None,
        kind: FactKind | None = None,
        topic: str | None = None,
        origin: Origin | None = None,
        limit: int | None = None,
        offset: int = 0,
        newest_first: bool = False,
    ) -> list[Fact]:
        """What is known of the user now, oldest first.

        That is the facts and instructions noticed in their chats that still hold, and the scope's semantic
        and pinned memories.
        """
        if topic is not None and topic not in list(TOPICS):
            raise InvalidInputError(f"topic must be one of {', '.join(TOPICS)}, not {topic!r}.")
        return facts.profile(
            self._engine(),
            self._address(scope),
            arguments.fact_kind.optional("kind", kind),
            arguments.origin.optional("origin", origin),
            topic,
            _page(limit, offset),
            newest_first=arguments.flag("newest_first", newest_first),
        )

    def history(self, id: NameLike, *, scope: NameLike | None = None) -> list[Record]:
        """Every version of a memory, oldest first. Empty if there is none."""
        return browsing.history(self._snapshot(scope), arguments.name("id", id))

    def scopes(self) -> list[str]:
        """The scopes of this namespace that hold a memory, sorted."""
        return [scope for scope in self.stats() if scope is not None]

    def stats(self, *, scope: NameLike | AllScopes | None = ALL_SCOPES) -> dict[str | None, dict[str, int]]:
        """The number of memories by scope, then by tier. The unscoped are under None."""
        return browsing.stats(self._engine(), _scopes(scope))

    def update(
        self,
        id: NameLike,
        *,
        scope: NameLike | None = None,
        text: str | None = None,
        tier: TierLike | None = None,
        importance: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        at: TimeLike | None = None,
        pinned: bool | None = None,
        speaker: NameLike | None = _LEFT_OUT,
        session: NameLike | None = _LEFT_OUT,
        ttl: timedelta | None = _LEFT_OUT,
        withheld: bool | None = None,
    ) -> Record:
        """Change the fields given, and keep the others. None removes a `speaker`, `session` or `ttl`.

        `withheld=False` restores all that a request to forget took, or a fact that had ended. Given a
        noticed fact's id, it stores the correction or the pin as a semantic memory.
        """
        fields = dict(text=text, tier=tier, importance=importance, metadata=metadata, at=at, pinned=pinned)
        removable = dict(speaker=speaker, session=session, ttl=ttl)
        given = notes.without_none(fields)
        given |= {name: value for name, value in removable.items() if value is not _LEFT_OUT}
        withheld = arguments.flag.optional("withheld", withheld)
        return facts.update(self._engine(), self._address(scope), arguments.name("id", id), given, withheld)

    def promote(self, id: NameLike, *, scope: NameLike | None = None) -> Record:
        """Move a memory from working to short-term, or from there to semantic. A lasting one stays put."""
        return facts.promote(self._engine(), self._address(scope), arguments.name("id", id))

    def consolidate(self, *, scope: NameLike | AllScopes | None = None) -> Consolidation:
        """Apply the tier rules now: to one scope, or to every scope of this namespace."""
        return upkeep.consolidate(self._engine(), _scopes(scope) or ALL_SCOPES)

    def forget(self, id: NamesLike, *, scope: NameLike | None = None, spare: NamesLike = ()) -> int:
        """Delete memories or facts, with their history, replies and echoes. Counts the ids it found."""
        chosen = deleting.named(self._engine(), arguments.names("id", id))
        return self._forget(scope, chosen, spare, dry_run=False).found

    def preview_forget(
        self, id: NamesLike, *, scope: NameLike | None = None, spare: NamesLike = ()
    ) -> list[Record]:
        """The memories that `forget` would delete, cut or withhold."""
        chosen = deleting.named(self._engine(), arguments.names("id", id))
        loss = self._forget(scope, chosen, spare, dry_run=True)
        return deleting.records(self._engine(), self._address(scope), loss)

    def forget_about(
        self,
        topic: str,
        *,
        scope: NameLike | None = None,
        dry_run: bool = False,
        origin: Origin | None = None,
        spare: NamesLike = (),
    ) -> list[Record]:
        """Delete and return what is about a topic, but for the ids in `spare`. `dry_run` only lists it."""
        filter = Filter(origin=arguments.origin.optional("origin", origin))
        chosen = deleting.about(self._engine(), arguments.text("topic", topic), filter.matches)
        loss = self._forget(scope, chosen, spare, dry_run=arguments.flag("dry_run", dry_run))
        return deleting.records(self._engine(), self._address(scope), loss)

    @spelt_out
    def clear(
        self,
        tier: TiersLike | None = None,
        *,
        scope: NameLike | AllScopes | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """Delete every memory that matches, with its history. Returns how many there were."""
        return writing.clear(self._engine(), _scopes(scope), Filter.of(tier, conditions))

    def erase(
        self, *, scope: NameLike = _LEFT_OUT, items: Iterable[Sequence[str]] = (), progress: bool = False
    ) -> Erasure:
        """Erase a user, bytes included. `items` are the prefixes of LangGraph namespaces that go too."""
        return erasing.erase(self._engine(), _owner(scope), items, progress=progress)

    def compact(self, *, progress: bool = False) -> None:
        """Rewrite a folder, so that no byte of what was deleted is left in its files."""
        upkeep.compact(self._engine(), progress=progress)

    def reembed(self, embedder: "EmbedderLike | None", *, progress: bool = False) -> int:
        """Move the whole store to another embedder, and count the versions. If interrupted, call it again."""
        return upkeep.reembed(self._engine(), as_embedder(embedder), progress=progress)

    def export_jsonl(self, file: transfer.File, *, scope: NameLike | AllScopes | None = None) -> int:
        """Write memories, with their history, to a path or an open text file. Returns how many."""
        return transfer.export(self._engine(), file, _scopes(scope))

    def import_jsonl(self, file: transfer.File, *, progress: bool = False) -> int:
        """Read an export into this namespace. Returns how many memories were new or gained a version."""
        return transfer.import_(self._engine(), file, progress=progress)

    def import_file(
        self,
        file: importing.File,
        *,
        scope: NameLike | None = None,
        tier: TierLike | None = None,
        session: NameLike | None = None,
        date_order: importing.DateOrder | None = None,
        encoding: str | None = None,
        people: importing.People | None = None,
        progress: bool = False,
    ) -> int:
        """Read another tool's chats or memories, or a CSV. The whole file is checked before any is stored."""
        reading = importing.Reading(scope, tier, session, date_order, encoding, people)
        return importing.import_file(self._engine(), file, reading, progress=progress)

    def count_tokens(self, text: str) -> int:
        """Count as the budgets do."""
        return self._options.count_tokens(text)

    def close(self) -> None:
        """Finish learning, consolidate and release the store. Safe to call twice."""
        scheduler.cancel(self._chore)
        if self._held.process == os.getpid():
            upkeep.close(self._held)

    @overload
    async def aremember(self, what: Item, **fields: Unpack[notes.Fields]) -> Record: ...  # type: ignore[overload-overlap]
    @overload
    async def aremember(self, what: Iterable[Item], **fields: Unpack[notes.Fields]) -> list[Record]: ...
    async def aremember(self, what: Any, **fields: Unpack[notes.Fields]) -> Record | list[Record]:
        return await asyncio.to_thread(self.remember, what, **fields)

    async def arecords(self, **filters: Any) -> list[Record]:
        """`records`, as a list."""
        return await asyncio.to_thread(lambda: list(self.records(**filters)))

    arecall = in_thread(recall)
    acontext = in_thread(context)
    aexplain = in_thread(explain)
    aremember_episode = in_thread(remember_episode)
    arecall_episodes = in_thread(recall_episodes)
    aget = in_thread(get)
    aprofile = in_thread(profile)
    ahistory = in_thread(history)
    ascopes = in_thread(scopes)
    astats = in_thread(stats)
    aupdate = in_thread(update)
    apromote = in_thread(promote)
    aconsolidate = in_thread(consolidate)
    aforget = in_thread(forget)
    apreview_forget = in_thread(preview_forget)
    aforget_about = in_thread(forget_about)
    aclear = in_thread(clear)
    aerase = in_thread(erase)
    acompact = in_thread(compact)
    areembed = in_thread(reembed)
    aexport_jsonl = in_thread(export_jsonl)
    aimport_jsonl = in_thread(import_jsonl)
    aimport_file = in_thread(import_file)
    aclose = in_thread(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy what they are given, and a copy must still lead to the same memories."""
        return self

    def __repr__(self) -> str:
        namespace = "" if self._options.namespace is None else f", namespace={self._options.namespace!r}"
        return f"<TieredMemory in {self._held.store.backend.connection.name}{namespace}>"

    def _repr_html_(self) -> str | None:
        return None if self._held.closed else html.render(tables.stats(self.stats(), repr(self)[1:-1]))

    def _open(self) -> None:
        engine = Engine(self._options)
        interval = self._options.settings.consolidation_interval
        seconds = interval.total_seconds() if interval else math.inf
        run, finish = partial(upkeep.consolidate_if_open, engine), partial(upkeep.close, engine)
        self._chore = Chore(run, finish, seconds)
        scheduler.add(self._chore)
        weakref.finalize(self, scheduler.retire, self._chore).atexit = False  # a notebook cell, run again
        self._held = engine
        upkeep.check_inherited_vectors(engine)

    def _engine(self) -> Engine:
        if self._held.closed:
            raise StorageError("This TieredMemory is closed. Make a new one.")
        if self._held.process != os.getpid():
            if not self._options.location.can_be_reopened:
                raise StorageError(
                    "A store in RAM or on your own client cannot be used after fork. Use a server."
                )
            with open_stores.lock:
                if self._held.process != os.getpid():
                    self._open()
        return self._held

    def _address(self, scope: NameLike | None) -> Address:
        return Address(self._options.namespace, arguments.name.optional("scope", scope))

    def _snapshot(self, scope: NameLike | None) -> Snapshot:
        return self._engine().snapshot(self._address(scope))

    def _forget(
        self, scope: NameLike | None, chosen: deleting.Choice, spare: NamesLike, *, dry_run: bool
    ) -> Loss:
        spared = arguments.names("spare", spare)
        return deleting.forget(self._engine(), self._address(scope), chosen, spared, dry_run=dry_run)

    def _recall(self, text: str, filter: Filter, asked: Asked) -> list[Hit]:
        query, k = self._query(text, filter, asked)
        return recalling.recall(self._engine(), query, self._options.settings.k if k is None else k)

    def _query(self, text: str, filter: Filter, asked: Asked) -> tuple[recalling.Query, int | None]:
        """With the most hits that are wanted, if the caller has said."""
        query = recalling.Query(
            self._address(asked.get("scope")),
            arguments.any_text("query", text),
            filter,
            arguments.cosine.optional("threshold", asked.get("threshold")),
            micros("as_of", asked.get("as_of")),
            shared=arguments.scopes.optional("shared", asked.get("shared")) or (),
            timezone=arguments.zone.optional("timezone", asked.get("timezone")),
        )
        return query, arguments.count.optional("k", asked.get("k"))


def _owner(scope: NameLike | None) -> str | None:
    if scope is None:  # as after a failed lookup, which would pool every such user
        raise InvalidInputError("scope is None. Name the user, or leave scope= out if there is only one.")
    return None if scope is _LEFT_OUT else arguments.name("scope", scope)


def _scopes(scope: NameLike | AllScopes | None) -> Whose:
    return scope if scope is ALL_SCOPES else arguments.name.optional("scope", scope)


def _page(limit: int | None, offset: int) -> slice:
    start, count = arguments.count("offset", offset), arguments.count.optional("limit", limit)
    return slice(start, None if count is None else start + count)
