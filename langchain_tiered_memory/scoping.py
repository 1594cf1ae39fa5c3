"""Whose call this is, from what LangChain passes along."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Final, NamedTuple, TypeAlias

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from tiered_memory import Conversation, InvalidInputError, TieredMemory, arguments
from tiered_memory.arguments import NameLike, ZoneLike
from tiered_memory.conversation import ConversationOptions, adapter_scope
from tiered_memory.conversation.binding import Binding
from tiered_memory.threads import in_thread

USER_ID: Final = "user_id"

ScopeLike: TypeAlias = NameLike | Callable[[Any], NameLike | None]
Shared: TypeAlias = NameLike | Iterable[NameLike]


class Options(ConversationOptions, total=False):
    """A conversation's options, in which `shared` may also be a function of the runtime."""

    shared: Shared | Callable[[Any], Shared | None]  # type: ignore[misc]


class Caller(NamedTuple):
    """Whose call it is, and what the call adds to the adapter's own options."""

    scope: NameLike | None
    session: NameLike | None
    shared: list[str]
    timezone: ZoneLike | None


# Set while an agent runs a tool, so that memory tools and retrievers follow the middleware's user.
agent_turn: ContextVar[Caller | None] = ContextVar("agent_turn", default=None)
# Meanwhile a retriever calls this, so that what it recalled is not stored again as the tool's result.
on_recall: ContextVar[Callable[[], object]] = ContextVar("on_recall", default=lambda: None)


class Scoping:
    """A binding whose scope, session, shared scopes and time zone may come with each call."""

    def __init__(
        self,
        store: TieredMemory,
        scope: ScopeLike | None,
        session: NameLike | None,
        options: Mapping[str, Any],
        scope_key: str | None = None,
    ) -> None:
        fixed: Any = dict(options)
        self._scope_of = scope if callable(scope) else None
        self._shared_of = fixed.pop("shared") if callable(fixed.get("shared")) else None
        self._scope_key = arguments.name.optional("scope_key", scope_key)
        self.binding = Binding(store, None if callable(scope) else scope, session, fixed)

    def caller(self, config: RunnableConfig | None, runtime: object = None) -> Caller:
        given = ensure_config(config).get("configurable", {})
        scope, session, timezone = self._scope(given), self._session(given), given.get("timezone")
        if self._scope_of and (chosen := self._scope_of(runtime or _required_runtime("scope"))) is not None:
            scope = adapter_scope(chosen, scope)
        shared = _names(given.get("shared"))
        if self._shared_of:
            shared += _names(self._shared_of(runtime or _required_runtime("shared")))
        if turn := agent_turn.get():
            if scope is None and self.binding.scope is None:
                scope = turn.scope
            if adapter_scope(self.binding.scope, scope) == turn.scope:
                shared += turn.shared
            session = turn.session if session is None else session
            timezone = turn.timezone if timezone is None else timezone
        if scope is None and self.binding.scope is None:
            scope = self._user(given, runtime or _runtime())
        return Caller(scope, session, shared, timezone)

    def conversation(self, caller: Caller) -> Conversation:
        scope, session, shared, timezone = caller
        return self.binding.conversation(scope, session, shared=shared, timezone=timezone)

    def end(self, config: RunnableConfig | None, scope: NameLike | None, session: NameLike | None) -> None:
        given = ensure_config(config).get("configurable", {})
        scope = self._scope(given) if scope is None else scope
        if scope is None and self._scope_of:
            raise InvalidInputError("The scope is a function of a run, so pass scope= to end_session.")
        if scope is None and self.binding.scope is None:
            scope = self._user(given, _runtime())
        self.binding.conversation(scope, self._session(given) if session is None else session).end()

    def _scope(self, given: dict[str, Any]) -> NameLike | None:
        named = given.get(self._scope_key) if self._scope_key else None
        return given.get("scope") if named is None else adapter_scope(named, given.get("scope"))

    def _session(self, given: dict[str, Any]) -> NameLike | None:
        """A thread id is LangGraph's and reaches everything in a graph, so it yields to a session."""
        names = given.get("session"), given.get("session_id"), self.binding.session, given.get("thread_id")
        return next((name for name in names if name is not None), None)

    def _user(self, given: dict[str, Any], runtime: object) -> NameLike | None:
        """Where no scope is named. The thread's would be shared by all users who call theirs "1"."""
        if self._scope_key:
            raise InvalidInputError(
                f"scope_key is {self._scope_key!r}, but this call's configurable lacks it."
            )
        context = getattr(runtime, "context", None)
        own = context.get(USER_ID) if isinstance(context, Mapping) else getattr(context, USER_ID, None)
        users = {arguments.name(USER_ID, user) for user in (given.get(USER_ID), own) if user is not None}
        if len(users) > 1:
            raise InvalidInputError("This call's config and context differ in user_id. Name its scope.")
        return next(iter(users), None)


class EndsSessions:
    """Gives an adapter `end_session`."""

    _scoping: Scoping

    def end_session(
        self,
        config: RunnableConfig | None = None,
        *,
        scope: NameLike | None = None,
        session: NameLike | None = None,
    ) -> None:
        """Start the history afresh, keep the important scratch and drop the rest. Turns stay in memory.

        Unless the adapter's own scope and session are meant, name them, or pass the calls' config.
        """
        self._scoping.end(config, scope, session)

    aend_session = in_thread(end_session)


def _names(shared: object) -> list[str]:
    return arguments.names.optional("shared", shared) or []


def _runtime() -> object:
    try:
        return get_runtime()
    except (RuntimeError, KeyError):
        return None


def _required_runtime(argument: str) -> object:
    if (runtime := _runtime()) is None:
        raise InvalidInputError(
            f"{argument}= can be a function only inside an agent or a graph, which has a runtime."
        )
    return runtime
