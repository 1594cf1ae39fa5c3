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
from langchain_tiered_memory.caching import with_cache_marks
from langchain_tiered_memory.internals import AmendedRequest
from langchain_tiered_memory.messages import FORMAT
from langchain_tiered_memory.retriever import tracer
from langchain_tiered_memory.scoping import (
    Caller,
    EndsSessions,
    Options,
    ScopeLike,
    Scoping,
    agent_turn,
    on_recall,
)
from tiered_memory import TieredMemory
from tiered_memory.arguments import NameLike, ZoneLike
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.text import mended
from tiered_memory.conversation.turns import Said, asked_in
from tiered_memory.threads import Latest

ToolResult = ToolMessage | Command[Any]

_MOST_RECEIPTS = 1_000


class Begun(TypedDict):
    """The latest turn. It is checkpointed, because a resumed run has lost what named its user."""

    key: str
    scope: str | None
    session: str
    question_id: str | None
    question: str
    shared: NotRequired[list[str]]
    timezone: NotRequired[str | None]
    is_over: NotRequired[bool]


class MemoryState(AgentState[Any]):
    tiered_memory_turn: NotRequired[Annotated[Begun | None, PrivateStateAttr]]
    tiered_memory_receipts: NotRequired[Annotated[list[list[Any]], PrivateStateAttr]]


@dataclass(eq=False)
class _Progress(BaseCallbackHandler):
    """What an open turn has seen. In RAM, because a recall must not reach the checkpoint."""

    turn: OpenTurn | None = None
    # The model's last call failed, or asked for tools. A reply that the run then ends with is some
    # middleware's notice, and no answer.
    awaits_answer: bool = False
    is_blocked: bool = False  # begun here, and no model has seen it: a filter may have turned it away
    recalls: set[str | None] = field(default_factory=set)  # the calls in which our retriever ran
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

    One instance serves all users. The scope is fixed, a function of the runtime, in `configurable` under
    "scope" or `scope_key`, the call's `user_id`, or else the thread's. The checkpointer supplies the history.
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
        self._open = Latest[_Progress]()

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any]:
        caller = self._scoping.caller(get_config(), runtime)
        conversation, thread = self._scoping.conversation(caller), messages.read(state["messages"])
        asked = messages.opening(thread)
        # A turn that a notice begins has that message's id, and no words of the user's.
        notice = thread[-1].id if thread and thread[-1].role == "aside" else uuid4().hex
        question = thread[asked[-1]] if asked else Said("user", "", id=notice)
        turn = Begun(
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
        if not (turn := _turn(state)) or (turn.get("is_over") and not self._open.get(turn["key"])):
            return None
        progress, answer = self._progress(turn), _answer(state)
        gave_up = (
            progress.awaits_answer and answer is not None and isinstance(state["messages"][-1], AIMessage)
        )
        update: dict[str, Any] = {"tiered_memory_turn": turn | {"is_over": True, "question": ""}}
        # Within another agent's tool, the message is that model's and not the user's.
        if answer is not None and not (progress.is_blocked or gave_up or agent_turn.get()):
            open_turn, seen = self._catch_up(turn, state), list(progress.seen.values())
            if (
                isinstance(state["messages"][-1], ToolMessage)
                and state.get("structured_response") is not None
            ):
                seen.pop()  # it holds the answer
            used = [each for each in seen if getattr(each, "tool_call_id", "") not in progress.recalls]
            open_turn.record(answer, messages.read(seen), messages.results(used))
            if open_turn.receipt:
                receipts = [*state.get("tiered_memory_receipts", ()), open_turn.receipt]
                update["tiered_memory_receipts"] = receipts[-_MOST_RECEIPTS:]
        self._open.drop(turn["key"])
        return update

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
        open_turn, thread = self._catch_up(turn, request.state), messages.read(request.state["messages"])
        earlier = thread[: _asked(turn, thread).start]
        now = {said.id: said for said in open_turn.revised(earlier)}
        # By id, since other middleware may reword the messages, or take them from the thread again.
        changes = {said.id: now.get(said.id) for said in earlier if now.get(said.id) is not said}
        asked, sent = {said.id for said in open_turn.asked}, messages.read(_revised(request, changes))
        open_turn.recall([said for said in sent if not said.id or said.id not in asked], tracer())
        open_turn.note_call(sent)
        return AmendedRequest.of(request, partial(_arranged, open_turn, changes))

    def _catch_up(self, turn: Begun, state: Any) -> OpenTurn:
        """With the user's messages as they now stand: other middleware may have redacted them."""
        progress, said = self._progress(turn), messages.read(state["messages"])
        span = _asked(turn, said)
        progress.seen |= {message.id: message for message in state["messages"][span.stop :]}
        if progress.turn is None:
            asked = [each for each in said[span.start : span.stop] if each.role == "user"]
            asked = asked or [Said("user", turn["question"], id=turn["question_id"])]
            before = messages.before(said[: span.stop]) if turn["question"] and not agent_turn.get() else None
            conversation = self._scoping.conversation(_caller(turn))
            progress.turn = OpenTurn(conversation, asked, before, state.get("tiered_memory_receipts", ()))
        now = {each.id: each for each in said[span.start : span.stop] if each.role == "user"}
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
        progress = self._progress(turn) if (turn := _turn(request.state)) else _Progress()
        progress.awaits_answer = True
        token = agent_turn.set(_caller(turn) if turn else None)
        listening = on_recall.set(partial(progress.recalls.add, request.tool_call["id"]))
        try:
            yield
        finally:
            agent_turn.reset(token)
            on_recall.reset(listening)

    def _progress(self, turn: Begun) -> _Progress:
        return self._open.get(turn["key"]) or self._open.add(turn["key"], _Progress())


def _arranged(
    turn: OpenTurn, changes: dict[str | None, Said | None], request: ModelRequest[Any]
) -> dict[str, Any]:
    """The request's fields, with the block in place."""
    given = _revised(request, changes)
    sent = turn.arranged(given, FORMAT)
    sent = with_cache_marks(sent, request.model, request.model_settings, request.tools)
    if (request.system_message is not None or len(sent) > len(given)) and sent[0].type == "system":
        return {"system_message": sent[0], "messages": sent[1:]}
    return {"messages": sent}


def _revised(request: ModelRequest[Any], changes: dict[str | None, Said | None]) -> list[BaseMessage]:
    """All its messages, without what has been forgotten."""
    given = messages.read([*filter(None, [request.system_message]), *request.messages])
    return messages.written(filter(None, (changes.get(said.id, said) for said in given)))


def _asked(turn: Begun, thread: Sequence[Said]) -> range:
    """Where what began the turn is. It may have been summarised away."""
    stop = next((at + 1 for at, said in enumerate(thread) if said.id == turn["question_id"]), 0)
    return range(stop - 1, stop) if stop and thread[stop - 1].role == "aside" else asked_in(thread[:stop])


def _zone_name(zone: ZoneLike | None) -> str | None:
    """A checkpoint cannot hold every kind of tzinfo. One that has no name is kept as its offset."""
    if zone is None or isinstance(zone, str):
        return zone
    return getattr(zone, "key", None) or datetime.now(zone).strftime("%z")


def _caller(turn: Begun) -> Caller:
    return Caller(turn["scope"], turn["session"], turn.get("shared", []), turn.get("timezone"))


def _turn(state: Any) -> Begun | None:
    """None if other middleware cut the run short before it reached us. A grader may reopen the last one."""
    turn: Begun | None = state.get("tiered_memory_turn")
    if turn and turn.get("is_over"):
        thread = messages.read(state["messages"])
        return turn if any(thread[at].id == turn["question_id"] for at in asked_in(thread)[-1:]) else None
    return turn


def _answer(state: MemoryState) -> str | None:
    """None if the run stopped without one."""
    last = state["messages"][-1] if state["messages"] else None
    if isinstance(last, ToolMessage) and last.status != "error":  # structured output, or `return_direct`
        structured = state.get("structured_response")
        return messages.answer_text(last if structured is None else structured)
    return messages.answer_text(last) if isinstance(last, AIMessage) else None
