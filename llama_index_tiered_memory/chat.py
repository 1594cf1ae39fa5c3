"""One chat, as engines and agents put its messages one by one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from llama_index.core.llms import ChatMessage

from llama_index_tiered_memory import internals, turns
from llama_index_tiered_memory.retriever import trace
from llama_index_tiered_memory.turns import FORMAT, Exchange, Observation
from tiered_memory import Conversation
from tiered_memory.conversation.history import Costs, first_kept
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.conversation.options import ConversationConfig
from tiered_memory.conversation.placement import ending, without_old_blocks, without_thinking
from tiered_memory.conversation.turns import Said
from tiered_memory.recall.prompt import escape_placeholders

_MOST_STEPS_KEPT: Final = 50  # turns


class Chat:
    """Holds the open turn until its answer comes. Finished turns are read back from the store.

    Agents and `SimpleChatEngine` put the user's message and then ask for the prompt. The other engines ask
    first, add the message to the prompt themselves, and put it afterwards.
    """

    def __init__(self, conversation: Conversation, config: ConversationConfig, costs: Costs) -> None:
        self.conversation, self._config, self._costs = conversation, config, costs
        self._start()

    def _start(self) -> None:
        self._open: Exchange | None = None
        self._turn: OpenTurn | None = None  # set once a prompt has been made for the open turn
        self._announced: str | None = None  # the message of an engine that asked first, and has not put it
        self._was_announced = False
        self._sent: tuple[ChatMessage, ChatMessage] | None = None  # our question, and the agent's copy
        self._finished: list[ChatMessage] | None = None  # the prompt and answer of the turn that just ended
        self._history_sent: list[ChatMessage] = []
        self._instructions: list[ChatMessage] = []
        self._given: list[Exchange] | None = None
        self._steps: dict[tuple[Said, Said], list[ChatMessage]] = {}  # tool calls are not stored

    def put(self, messages: Sequence[ChatMessage], observations: list[Observation] | None = None) -> None:
        messages = turns.copies(without_old_blocks(messages, FORMAT))
        if self._open and self._turn and messages and internals.is_empty_stream(messages[-1]):
            messages[-1] = FORMAT.write(Said("assistant", ""))
        self._instructions += filter(turns.is_system, messages)
        if first := next((said for said in turns.read(messages) if said.role != "system"), None):
            self._finished = None
            if first.role == "user":
                self._begin(first.text)
        grouped = turns.split(messages, self._open)
        self._open = grouped.pop() if grouped and grouped[-1].answer is None else None
        if self._open and observations is not None:  # a handoff: the next agent has another prompt
            self._open.steps = [without_thinking(step, FORMAT) for step in self._open.steps]
        for exchange in grouped:
            self._turn, self._announced, self._was_announced = None, None, False
            if exchange.succeeded:
                self._finished = [*self._history_sent, *exchange.messages()]
                self._record(exchange, observations)

    def set(self, messages: Sequence[ChatMessage]) -> None:
        """The caller keeps the history from here on. It is shown, and not recorded: it may be our own."""
        self._start()
        messages = turns.copies(without_old_blocks(messages, FORMAT))
        self._instructions, grouped = list(filter(turns.is_system, messages)), turns.split(messages)
        self._open = grouped.pop() if grouped and grouped[-1].answer is None else None
        ids = OpenTurn(self.conversation, ()).ids_of([exchange.said for exchange in grouped])
        self._given = [
            replace(exchange, ids=own, steps=exchange.steps if exchange.answer else [])
            for exchange, own in zip(grouped, ids, strict=True)
        ]

    def prompt(self, message: str | None) -> list[ChatMessage]:
        """For an engine: the messages for the open turn, or those to go before a `message` not yet put."""
        is_put = self._open and turns.text(self._open.asked[-1] if self._open.asked else None) == message
        if message is None or (is_put and not self._was_announced):
            return self._request([])[0]
        self._begin(None)
        waiting = [self._open] if self._open else []
        asked = [*(said for exchange in waiting for said in exchange.said.asked), Said("user", message)]
        turn = self._turn = OpenTurn(self.conversation, asked, self._before())
        history = [*self._history(turn), *(each for exchange in waiting for each in exchange.messages())]
        self._announced = message
        block = turn.recall(turns.read(history), trace).text
        # These engines format the history as a template.
        return ending(_escaped([*self._instructions, *history]), FORMAT, block, self._config.placement)

    def agent_prompt(
        self, message: str | None, scratchpad: list[ChatMessage]
    ) -> tuple[list[ChatMessage], list[ChatMessage]]:
        """For an agent: the messages, and its scratchpad without the thinking that is no longer valid."""
        if self._finished is not None:  # for structured output, which must see the whole answer
            return turns.copies([*self._instructions, *self._finished]), scratchpad
        if self._open is None and message is not None:  # the run was resumed with a new memory
            self._open = Exchange([FORMAT.write(Said("user", message))])
        return self._request(scratchpad)

    def messages(self) -> list[ChatMessage]:
        history = self._history(OpenTurn(self.conversation, ()))
        return turns.copies([*self._instructions, *history, *self._open_messages()])

    def end(self) -> None:
        self.conversation.end()
        self._start()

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
            turn.asked = [said for exchange in turns.split(history)[-1:] for said in exchange.said.asked]
        else:
            turn = self._turn = self._turn or OpenTurn(
                self.conversation, self._open.said.asked, self._before()
            )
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
        return [self._open.question(), *self._open.steps] if self._open else []

    def _before(self) -> list[Said] | None:
        if self._given is None:
            return None
        return [said for exchange in self._given for said in exchange.said.pair()]

    def _record(self, exchange: Exchange, observations: list[Observation] | None) -> None:
        self._sent = None
        turn = OpenTurn(self.conversation, exchange.said.asked, self._before())
        exchange.ids = [r.id for r in turn.record(exchange.said.reply, exchange.observations(observations))]
        # What a memory tool found or stored may be forgotten later, and must not live on here.
        exchange.steps = [] if exchange.uses_memory_tools else exchange.steps
        if self._given is not None:
            exchange.ids = exchange.ids or turn.ids_of([exchange.said])[0]
            if exchange.ids or not self._config.remember:  # else it asked to forget, and was not stored
                self._given.append(exchange)
        elif exchange.steps:
            self._steps = dict([*self._steps.items(), (exchange.key, exchange.steps)][-_MOST_STEPS_KEPT:])
        else:
            self._steps.pop(exchange.key, None)

    def _history(self, turn: OpenTurn) -> list[ChatMessage]:
        if self._given is None:
            finished, steps = [Exchange.of(each) for each in turn.history()], dict(self._steps)
            for exchange in reversed(finished):
                exchange.steps = steps.pop(exchange.key, [])
        else:
            gone = turn.forgotten(id for exchange in self._given for id in exchange.ids)
            finished = [exchange for exchange in self._given if gone.isdisjoint(exchange.ids)]
        budget = self._config.history_budget - self._cost(self._open.steps if self._open else [])
        return [without_thinking(message, FORMAT) for message in self._fit(finished, budget)]

    def _fit(self, finished: list[Exchange], budget: int) -> list[ChatMessage]:
        """The latest turns that fit. Room to spare goes to their tool calls: all of a turn's, or none."""
        costs = [(self._cost(each.messages(steps=False)), self._cost(each.steps)) for each in finished]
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
        return [each for at, exchange in enumerate(finished) for each in exchange.messages(steps=at in shown)]

    def _cost(self, messages: list[ChatMessage]) -> int:
        """Unlike LlamaIndex's own count, this takes in the arguments of tool calls."""
        return self._costs.total(map(turns.with_calls, messages), self._config.history_budget)


def _escaped(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    copies = turns.copies(messages)
    for block in (block for message in copies for block in message.blocks):
        if block.block_type == "text":
            block.text = escape_placeholders(block.text)
    return copies
