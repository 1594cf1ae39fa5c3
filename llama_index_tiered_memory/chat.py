"""One chat, as engines and agents put its messages one by one."""

from collections.abc import Sequence
from typing import Final

from llama_index.core.llms import ChatMessage

from llama_index_tiered_memory import internals, turns
from llama_index_tiered_memory.retriever import trace
from llama_index_tiered_memory.turns import FORMAT
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.history import cost, first_kept
from tiered_memory.conversation.observations import without_recalls
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.placement import ending, without_old_blocks, without_thinking
from tiered_memory.conversation.turns import Said, Turn

_MOST_STEPS_KEPT: Final = 50  # turns


class Chat:
    """Holds the open turn until its answer comes. Finished turns are read back from the store.

    Agents and `SimpleChatEngine` put the user's message and then ask for the prompt. The other engines ask
    first, add the message to the prompt themselves, and put it afterwards.
    """

    def __init__(self, binding: Binding) -> None:
        self.conversation, self._config = binding.conversation(), binding.config
        self._count = binding.store.count_tokens
        self._start()

    def _start(self) -> None:
        self._open: Turn | None = None
        self._turn: OpenTurn | None = None  # set once a prompt has been made for the open turn
        self._announced: str | None = None  # the message of an engine that asked first, and has not put it
        self._was_announced = False
        self._sent: tuple[ChatMessage, ChatMessage] | None = None  # our question, and the agent's copy
        self._finished: list[ChatMessage] | None = None  # the prompt and answer of the turn that just ended
        self._history_sent: list[ChatMessage] = []
        self._instructions: list[ChatMessage] = []
        self._given: list[Said] | None = None
        self._steps: dict[tuple[Said, Said], list[Said]] = {}  # tool calls are not stored

    def put(self, messages: Sequence[ChatMessage], results: list[Said] | None = None) -> None:
        messages = turns.copies(without_old_blocks(messages, FORMAT))
        if self._open and self._turn and messages and internals.is_empty_stream(messages[-1]):
            messages[-1] = FORMAT.write(Said("assistant", ""))
        self._instructions += filter(turns.is_system, messages)
        said = turns.read(messages)
        if first := next((each for each in said if each.role != "system"), None):
            self._finished = None
            if first.role == "user":
                self._begin(first.text)
        finished = self._split([*(self._open.messages if self._open else ()), *said])
        if self._open and results is not None:  # a handoff: the next agent has another prompt
            bare = (without_thinking(FORMAT.write(each), FORMAT) for each in self._open.messages)
            self._open = Turn(turns.read(bare))
        for turn in finished:
            self._turn, self._announced, self._was_announced = None, None, False
            if turns.succeeded(turn):
                self._finished = [*self._history_sent, *turns.written(turn)]
                self._record(turn, results)

    def set(self, messages: Sequence[ChatMessage]) -> None:
        """The caller keeps the history from here on. It is shown, and not recorded: it may be our own."""
        self._start()
        messages = turns.copies(without_old_blocks(messages, FORMAT))
        self._instructions = list(filter(turns.is_system, messages))
        self._given = [said for turn in self._split(turns.read(messages)) for said in turn.messages]

    def prompt(self, message: str | None) -> list[ChatMessage]:
        """For an engine: the messages for the open turn, or those to go before a `message` not yet put."""
        is_put = self._open and [said.text for said in self._open.asked[-1:]] == [message]
        if message is None or (is_put and not self._was_announced):
            return self._request([])[0]
        self._begin(None)
        asked = [*(self._open.asked if self._open else ()), Said("user", message)]
        turn = self._turn = OpenTurn(self.conversation, asked, self._before())
        history = [*self._history(turn), *(turns.written(self._open) if self._open else ())]
        self._announced = message
        block = internals.escaped_within(
            turn.recall(turns.read(history), trace), self._config.budget, self._count
        )
        # These engines format the history as a template.
        return _escaped(ending([*self._instructions, *history], FORMAT, block.text, self._config.placement))

    def agent_prompt(
        self, message: str | None, scratchpad: list[ChatMessage]
    ) -> tuple[list[ChatMessage], list[ChatMessage]]:
        """For an agent: the messages, and its scratchpad without the thinking that is no longer valid."""
        if self._finished is not None:  # for structured output, which must see the whole answer
            return turns.copies([*self._instructions, *self._finished]), scratchpad
        if self._open is None and message is not None:  # the run was resumed with a new memory
            self._open = Turn([Said("user", message)])
        return self._request(scratchpad)

    def messages(self) -> list[ChatMessage]:
        history = self._history(OpenTurn(self.conversation, ()))
        return turns.copies([*self._instructions, *history, *self._open_messages()])

    def end(self) -> None:
        self.conversation.end()
        self._start()

    def _split(self, messages: Sequence[Said]) -> list[Turn]:
        """The finished turns. The last one stays open if it has no answer."""
        found = turns.split(messages)
        self._open = found.pop() if found and found[-1].answer is None else None
        return found

    def _begin(self, message: str | None) -> None:
        """A user speaks. If the open turn has been to the model and got no answer, it failed."""
        self._was_announced = message is not None and message == self._announced
        self._announced = None
        if not self._was_announced and (self._turn or (self._open and self._open.steps)):
            self._open = self._turn = self._sent = None

    def _request(self, scratchpad: list[ChatMessage]) -> tuple[list[ChatMessage], list[ChatMessage]]:
        if self._open is None:  # somebody is looking at the memory
            turn = OpenTurn(self.conversation, ())
            history = self._history(turn)
            turn.asked = [said for each in turns.split(turns.read(history))[-1:] for said in each.asked]
        else:
            turn = self._turn = self._turn or OpenTurn(self.conversation, self._open.asked, self._before())
            history = self._history_sent = self._history(turn)
        turn.recall(turns.read(history), trace)
        sent = turn.request([*self._instructions, *history, *self._open_messages(), *scratchpad], FORMAT)
        own = len(sent) - len(scratchpad)
        messages = turns.copies(sent[:own])
        if self._open:
            # An agent writes its state into the question once, and nothing may change within a turn.
            at = own - len(self._open_messages())
            if self._sent is None or self._sent[0] != sent[at]:
                self._sent = sent[at], messages[at]
            messages[at] = self._sent[1]
        return messages, sent[own:]

    def _open_messages(self) -> list[ChatMessage]:
        return [turns.question(self._open), *map(FORMAT.write, self._open.steps)] if self._open else []

    def _before(self) -> list[Said] | None:
        return None if self._given is None else list(self._given)

    def _record(self, turn: Turn, results: list[Said] | None) -> None:
        self._sent = None
        turns.record(OpenTurn(self.conversation, turn.asked, self._before()), turn, results)
        if self._given is not None:
            self._given += turn.messages
        elif self._steps.pop(key := turn.cleaned().pair(), None) or turn.steps:
            self._steps = dict([*self._steps.items(), (key, turn.steps)][-_MOST_STEPS_KEPT:])

    def _history(self, turn: OpenTurn) -> list[ChatMessage]:
        if self._given is None:
            finished, steps = turns.split(turn.history()), dict(self._steps)
            for at, each in reversed(list(enumerate(finished))):
                question, answer = each.pair()
                finished[at] = Turn(without_recalls([question, *steps.pop((question, answer), []), answer]))
        else:
            finished = turns.split(turn.revised(self._given))
        budget = self._config.history_budget - self._cost(self._open.steps if self._open else [])
        return [without_thinking(message, FORMAT) for message in self._fit(finished, budget)]

    def _fit(self, finished: list[Turn], budget: int) -> list[ChatMessage]:
        """The latest turns that fit. Room to spare goes to their tool calls: all of a turn's, or none."""
        costs = [(self._cost(each.pair()), self._cost(each.steps)) for each in finished]
        start = first_kept([words for words, _ in costs], budget)
        finished, costs = finished[start:], costs[start:]
        # The room shrinks with each turn. It is shared out in steps too, so that the prompt's start stays.
        shown: list[int] = []
        spare = budget
        for at, (words, steps) in enumerate(costs):
            spare -= words
            shown += [at] if 0 < steps <= spare else []
            if sum(costs[each][1] for each in shown) > spare:
                shown = [at] if at in shown else []
        return [each for at, turn in enumerate(finished) for each in turns.written(turn, steps=at in shown)]

    def _cost(self, messages: Sequence[Said]) -> int:
        """Unlike LlamaIndex's own count, this takes in the arguments of tool calls."""
        texts = (turns.with_calls(said.raw) if said.raw else said.text for said in messages)
        return cost(map(internals.escaped, texts), self._config.history_budget, self._count)


def _escaped(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    copies = turns.copies(messages)
    for block in (block for message in copies for block in message.blocks):
        if block.block_type == "text":
            block.text = internals.escaped(block.text)
    return copies
