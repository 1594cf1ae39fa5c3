"""Memory around any LCEL chain or chat model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Unpack

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.output_parsers import BaseCumulativeTransformOutputParser
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable
from langchain_core.runnables.utils import ConfigurableFieldSpec
from langgraph.pregel import Pregel

from langchain_tiered_memory import messages
from langchain_tiered_memory.placing import Placing
from langchain_tiered_memory.scoping import EndsSessions, ScopeLike, Scoping, agent_turn
from langchain_tiered_memory.splicing import Step, is_model, unwrapped
from tiered_memory import InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.text import text_of

_FOR_GRAPHS = "Give an agent TieredMemoryMiddleware, or use with_memory on the model inside a node."


def with_memory(
    runnable: RunnableLike[Any, Any],
    store: TieredMemory,
    *,
    scope: ScopeLike | None = None,
    session: NameLike | None = None,
    input_key: str | None = None,
    output_key: str | None = None,
    memory_key: str | None = None,
    history_key: str | None = None,
    **options: Unpack[ConversationOptions],
) -> "RunnableWithMemory":
    """The same chain or chat model, which recalls before each call and records the turn after it.

    The block fills the prompt's `memory` variable, and the recent turns its `history` or `chat_history`;
    `memory_key` and `history_key` name others. Without a variable, they are added to the model's messages.
    `input_key` and `output_key` pick the message and the answer out of dicts, where that is not obvious.
    """
    chain: Step = coerce_to_runnable(runnable)
    if isinstance(graph := unwrapped(chain), Pregel) and graph.checkpointer:
        raise InvalidInputError(f"This graph would checkpoint the recalled block. {_FOR_GRAPHS}")
    placing = Placing(chain, memory_key, history_key)
    return RunnableWithMemory(chain, Scoping(store, scope, session, options), placing, input_key, output_key)


class _Call(NamedTuple):
    chain: Step
    input: Any
    record: Callable[[Any], None]


class RunnableWithMemory(EndsSessions, Runnable[Any, Any]):
    """Made by `with_memory`. A call that fails, or a stream that is not read to its end, records nothing."""

    def __init__(
        self, chain: Step, scoping: Scoping, placing: Placing, input_key: str | None, output_key: str | None
    ) -> None:
        self._chain, self._scoping, self._placing = chain, scoping, placing
        self._input_key, self._output_key = input_key, output_key

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._chain.config_specs

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = self._prepare(input, config, kwargs)
        output = call.chain.invoke(call.input, config)
        call.record(output)
        return output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        call = await asyncio.to_thread(self._prepare, input, config, kwargs)
        output = await call.chain.ainvoke(call.input, config)
        await asyncio.to_thread(call.record, output)
        return output

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        join, call, output = _joiner(self._chain), self._prepare(input, config, kwargs), None
        for chunk in call.chain.stream(call.input, config):
            output = join(output, chunk)
            yield chunk
        call.record(output)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        join, output = _joiner(self._chain), None
        call = await asyncio.to_thread(self._prepare, input, config, kwargs)
        async for chunk in call.chain.astream(call.input, config):
            output = join(output, chunk)
            yield chunk
        await asyncio.to_thread(call.record, output)

    def _prepare(self, input: Any, config: RunnableConfig | None, keywords: dict[str, Any]) -> _Call:
        conversation, placing = self._scoping.conversation(config), self._placing
        slots = [key for key in (placing.memory_key, placing.history_key) if key]
        if messages.is_message_dict(input) or isinstance(input, BaseMessage):
            input = messages.as_messages(input)
        inputs = input if isinstance(input, Mapping) else {}
        key = messages.input_in(inputs, self._input_key, slots) if inputs is input else None
        given = messages.as_messages(input if key is None else inputs[key])
        if (at := messages.question_at(given)) is None:
            raise InvalidInputError(
                "The input holds no message from the user, so there is nothing to recall for."
            )
        question = text_of(given[at].content)

        # A caller who brings earlier turns is keeping the history, and ours would repeat it.
        shown = messages.texts(given[:at])
        if placing.history_key in inputs:
            shown += messages.texts(messages.as_messages(inputs[placing.history_key]))
        keeps_history = bool(shown) or placing.history_key in inputs
        history = (
            [] if keeps_history else convert_to_messages([dict(said) for said in conversation.history()])
        )
        block = conversation.context(question, shown=shown if keeps_history else None).text

        def record(output: Any) -> None:
            if agent_turn.get():  # within an agent's tool, the message is the model's and not the user's
                return
            passed_through = [name for name in (*inputs, *slots) if name != "messages"]
            if (answer := messages.answer_in(output, self._output_key, passed_through)) is not None:
                for tool, result in _tool_results(given[at:]):
                    messages.observe(conversation, tool, result)
                conversation.record(question, answer, id=messages.turn_id(given[at].id, question))

        if key and is_model(self._chain):  # a model takes no dict
            input, key = given, None
        chain = self._chain.bind(**keywords) if keywords else self._chain
        return _Call(*placing.place(chain, input, key, block, history), record)


def _tool_results(turn: list[BaseMessage]) -> list[tuple[str | None, ToolMessage]]:
    names = {
        call["id"]: call["name"] for said in turn if isinstance(said, AIMessage) for call in said.tool_calls
    }
    return [(names.get(said.tool_call_id), said) for said in turn if isinstance(said, ToolMessage)]


def _joiner(chain: Step) -> Callable[[Any, Any], Any]:
    """How the chain's chunks make its output. Each of a JSON parser's holds everything so far."""
    while isinstance(chain := unwrapped(chain), RunnableSequence):
        chain = chain.last
    if isinstance(chain, Pregel):
        raise InvalidInputError(f"A graph streams its steps, not one answer. {_FOR_GRAPHS}")
    return (lambda _, chunk: chunk) if isinstance(chain, BaseCumulativeTransformOutputParser) else _added


def _added(output: Any, chunk: Any) -> Any:
    if output is not None:
        with suppress(TypeError):
            return output + chunk
    return chunk
