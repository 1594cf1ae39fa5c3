"""Memory for `create_agent`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict, Unpack
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from langchain_tiered_memory import messages
from langchain_tiered_memory.internals import AmendedRequest, with_cache_point
from langchain_tiered_memory.messages import FORMAT
from langchain_tiered_memory.retriever import tracer
from langchain_tiered_memory.scoping import Caller, EndsSessions, Options, ScopeLike, Scoping, agent_turn
from tiered_memory import TieredMemory
from tiered_memory.arguments import NameLike, ZoneLike
from tiered_memory.conversation.open_turn import OpenTurn, OpenTurns
from tiered_memory.conversation.text import mended
from tiered_memory.conversation.turns import Said, asked_in

ToolResult = ToolMessage | Command[Any]


class Turn(TypedDict):
    """Checkpointed, because a resumed run has lost the context and config that named its user."""

    key: str
    scope: str | None
    session: str
    question_id: str | None
    question: str
    shared: NotRequired[list[str]]
    timezone: NotRequired[str | None]


class MemoryState(AgentState[Any]):
    tiered_memory_turn: NotRequired[Annotated[Turn | None, PrivateStateAttr]]


@dataclass(eq=False)
class _Progress(BaseCallbackHandler):
    """What an open turn has seen. In RAM, because a recall must not reach the checkpoint."""

    turn: OpenTurn | None = None
    # The model's last call failed, or asked for tools. A reply that the run then ends with is some
    # middleware's notice, and no answer.
    awaits_answer: bool = False
    is_blocked: bool = False  # begun here, and no model has seen it: a filter may have turned it away
    tools: dict[str | None, str] = field(default_factory=dict)  # by call id
    seen: dict[str | None, BaseMessage] = field(default_factory=dict)  # by id; a summary may remove them

    run_inline = ignore_chat_model = ignore_chain = True

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        replies = (
            each.message
            for choices in response.generations
            for each in choices
            if isinstance(each, ChatGeneration)
        )
        self.awaits_answer = any(said.role == "call" for said in messages.read(replies))

    def on_llm_error(self, *_: Any, **__: Any) -> None:
        self.awaits_answer = True


# Retry middleware may turn the model's failure into a reply, so we listen to the model itself.
_listener: ContextVar[_Progress | None] = ContextVar("tiered_memory_listener", default=None)
register_configure_hook(_listener, inheritable=True)


class TieredMemoryMiddleware(EndsSessions, AgentMiddleware[MemoryState, Any, Any]):
    """Recalls once a turn, adds the block to each model call, and records the turn when it has settled.

    One instance serves all users. The scope is fixed, or a function of the runtime, or in `configurable`
    under "scope" or `scope_key`, or else the thread's. The recent turns are the checkpointer's to supply.
    """

    state_schema = MemoryState

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: ScopeLike | None = None,
        session: NameLike | None = None,
        scope_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._scoping = Scoping(store, scope, session, options, scope_key)
        self._open = OpenTurns[_Progress]()

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any]:
        caller = self._scoping.caller(get_config(), runtime)
        conversation, thread = self._scoping.conversation(caller), messages.read(state["messages"])
        question = thread[asked[-1]] if (asked := asked_in(thread)) else Said("user", "", id=uuid4().hex)
        turn = Turn(
            key=uuid4().hex,
            scope=conversation.scope,
            session=conversation.session,
            question_id=question.id,
            question=mended(question.text),
            shared=caller.shared,
            timezone=_zone_name(caller.timezone),
        )
        self._open.add(turn["key"], _Progress(is_blocked=True))
        return {"tiered_memory_turn": turn}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        request = self._with_recall(request)
        with self._listening(request):
            return handler(request)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        with self._calling(request):
            return handler(request)

    def after_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not (turn := _turn(state)):
            return None
        progress, answer = self._progress(turn), _answer(state)
        gave_up = (
            progress.awaits_answer and answer is not None and isinstance(state["messages"][-1], AIMessage)
        )
        # Within another agent's tool, the message is that model's and not the user's.
        if answer is not None and not (progress.is_blocked or gave_up or agent_turn.get()):
            open_turn = self._catch_up(turn, state["messages"])
            open_turn.record(answer, messages.observations(progress.seen.values(), progress.tools))
        self._open.drop(turn["key"])
        return {"tiered_memory_turn": None}

    async def abefore_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        request = await asyncio.to_thread(self._with_recall, request)
        with self._listening(request):
            return await handler(request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        with self._calling(request):
            return await handler(request)

    async def aafter_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await asyncio.to_thread(self.after_agent, state, runtime)

    def _with_recall(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        if not (turn := _turn(request.state)):
            return request
        open_turn = self._catch_up(turn, request.state["messages"])
        asked = {said.id for said in open_turn.asked}
        open_turn.recall([said for said in messages.read(request.messages) if said.id not in asked], tracer())
        open_turn.note_call(messages.read(_all_messages(request)))
        return AmendedRequest.of(request, partial(_arranged, open_turn))

    def _catch_up(self, turn: Turn, thread: Sequence[BaseMessage]) -> OpenTurn:
        """With the user's messages as they now stand: other middleware may have redacted them."""
        progress, said = self._progress(turn), messages.read(thread)
        stop = next((at + 1 for at, each in enumerate(said) if each.id == turn["question_id"]), 0)
        span = asked_in(said[:stop])
        progress.seen |= {message.id: message for message in thread[stop:]}
        if progress.turn is None:
            before = [each for each in said[: span.start] if each.role != "system"]
            asked = said[span.start : span.stop] or [Said("user", turn["question"], id=turn["question_id"])]
            conversation = self._scoping.conversation(_caller(turn))
            progress.turn = OpenTurn(conversation, asked, None if agent_turn.get() else before or None)
        now = {each.id: each for each in said[span.start : span.stop]}
        progress.turn.asked = [now.get(each.id, each) for each in progress.turn.asked]
        return progress.turn

    @contextmanager
    def _listening(self, request: ModelRequest[Any]) -> Iterator[None]:
        progress = self._progress(turn) if (turn := _turn(request.state)) else None
        if progress:
            progress.is_blocked = progress.awaits_answer = False
        token = _listener.set(progress)
        try:
            yield
        finally:
            _listener.reset(token)

    @contextmanager
    def _calling(self, request: ToolCallRequest) -> Iterator[None]:
        """The result is read from the thread afterwards, whether it came as a message or in a `Command`."""
        if turn := _turn(request.state):
            progress = self._progress(turn)
            progress.tools[request.tool_call["id"]], progress.awaits_answer = request.tool_call["name"], True
        token = agent_turn.set(_caller(turn) if turn else None)
        try:
            yield
        finally:
            agent_turn.reset(token)

    def _progress(self, turn: Turn) -> _Progress:
        return self._open.get(turn["key"]) or self._open.add(turn["key"], _Progress())


def _arranged(turn: OpenTurn, request: ModelRequest[Any]) -> dict[str, Any]:
    """The request's fields, with the block in place."""
    sent = turn.arranged(_all_messages(request), FORMAT)
    sent = with_cache_point(sent, asked_in(messages.read(sent)).start, request.model_settings, request.tools)
    has_own_system = request.system_message is not None or len(sent) > len(request.messages)
    if has_own_system and sent[0].type == "system":
        return {"system_message": sent[0], "messages": sent[1:]}
    return {"messages": sent}


def _all_messages(request: ModelRequest[Any]) -> list[BaseMessage]:
    return [*filter(None, [request.system_message]), *request.messages]


def _zone_name(zone: ZoneLike | None) -> str | None:
    """A checkpoint cannot hold every kind of tzinfo. One that has no name is kept as its offset."""
    if zone is None or isinstance(zone, str):
        return zone
    return getattr(zone, "key", None) or datetime.now(zone).strftime("%z")


def _caller(turn: Turn) -> Caller:
    return Caller(turn["scope"], turn["session"], turn.get("shared", []), turn.get("timezone"))


def _turn(state: Any) -> Turn | None:
    """None if other middleware cut the run short before it reached us."""
    turn: Turn | None = state.get("tiered_memory_turn")
    return turn


def _answer(state: MemoryState) -> str | None:
    """None if the run stopped without one."""
    last = state["messages"][-1] if state["messages"] else None
    if isinstance(last, ToolMessage) and last.status != "error":  # structured output, or `return_direct`
        structured = state.get("structured_response")
        return messages.answer_text(last if structured is None else structured)
    return messages.answer_text(last) if isinstance(last, AIMessage) else None
