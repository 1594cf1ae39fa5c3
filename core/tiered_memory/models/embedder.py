"""Texts to unit vectors, with our default model, another by name, or the user's own."""

import functools
import math
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from types import MethodType
from typing import Any, Protocol, TypeAlias

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.errors import InvalidInputError, ModelError, blaming
from tiered_memory.models import encoder, hub, sentence
from tiered_memory.models.calibration import Calibration
from tiered_memory.models.hub import Lazy
from tiered_memory.threads import unforked

DEFAULT_MODEL = hub.DEFAULT_MODEL
_BATCH = 32  # the most that Text Embeddings Inference takes in one request, by default
# How servers that take fewer say so.
_TOO_MANY = re.compile(r"\b413\b|batch|too large|too many (inputs|texts)", re.IGNORECASE)
# Squared distances between fingerprints. The second is a cosine of 0.97, which allows for quantisation.
_SAME_VECTORS, _SAME_MODEL, _OTHER_PROMPT = 0.005, 0.06, 0.8
# Every store holds this sentence's vector, so it can never change.
_FINGERPRINT = (
    "On Tuesday 14 March, Ana cooked rice for her two brothers and then fixed a bug in the billing code."
)


class LangChainEmbedding(Protocol):
    def embed_documents(self, texts: list[str], /) -> Any: ...
    def embed_query(self, text: str, /) -> Any: ...


class LlamaIndexEmbedding(Protocol):
    def get_text_embedding_batch(self, texts: list[str], /) -> Any: ...
    def get_query_embedding(self, query: str, /) -> Any: ...


_Embed: TypeAlias = Callable[[list[str]], Any]
_Query: TypeAlias = Callable[[str], Any]
EmbedderLike: TypeAlias = "str | PathLike[str] | _Embed | LangChainEmbedding | LlamaIndexEmbedding | Embedder"


class Embedder:
    """Checks and normalises what a model returns. A vector of zeros stays so, and is similar to nothing.

    `misread_by` is how far off our first release may have been, which ignored some of what a model declares.
    """

    def __init__(self, name: str, embed: _Embed, query: _Query | None = None, misread_by: float = 0) -> None:
        self.name = name
        self._documents = embed
        self._queries: _Embed = (lambda texts: [query(text) for text in texts]) if query else embed
        self._misread_by = misread_by
        self._batch = _BATCH
        self._size: int | None = None
        self._fingerprint: Vectors | None = None
        self._calibration: Calibration | None = None
        self._lock = threading.Lock()

    def documents(self, texts: Sequence[str]) -> Vectors:
        return self._in_batches(self._documents, texts)

    def queries(self, texts: Sequence[str]) -> Vectors:
        return self._in_batches(self._queries, texts)

    def query(self, text: str) -> Vectors:
        vector: Vectors = self._embed(self._queries, [text])[0]
        return vector

    def fingerprint(self) -> Vectors:
        """The vector of a fixed sentence, by which a store recognises its embedder."""
        with self._lock:
            if self._fingerprint is None:
                self._fingerprint = self.documents([_FINGERPRINT])[0]
            return self._fingerprint

    def was_misread(self, name: str, fingerprint: Vectors) -> bool | None:
        """Whether an earlier release made that fingerprint with this model, but wrongly. None if unknown."""
        if not self._misread_by or name != self.name:
            return None
        distance = _distance(self.fingerprint(), fingerprint)
        return distance > _SAME_VECTORS if distance <= self._misread_by else None

    def calibration(self) -> Calibration:
        """How similar this embedder finds unrelated texts."""
        with self._lock:
            if self._calibration is None:
                self._calibration = Calibration.measure(self.queries, self.documents)
            return self._calibration

    def _in_batches(self, embed: _Embed, texts: Sequence[str]) -> Vectors:
        """A batch that the server finds too large is halved, and the size that it takes is kept."""
        parts, done, size = [], 0, self._batch
        while done < len(texts):
            batch = list(texts[done : done + size])
            try:
                parts.append(self._embed(embed, batch))
            except ModelError as error:
                if len(batch) == 1 or not _TOO_MANY.search(repr(error.__cause__)):
                    raise
                size = len(batch) // 2
            else:
                done, self._batch = done + len(batch), size
        return np.concatenate(parts) if parts else np.empty((0, self._size or 0), np.float32)

    @unforked
    def _embed(self, embed: _Embed, texts: list[str]) -> Vectors:
        with blaming(f"The embedder {self.name}", "It must return one vector for each text."):
            vectors = np.asarray(embed(texts), np.float64)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
                raise ValueError(f"it returned shape {vectors.shape} for {len(texts)} texts")
            if not np.isfinite(lengths := np.sqrt(np.vecdot(vectors, vectors))).all():
                raise ValueError("it returned NaN or infinity")
        self._size = self._size or vectors.shape[1]
        if vectors.shape[1] != self._size:
            raise ModelError(
                f"The embedder {self.name} returned vectors of size {vectors.shape[1]}, and before of size "
                f"{self._size}. Keep to one model, or move the store to the new one with reembed()."
            )
        units: Vectors = (vectors / np.maximum(lengths, 1e-300)[:, None]).astype(np.float32)
        return units


def same_embedder(a: Vectors, b: Vectors) -> bool:
    """Whether two fingerprints come from one model."""
    return _distance(a, b) <= _SAME_MODEL


def _distance(a: Vectors, b: Vectors) -> float:
    return float(np.square(a - b).sum()) if a.shape == b.shape else math.inf


_lock = threading.Lock()
# An Embedder keeps its source alive, so the source's id cannot be reused while it is a key here.
_wrapped: weakref.WeakValueDictionary[object, Embedder] = weakref.WeakValueDictionary()


def as_embedder(source: "EmbedderLike | None") -> Embedder:
    """The one Embedder for this name or object. Nothing is loaded or called yet."""
    if isinstance(source, Embedder):
        return source
    with _lock:
        if source is None or isinstance(source, str | PathLike):
            return _named(DEFAULT_MODEL if source is None else fspath(source))
        # Each mention of `model.encode` makes a new object.
        key = (id(source.__self__), source.__name__) if isinstance(source, MethodType) else id(source)
        return _wrapped.get(key) or _wrapped.setdefault(key, _wrap(source))


@functools.cache
def _named(name: str) -> Embedder:
    if not name.strip():
        raise InvalidInputError("embedder is blank. Pass a model name or a folder, or None for the default.")
    if name == DEFAULT_MODEL:
        return Embedder(name, lambda texts: [encoder.base().summary(text)[: encoder.WIDTH] for text in texts])
    model = Lazy(lambda: sentence.load(name))
    return Embedder(name, lambda texts: model().documents(texts), lambda text: model().query(text), math.inf)


def _wrap(source: Any) -> Embedder:
    labels = (getattr(source, field, None) for field in ("model_name", "model", "__name__"))
    names = (label for label in labels if isinstance(label, str) and label != "unknown")
    name = next(names, type(source).__name__)
    if not isinstance(source, type):
        if hasattr(source, "embed_documents") and hasattr(source, "embed_query"):
            return Embedder(name, source.embed_documents, source.embed_query)
        if hasattr(source, "get_text_embedding_batch") and hasattr(source, "get_query_embedding"):
            return Embedder(name, source.get_text_embedding_batch, source.get_query_embedding)
        # Calling a SentenceTransformer is not encoding. Since its version 5 it has methods that add prompts.
        if hasattr(source, "encode_document") and (ask := getattr(source, "encode_query", None)):
            return Embedder(name, source.encode_document, lambda text: ask([text])[0], _OTHER_PROMPT)
        if hasattr(source, "encode") and hasattr(source, "tokenizer"):
            return Embedder(name, source.encode)
        if callable(source):
            return Embedder(name, source)
    raise InvalidInputError(
        "embedder must be a model name, a folder, a function from a list of texts to vectors, "
        f"or a LangChain or LlamaIndex embedding, not {type(source).__name__}."
    )
