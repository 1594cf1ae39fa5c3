"""One chat, as engines and agents put its messages one by one."""

from collections.abc import Sequence
from typing import Final

from llama_index.core.llms import ChatMessage

from llama_index_tiered_memory import turns
from llama_index_tiered_memory.turns import Observation, Turn
from tiered_memory import Context, Conversation
from tiered_memory.conversation.text import holds_block
from tiered_memory.models.tokens import TokenCounter
from tiered_memory.recall.prompt import escape_placeholders

_MOST_STEPS_KEPT: Final = 50  # turns


class Chat:
    """Holds the open turn until its answer comes. Finished turns are read back from the store."""

    def __init__(self, conversation: Conversation, history_budget: int, count: TokenCounter) -> None:
        self.conversation, self._history_budget, self._count = conversation, history_budget, count
        self._start()

    def _start(self) -> None:
        self._open: Turn | None = None
        self._announced: str | None = None  # the message of an engine that asked before putting it
        self._recalled: tuple[str, Context] | None = None
        self._instructions: list[ChatMessage] = []
        self._given: list[Turn] | None = None
        self._steps: dict[tuple[str, str], list[ChatMessage]] = {}  # tool calls are not stored

    def put(self, messages: Sequence[ChatMessage], observations: list[Observation] | None = None) -> None:
        self._instructions += _instructions(messages)
        grouped = turns.split(_copies(messages), self._open)
        self._open = grouped.pop() if grouped and grouped[-1].answer is None else None
        if self._open and self._open.said[0] != self._announced:
            self._announced = None
        if self._open and not self._open.steps:
            self._recalled = None
        for turn in grouped:
            self._announced = None
            if turn.succeeded:
                turn.record(self.conversation, observations)
                self._keep(turn)

    def set(self, messages: Sequence[ChatMessage]) -> None:
        """The caller keeps the history from here on. It is shown, and not recorded: it may be our own."""
        self._start()
        self._instructions, grouped = _instructions(messages), turns.split(_copies(messages))
        self._open = grouped.pop() if grouped and grouped[-1].answer is None else None
        self._given = [turn if turn.answer else Turn(turn.question) for turn in grouped]

    def prompt(self, message: str | None) -> tuple[str, list[ChatMessage]]:
        """The block and the messages, for the open turn or for a `message` that has not been put yet."""
        # Agents put the message and then ask. Engines that ask first add it to the prompt themselves.
        turn = self._open
        if message is not None and (turn is None or turn.said[0] != message or self._announced == message):
            turn, self._announced, self._recalled = None, message, None
        history = self._history(turn)
        if message is None:
            self._announced = None
            asked = [turn] if turn else turns.split(history)
            message = asked[-1].said[0] if asked else ""
        reuse = self._recalled[1] if self._recalled and self._recalled[0] == message else None
        context = self.conversation.context(message, shown=map(turns.text, history), reuse=reuse)
        self._recalled = (message, context) if turn else None
        if self._announced is not None:  # those engines format the history as a template
            history = _escaped(history)
        return context.text, _copies([*self._instructions, *history, *(turn.messages() if turn else ())])

    def messages(self) -> list[ChatMessage]:
        turn = self._open
        return _copies([*self._instructions, *self._history(turn), *(turn.messages() if turn else ())])

    def end(self) -> None:
        self.conversation.end()
        self._start()

    def _keep(self, turn: Turn) -> None:
        if self._given is not None:
            self._given.append(turn)
        self._steps.pop(turn.said, None)
        if turn.steps:
            self._steps = dict([*self._steps.items(), (turn.said, turn.steps)][-_MOST_STEPS_KEPT:])

    def _history(self, open_turn: Turn | None) -> list[ChatMessage]:
        finished = self._given
        if finished is None:
            said = [ChatMessage(role=m["role"], content=m["content"]) for m in self.conversation.history()]
            finished, steps = turns.split(said), dict(self._steps)
            for turn in reversed(finished):
                turn.steps = steps.pop(turn.said, [])
        busy = turns.cost(open_turn.steps, self._count) if open_turn else 0
        return turns.fit(finished, self._history_budget - busy, self._count)


def _instructions(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    return [
        message for message in messages if turns.is_system(message) and not holds_block(turns.text(message))
    ]


def _copies(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Agents edit the text of the messages that they hold, to add their state."""
    return [m.model_copy(update={"blocks": [block.model_copy() for block in m.blocks]}) for m in messages]


def _escaped(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    copies = _copies(messages)
    for block in (block for message in copies for block in message.blocks):
        if block.block_type == "text":
            block.text = escape_placeholders(block.text)
    return copies
