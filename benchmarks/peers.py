"""Other memory systems and plain baselines, on our embedder and with no LLM."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import CachedEmbedder, Item
from tiered_memory.models.tokens import as_token_counter

os.environ.update(MEM0_TELEMETRY="False", ANONYMIZED_TELEMETRY="False", LANGSMITH_TRACING="false")

_DEPTH = 150


class Peer(ABC):
    """None has a token budget, so each gets the kindest: bare lines, best first, skipping any too long."""

    def __init__(self, folder: str, embedder: CachedEmbedder) -> None:
        self.folder, self.embedder = folder, embedder
        self.system = self.open()

    def open(self) -> Any:
        return {}

    @abstractmethod
    def load(self, scope: str, items: list[Item]) -> None: ...

    @abstractmethod
    def search(self, scope: str, text: str, k: int) -> list[str]: ...

    def ask(self, scope: str, question: Item, budget: int) -> str:
        count, lines = as_token_counter(None), []
        for line in self.search(scope, question["q"], _DEPTH):
            if (cost := count(line) + 1) <= budget:
                lines.append(line)
                budget -= cost
        return "\n".join(lines)


def _lines(items: list[Item]) -> list[str]:
    return [f"{item['speaker']}: {item['text']}" if item["speaker"] else item["text"] for item in items]


def _for_langchain(embedder: CachedEmbedder) -> Any:
    from langchain_core.embeddings import Embeddings

    class Adapted(Embeddings):
        def embed_documents(self, texts: list[str]) -> Any:
            return embedder.embed_documents(texts).tolist()

        def embed_query(self, text: str) -> Any:
            return embedder.embed_query(text).tolist()

    return Adapted()


class Cosine(Peer):
    """Exact nearest neighbours, which is what any vector store aims at."""

    def load(self, scope: str, items: list[Item]) -> None:
        self.system[scope] = _lines(items), self.embedder.embed_documents(_lines(items))

    def search(self, scope: str, text: str, k: int) -> list[str]:
        lines, vectors = self.system[scope]
        return [lines[row] for row in np.argsort(-vectors @ self.embedder.embed_query(text))[:k]]


class Bm25(Peer):
    def load(self, scope: str, items: list[Item]) -> None:
        import bm25s
        import Stemmer

        stemmer = Stemmer.Stemmer("english")
        self._terms = partial(
            bm25s.tokenize, stopwords="en_plus", stemmer=stemmer, show_progress=False, return_ids=False
        )
        index = bm25s.BM25()
        index.index(self._terms(_lines(items)), show_progress=False)
        self.system[scope] = _lines(items), index

    def search(self, scope: str, text: str, k: int) -> list[str]:
        lines, index = self.system[scope]
        [rows], [scores] = index.retrieve(self._terms([text]), k=min(k, len(lines)), show_progress=False)
        return [lines[row] for row in rows[scores > 0]]


class Hybrid(Peer):
    """Cosine and BM25, fused by reciprocal rank as LangChain's EnsembleRetriever does."""

    def open(self) -> list[Peer]:
        return [Cosine(self.folder, self.embedder), Bm25(self.folder, self.embedder)]

    def load(self, scope: str, items: list[Item]) -> None:
        for part in self.system:
            part.load(scope, items)

    def search(self, scope: str, text: str, k: int) -> list[str]:
        votes: dict[str, float] = defaultdict(float)
        for part in self.system:
            for rank, line in enumerate(part.search(scope, text, k), 1):
                votes[line] += 1 / (60 + rank)
        return sorted(votes, key=votes.__getitem__, reverse=True)[:k]


class Mem0(Peer):
    """mem0 on Chroma. With `infer=False` it never calls the LLM that it insists on being given."""

    def open(self) -> Any:
        os.environ["MEM0_DIR"] = self.folder
        from mem0 import Memory

        memory = Memory.from_config(
            {
                "vector_store": {
                    "provider": "chroma",
                    "config": {"path": f"{self.folder}/chroma", "collection_name": "peer"},
                },
                "embedder": {"provider": "langchain", "config": {"model": _for_langchain(self.embedder)}},
                "llm": {"provider": "openai", "config": {"api_key": "unused"}},
                "history_db_path": f"{self.folder}/history.db",
            }
        )
        memory.llm = None  # so that nothing can be sent
        return memory

    def load(self, scope: str, items: list[Item]) -> None:
        self.system.add(
            [{"role": "user", "content": line} for line in _lines(items)], user_id=scope, infer=False
        )

    def search(self, scope: str, text: str, k: int) -> list[str]:
        return [
            hit["memory"] for hit in self.system.search(text, filters={"user_id": scope}, top_k=k)["results"]
        ]


class LangChainChroma(Peer):
    """The vector store under LangChain's VectorStoreRetrieverMemory, filtered by scope."""

    def open(self) -> Any:
        from langchain_chroma import Chroma

        return Chroma("peer", _for_langchain(self.embedder), persist_directory=f"{self.folder}/chroma")

    def load(self, scope: str, items: list[Item]) -> None:
        self.system.add_texts(_lines(items), [{"scope": scope} for _ in items])

    def search(self, scope: str, text: str, k: int) -> list[str]:
        return [hit.page_content for hit in self.system.similarity_search(text, k=k, filter={"scope": scope})]


class LangGraph(Peer):
    """LangGraph's InMemoryStore, which LangMem searches. It is not durable."""

    def open(self) -> Any:
        from langgraph.store.memory import InMemoryStore

        size = len(self.embedder.embed_query("size"))
        return InMemoryStore(index={"dims": size, "embed": _for_langchain(self.embedder), "fields": ["text"]})

    def load(self, scope: str, items: list[Item]) -> None:
        for item, line in zip(items, _lines(items), strict=True):
            self.system.put((scope,), item["id"], {"text": line})

    def search(self, scope: str, text: str, k: int) -> list[str]:
        return [hit.value["text"] for hit in self.system.search((scope,), query=text, limit=k)]
