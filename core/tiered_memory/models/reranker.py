"""An optional second opinion on the best candidates, from a model that reads query and text together."""

import functools
import os
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.errors import InvalidInputError, blaming
from tiered_memory.models.hub import Lazy, model_folder
from tiered_memory.models.transformer import Transformer, loading


class CrossEncoder(Protocol):
    def predict(self, pairs: list[tuple[str, str]], /) -> Any: ...


_Score: TypeAlias = Callable[[str, list[str]], Any]
RerankerLike: TypeAlias = "str | os.PathLike[str] | CrossEncoder | _Score | Reranker"


class Reranker:
    def __init__(self, score: _Score) -> None:
        self._score = score

    def scores(self, query: str, texts: list[str]) -> NDArray[np.float64]:
        """A number for each text, on any scale. Higher is more relevant."""
        with blaming("The reranker", "It must return one finite number for each text."):
            scores = np.asarray(self._score(query, texts), np.float64).ravel()
            if len(scores) != len(texts) or not np.isfinite(scores).all():
                raise ValueError(f"it returned {scores!s:.100} for {len(texts)} texts")
        return scores


def as_reranker(source: "RerankerLike | None") -> Reranker | None:
    if source is None or isinstance(source, Reranker):
        return source
    if isinstance(source, str | os.PathLike):
        return _named(os.fspath(source))
    if predict := getattr(source, "predict", None):
        return Reranker(lambda query, texts: predict([(query, text) for text in texts]))
    if callable(source):
        return Reranker(source)
    raise InvalidInputError(
        "reranker must be a cross-encoder's name or folder, an object with predict(pairs), "
        f"or a function from a query and texts to scores, not {type(source).__name__}."
    )


@functools.cache
def _named(name: str) -> Reranker:
    if not name.strip():
        raise InvalidInputError("reranker is blank. Pass a cross-encoder's name or folder, or None.")

    @Lazy
    def model() -> Transformer:
        with loading(name):
            return Transformer(model_folder(name, declarations=False))

    return Reranker(lambda query, texts: [model()(query, text)[-1] for text in texts])
