"""Memory for `create_agent`."""

import asyncio
import re
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Final, NotRequired, TypedDict, Unpack
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from langchain_tiered_memory import messages
from langchain_tiered_memory.scoping import EndsSessions, ScopeLike, Scoping, agent_turn
from tiered_memory import Context, Conversation, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.text import holds_block, text_of

_MOST_OPEN_TURNS: Final = 1_000  # a turn that fails or is abandoned never says so
# What LangChain's retry and limit middleware put in place of an answer.
_GAVE_UP: Final = re.compile(
    r"Model call (failed after|limits exceeded)|(Tool|'.+' tool) call limit reached: "
)

ToolResult = ToolMessage | Command[Any]


class Turn(TypedDict):
    """Checkpointed, because a resumed run has lost the context and config that named its user."""

    key: str
    scope: str | None
    session: str
    question_id: str | None
    question: str


class MemoryState(AgentState[Any]):
    tiered_memory_turn: NotRequired[Annotated[Turn | None, PrivateStateAttr]]


@dataclass
class _Progress:
    """What an open turn has seen. In RAM, because a recall must not reach the checkpoint."""

    recalled: Context | None = None
    blocked: bool = False  # begun here, and no model has seen it: a filter may have turned it away
    tools: dict[str | None, str] = field(default_factory=dict)  # by call id
    seen: dict[str | None, BaseMessage] = field(default_factory=dict)  # by id; a summary may remove them

    def catch_up(self, turn: Turn, thread: Sequence[BaseMessage]) -> str:
        """Returns the user's message as it now stands: other middleware may have redacted it."""
        start = next((at for at, message in enumerate(thread) if message.id == turn["question_id"]), 0)
        self.seen |= {message.id: message for message in thread[start:]}
        question = self.seen.get(turn["question_id"])
        return text_of(question.content) if question else turn["question"]


class TieredMemoryMiddleware(EndsSessions, AgentMiddleware[MemoryState, Any, Any]):
    """Recalls once a turn into the system message, and records the turn when it has settled.

    One instance serves all users. The scope is fixed, or a function of the runtime, or
    `configurable["scope"]`, or else the thread's. The recent turns are the checkpointer's to supply.
    """

    state_schema = MemoryState

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: ScopeLike | None = None,
        session: NameLike | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        self._scoping = Scoping(store, scope, session, options)
        self._open: dict[str, _Progress] = {}
        self._lock = threading.Lock()

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any]:
        conversation = self._scoping.conversation(get_config(), runtime)
        if (at := messages.question_at(state["messages"])) is None:
            question_id, question = uuid4().hex, ""
        else:
            question_id, question = state["messages"][at].id or "", text_of(state["messages"][at].content)
        turn = Turn(
            key=uuid4().hex,
            scope=conversation.scope,
            session=conversation.session,
            question_id=question_id,
            question=question,
        )
        self._progress(turn).blocked = True
        return {"tiered_memory_turn": turn}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(self._with_recall(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]
    ) -> ToolResult:
        with self._calling(request):
            return handler(request)

    def after_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not (turn := _turn(state)):
            return None
        progress, conversation = self._progress(turn), self._conversation(turn)
        question, answer = progress.catch_up(turn, state["messages"]), _answer(state)
        # Within another agent's tool, the message is that model's and not the user's.
        if answer is not None and not progress.blocked and not agent_turn.get():
            for result in progress.seen.values():
                if isinstance(result, ToolMessage):
                    messages.observe(conversation, progress.tools.get(result.tool_call_id), result)
            conversation.record(question, answer, id=messages.turn_id(turn["question_id"], question))
        with self._lock:
            self._open.pop(turn["key"], None)
        return {"tiered_memory_turn": None}

    async def abefore_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await handler(await asyncio.to_thread(self._with_recall, request))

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
        progress = self._progress(turn)
        progress.blocked = False
        question = progress.catch_up(turn, request.state["messages"])
        shown = messages.texts([message for message in request.messages if message.id != turn["question_id"]])
        progress.recalled = self._conversation(turn).context(question, shown=shown, reuse=progress.recalled)
        return _RequestWithMemory.of(request, progress.recalled.text) if progress.recalled.text else request

    @contextmanager
    def _calling(self, request: ToolCallRequest) -> Iterator[None]:
        """The result is read from the thread afterwards, whether it came as a message or in a `Command`."""
        if turn := _turn(request.state):
            self._progress(turn).tools[request.tool_call["id"]] = request.tool_call["name"]
        token = agent_turn.set(self._conversation(turn) if turn else None)
        try:
            yield
        finally:
            agent_turn.reset(token)

    def _conversation(self, turn: Turn) -> Conversation:
        return self._scoping.binding.conversation(turn["scope"], turn["session"])

    def _progress(self, turn: Turn) -> _Progress:
        with self._lock:
            progress = self._open.setdefault(turn["key"], _Progress())
            if len(self._open) > _MOST_OPEN_TURNS:
                del self._open[next(iter(self._open))]
            return progress


class _RequestWithMemory(ModelRequest[Any]):
    """Keeps the block when later middleware, such as a `@dynamic_prompt`, replaces the system message."""

    block: str

    @classmethod
    def of(cls, request: ModelRequest[Any], block: str) -> "_RequestWithMemory":
        values = {each.name: getattr(request, each.name) for each in fields(request)}
        if not holds_block(request.system_prompt or ""):
            values["system_message"] = messages.with_block(request.system_message, block)
        with_memory = cls(**values)
        object.__setattr__(with_memory, "block", block)
        return with_memory

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        return self.of(super().override(**overrides), self.block)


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
    if isinstance(last, AIMessage) and not _GAVE_UP.match(last.text):
        return messages.answer_text(last)
    return None
