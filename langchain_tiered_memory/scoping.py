"""Whose call this is, from what LangChain passes along."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from tiered_memory import Conversation, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions, adapter_scope
from tiered_memory.conversation.binding import Binding
from tiered_memory.threads import in_thread

ScopeLike: TypeAlias = NameLike | Callable[[Any], NameLike | None]

# Set while an agent runs a tool, so that memory tools and retrievers follow the middleware's user.
agent_turn: ContextVar[Conversation | None] = ContextVar("agent_turn", default=None)


class Scoping:
    """A binding whose scope and session may come with each call."""

    def __init__(
        self,
        store: TieredMemory,
        scope: ScopeLike | None,
        session: NameLike | None,
        options: ConversationOptions,
    ) -> None:
        self._scope_of = scope if callable(scope) else None
        self.binding = Binding(store, None if callable(scope) else scope, session, options)

    def conversation(self, config: RunnableConfig | None, runtime: object = None) -> Conversation:
        given = ensure_config(config).get("configurable", {})
        scope, session = given.get("scope"), self._session(given)
        if self._scope_of and (chosen := self._scope_of(runtime or _runtime())) is not None:
            scope = adapter_scope(chosen, scope)
        if turn := agent_turn.get():
            scope = turn.scope if scope is None and self.binding.scope is None else scope
            session = turn.session if session is None else session
        return self.binding.conversation(scope, session)

    def end(self, config: RunnableConfig | None, scope: NameLike | None, session: NameLike | None) -> None:
        given = ensure_config(config).get("configurable", {})
        scope = given.get("scope") if scope is None else scope
        if scope is None and self._scope_of:
            raise InvalidInputError("The scope is a function of a run, so pass scope= to end_session.")
        self.binding.conversation(scope, self._session(given) if session is None else session).end()

    def _session(self, given: dict[str, Any]) -> NameLike | None:
        """A thread id is LangGraph's and reaches everything in a graph, so it yields to a session."""
        names = given.get("session"), given.get("session_id"), self.binding.session, given.get("thread_id")
        return next((name for name in names if name is not None), None)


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


def _runtime() -> object:
    try:
        runtime = get_runtime()
    except (RuntimeError, KeyError):
        runtime = None
    if runtime is None:
        raise InvalidInputError(
            "A scope can be a function only inside an agent or a graph, which has a runtime."
        )
    return runtime
