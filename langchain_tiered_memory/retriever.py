"""Memories as documents: for a retriever, and for tracing a recall."""

import asyncio
from collections.abc import Callable
from typing import Any, Unpack

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config

from langchain_tiered_memory.scoping import EndsSessions, Options, ScopeLike, Scoping, on_recall
from tiered_memory import Context, Conversation, Hit, InvalidInputError, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation.excerpts import describe
from tiered_memory.conversation.open_turn import Tracer

_CALL_KEYWORDS = {"k", "verbose", "run_id"}


class TieredMemoryRetriever(EndsSessions, BaseRetriever):
    """The best `k` memories (5 by default), or as many as fit in `budget`. It stores nothing."""

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: ScopeLike | None = None,
        session: NameLike | None = None,
        name: str | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        scope_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(name=name, tags=tags, metadata=metadata)
        self._scoping = Scoping(store, scope, session, options, scope_key)

    # The base class keeps a call's config from `_get_relevant_documents`, so the scope is settled here.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, **self._call(config, kwargs))

    async def ainvoke(
        self, input: str, config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        return await super().ainvoke(input, config, **self._call(config, kwargs))

    def _call(self, config: RunnableConfig | None, keywords: dict[str, Any]) -> dict[str, Any]:
        if unknown := keywords.keys() - _CALL_KEYWORDS:
            raise InvalidInputError(
                f"{min(unknown)} is not a keyword of a retriever's call, which takes k. "
                'A scope goes in config={"configurable": {"scope": ...}}.'
            )
        on_recall.get()()
        return keywords | {"conversation": self._scoping.conversation(self._scoping.caller(config))}

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **call: Any
    ) -> list[Document]:
        conversation: Conversation = call["conversation"]
        return _documents(conversation.recall(query, k=call.get("k")))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **call: Any
    ) -> list[Document]:
        return await asyncio.to_thread(
            self._get_relevant_documents, query, run_manager=run_manager.get_sync(), **call
        )


def tracer(config: RunnableConfig | None = None) -> Tracer:
    """Shows a recall to the run's callbacks, and so to LangSmith and Langfuse, as a retriever's run."""

    def trace(query: str, recall: Callable[[], Context]) -> None:
        callbacks = get_callback_manager_for_config(ensure_config(config))
        run = callbacks.on_retriever_start(None, query, name="TieredMemory")
        try:
            block = recall()
        except Exception as error:
            run.on_retriever_error(error)
            raise
        run.on_retriever_end(_documents(block.hits) if run.handlers else [])

    return trace


def _documents(hits: list[Hit]) -> list[Document]:
    return [Document(hit.excerpt, id=hit.id, metadata=describe(hit)) for hit in hits]
