"""Memory around any LCEL chain or chat model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Unpack

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import BaseCumulativeTransformOutputParser
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence
from langchain_core.runnables.base import RunnableLike, coerce_to_runnable
from langchain_core.runnables.utils import ConfigurableFieldSpec
from langgraph.pregel import Pregel
from pydantic import create_model

from langchain_tiered_memory import messages
from langchain_tiered_memory.placing import Placing
from langchain_tiered_memory.retriever import tracer
from langchain_tiered_memory.scoping import EndsSessions, Options, ScopeLike, Scoping, agent_turn
from langchain_tiered_memory.splicing import Step, is_model, unwrapped
from tiered_memory import InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.open_turn import OpenTurn
from tiered_memory.threads import Latest

_RECEIPTS = "tiered_memory"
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
    scope_key: str | None = None,
    **options: Unpack[Options],
) -> "RunnableWithMemory":
    """The same chain or chat model, which recalls before each call and records the turn after it.

    The block fills the prompt's `memory` variable, and the recent turns its `history` or `chat_history`;
    `memory_key` and `history_key` name others. Without a variable, they are added to the model's messages.
    `input_key` and `output_key` pick the message and the answer out of dicts, where that is not obvious.
    """
    chain: Step = coerce_to_runnable(runnable)
    if isinstance(graph := unwrapped(chain), Pregel) and graph.checkpointer:
        raise InvalidInputError(f"This graph would checkpoint the recalled block. {_FOR_GRAPHS}")
    scoping = Scoping(store, scope, session, options, scope_key)
    placing = Placing(chain, memory_key, history_key, scoping.binding.config.placement)
    return RunnableWithMemory(chain, scoping, placing, input_key, output_key)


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
        self._open = Latest[OpenTurn]()

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._chain.config_specs

    @property
    def InputType(self) -> Any:
        return self._chain.InputType

    @property
    def OutputType(self) -> Any:
        return self._chain.OutputType

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        """The chain's, without the variables that memory fills."""
        schema: Any = self._chain.get_input_schema(config)
        fields = getattr(schema, "model_fields", {})
        if not fields.keys() & self._placing.slots:
            return schema
        kept: Any = {
            name: (field.annotation, field)
            for name, field in fields.items()
            if name not in self._placing.slots
        }
        return create_model(schema.__name__, __config__=schema.model_config, **kept)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_output_schema(config)

    # Each call is a run of its own, so that a trace holds both the recall and the chain.

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(input: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = self._prepare(input, config, kwargs)
            output = call.chain.invoke(call.input, config)
            call.record(output)
            return output

        return self._call_with_config(run, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def run(input: Any, run_manager: Any, config: RunnableConfig) -> Any:
            call = await asyncio.to_thread(self._prepare, input, config, kwargs)
            output = await call.chain.ainvoke(call.input, config)
            await asyncio.to_thread(call.record, output)
            return output

        return await self._acall_with_config(run, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def run(_: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            join, call, output = _joiner(self._chain), self._prepare(input, config, kwargs), None
            for chunk in call.chain.stream(call.input, config):
                output = join(output, chunk)
                yield chunk
            call.record(output)

        yield from self._transform_stream_with_config(iter([input]), run, config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def given() -> AsyncIterator[Any]:
            yield input

        async def run(_: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            join, output = _joiner(self._chain), None
            call = await asyncio.to_thread(self._prepare, input, config, kwargs)
            async for chunk in call.chain.astream(call.input, config):
                output = join(output, chunk)
                yield chunk
            await asyncio.to_thread(call.record, output)

        async for chunk in self._atransform_stream_with_config(given(), run, config):
            yield chunk

    def _prepare(self, input: Any, config: RunnableConfig, keywords: dict[str, Any]) -> _Call:
        conversation, placing = self._scoping.conversation(self._scoping.caller(config)), self._placing
        if messages.is_message_dict(input) or isinstance(input, BaseMessage):
            input = messages.as_messages(input)
        inputs = input if isinstance(input, Mapping) else {}
        key = messages.input_in(inputs, self._input_key, placing.slots) if inputs is input else None
        given = messages.as_messages(input if key is None else inputs[key])
        said = messages.read(given)
        if not any(each.role in ("user", "aside") for each in said):
            raise InvalidInputError("The input holds no message from the user, so nothing can be recalled.")
        span = messages.opening(said)
        own, since = said[: span.start], said[span.stop :]
        apart = messages.as_messages(inputs[placing.history_key]) if placing.history_key in inputs else None

        # A caller who brings earlier turns or answers is keeping the history, and ours would repeat it.
        before = messages.before(said) if apart is None else [*messages.read(apart), *own]
        keeps_history = bool(before) or apart is not None or any(each.role == "assistant" for each in since)
        # Within an agent's tool, the message is the model's and not the user's.
        is_users = not agent_turn.get()
        asked = said[span.start : span.stop]
        name = conversation.scope, conversation.session, hash(tuple(each[:4] for each in asked))
        if not (since and (turn := self._open.get(name))):  # tool results carry on a turn, with its block
            saved = (receipt for each in (*(apart or ()), *given) for receipt in _receipts(each))
            before = before or [] if keeps_history else before
            turn = self._open.add(name, OpenTurn(conversation, asked, before if is_users else None, saved))
        turn.session = conversation
        history = [] if keeps_history else turn.history()
        if (kept := turn.revised(own)) != own:
            given = messages.written([*kept, *said[span.start :]])
            input = given if key is None else {**input, key: given}
        if apart and (now := messages.written(turn.revised(messages.read(apart)))) != apart:
            input, apart = {**input, placing.history_key: now}, now
        turn.recall([*messages.read(apart or ()), *kept, *history], tracer(config))

        def record(output: Any) -> None:
            passed_through = [name for name in (*inputs, *placing.slots) if name != "messages"]
            answer = messages.answer_in(output, self._output_key, passed_through) if is_users else None
            if answer is not None:
                self._open.drop(name)
                turn.record(answer, since, messages.results(messages.written(since)))
                if turn.receipt and isinstance(output, AIMessage):  # which a graph checkpoints
                    output.response_metadata = {**output.response_metadata, _RECEIPTS: [turn.receipt]}

        if key and is_model(self._chain):  # a model takes no dict
            input, key = given, None
        chain = self._chain.bind(**keywords) if keywords else self._chain
        return _Call(*placing.place(chain, input, key, turn, messages.written(history)), record)


def _receipts(message: BaseMessage) -> list[Any]:
    return list(message.response_metadata.get(_RECEIPTS, ()))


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
