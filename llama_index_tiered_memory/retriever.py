"""Memories as nodes: for a retriever, and for tracing a recall."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Unpack

from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, TextNode

from tiered_memory import Context, Hit, TieredMemory
from tiered_memory.arguments import NameLike
from tiered_memory.conversation import ConversationOptions
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.excerpts import best_within, describe
from tiered_memory.threads import in_thread


class TieredMemoryRetriever(BaseRetriever):
    """The best `k` memories (5 by default), or as many as fit in `budget`. It stores nothing."""

    def __init__(
        self,
        store: TieredMemory,
        *,
        scope: NameLike | None = None,
        session: NameLike | None = None,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        super().__init__(callback_manager)
        self._binding = Binding(store, scope, session, options)
        self._conversation = self._binding.conversation()

    def end_session(self) -> None:
        """Keep the session's important scratch and drop the rest."""
        self._conversation.end()

    aend_session = in_thread(end_session)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits: Sequence[Hit] = self._conversation.recall(query_bundle.query_str)
        if self._binding.config.gave("budget"):
            hits = best_within(hits, self._binding.config.budget, self._cost)
        return [NodeWithScore(node=_node(hit), score=hit.score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)

    def _cost(self, hits: Sequence[Hit]) -> int:
        return self._binding.store.count_tokens(
            "\n\n".join(_node(hit).get_content(MetadataMode.LLM) for hit in hits)
        )


class TieredMemoryRecall(BaseRetriever):
    """One recall of a block, as a retrieval. Its name is what a trace shows."""

    def __init__(self, recall: Callable[[], Context]) -> None:
        super().__init__(Settings.callback_manager)
        self._recall = recall

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return [NodeWithScore(node=_node(hit), score=hit.score) for hit in self._recall().hits]


def trace(query: str, recall: Callable[[], Context]) -> None:
    """Shows a recall to LlamaIndex's instrumentation and callbacks."""
    TieredMemoryRecall(recall).retrieve(query)


def _node(hit: Hit) -> TextNode:
    """The model sees when it happened and who said it, and no other metadata."""
    metadata = describe(hit) | {"date": str(hit.at.date())}
    shown = {"date", "speaker"} if hit.speaker else {"date"}
    return TextNode(
        id_=hit.id,
        text=hit.excerpt,
        metadata=metadata,
        excluded_llm_metadata_keys=[key for key in metadata if key not in shown],
        excluded_embed_metadata_keys=list(metadata),
    )
