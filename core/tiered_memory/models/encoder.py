"""The base model. It is the default embedder, and the reader runs its own layers on the same word vectors."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Span, Vectors
from tiered_memory.errors import ModelError
from tiered_memory.models import hub
from tiered_memory.models.transformer import MAX_TOKENS, session
from tiered_memory.threads import Latest

Tensors: TypeAlias = Mapping[str, NDArray[Any]]

GRAPH: Final = Path(__file__).with_name("encoder.onnx")
WIDTH: Final = 384
LAYERS: Final = 6
START: Final = 0
END: Final = 2
_UNKNOWN: Final = 3
_FIRST_POSITION: Final = 2  # RoBERTa and its kin keep two for themselves
_LARGEST_WEIGHT: Final = 63  # with more, processors without VNNI overflow
_REMEMBERED: Final = 256
# Our names for the parts of a layer, and the base's.
_PARTS: Final = {
    "attend": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "merge": ("attention.output.dense",),
    "attended": ("attention.output.LayerNorm",),
    "widen": ("intermediate.dense",),
    "narrow": ("output.dense",),
    "done": ("output.LayerNorm",),
}


class Layers:
    """The network, with one set of weights. It reads one text at a time, so no batch can shift a result."""

    def __init__(self, quantised: Tensors) -> None:
        self._session = session(GRAPH.read_bytes(), quantised)

    def __call__(self, tokens: Vectors) -> tuple[Vectors, Vectors]:
        """Each token's state halfway through, and at the end."""
        halfway, last = self._session.run(None, {"tokens": tokens[None]})
        return halfway[0], last[0]


class Tokens(NamedTuple):
    ids: list[int]
    spans: list[Span]


class Base:
    def __init__(self, folder: Path) -> None:
        from sentencepiece import SentencePieceProcessor

        self._pieces = SentencePieceProcessor(model_file=str(folder / hub.SENTENCEPIECE))
        self._tensors = _mapped(folder / hub.SAFETENSORS)
        self._words = self._tensors["embeddings.word_embeddings.weight"]
        self.places = (
            self._tensor("embeddings.position_embeddings.weight")[_FIRST_POSITION:]
            + self._tensor("embeddings.token_type_embeddings.weight")[0]
        )
        self._layers = hub.Lazy(lambda: Layers(quantised(self.weights())))
        self.recent: Latest[Vectors] = Latest(_REMEMBERED)

    def ids(self, text: str) -> list[int]:
        return [id + 1 if id else _UNKNOWN for id in self._pieces.encode(_encodable(text))]

    def tokens(self, text: str) -> Tokens:
        found = self._pieces.encode(_encodable(text), out_type="offset_mapping")
        return Tokens([id + 1 if id else _UNKNOWN for id in found["ids"]], found["offsets"])

    def words(self, ids: Sequence[int]) -> Vectors:
        return _widened(self._words[ids])

    def summary(self, text: str) -> Vectors:
        """The text's embedding, and then its tokens' mean states. One pass serves embedder and reader."""
        return self.recent.kept(text, lambda: self._summary(text))

    def weights(self) -> dict[str, Vectors]:
        """Those of its layers, under our names."""
        found = {}
        for kind in "weight", "bias":
            found[f"norm.{kind}"] = self._tensor(f"embeddings.LayerNorm.{kind}")
            for layer in range(LAYERS):
                for ours, theirs in _PARTS.items():
                    parts = [self._tensor(f"encoder.layer.{layer}.{part}.{kind}") for part in theirs]
                    found[f"{layer}.{ours}.{kind}"] = np.concatenate(parts)
        return found

    def _summary(self, text: str) -> Vectors:
        ids = [START, *self.ids(text)[: MAX_TOKENS - 2], END]
        halfway, last = self._layers()(self.words(ids) + self.places[: len(ids)])
        return np.concatenate([last[0], last.mean(0), halfway.mean(0)])

    def _tensor(self, name: str) -> Vectors:
        return _widened(self._tensors[name])


def quantised(weights: Tensors) -> dict[str, NDArray[Any]]:
    """With each matrix as bytes and a scale for each output, as the network takes them."""
    found = dict(weights)
    for layer in range(LAYERS):
        # A few inputs are ten times the others, and would use up a byte's range. The matrix takes their gain.
        gain = np.abs(weights[f"{layer}.attended.weight"])
        found[f"{layer}.damping"] = 1 / np.maximum(gain / np.median(gain), 1)
        found[f"{layer}.widen.weight"] = weights[f"{layer}.widen.weight"] / found[f"{layer}.damping"]
    for name, matrix in list(found.items()):
        if matrix.ndim == 2:
            scale = np.abs(matrix).max(1) / np.float32(_LARGEST_WEIGHT)
            found[name] = np.rint(matrix / scale[:, None]).astype(np.int8).T.copy()
            found[name.replace(".weight", ".scale")] = scale
    return found


def _mapped(file: Path) -> Tensors:
    """A safetensors file, left on disk. Nine tenths of it is word vectors, of which few are ever read."""
    data = np.memmap(file, mode="r").view(np.ndarray)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    return {
        name: data[start:][slice(*tensor["data_offsets"])].view(np.uint16).reshape(tensor["shape"])
        for name, tensor in json.loads(data[8:start].tobytes()).items()
        if tensor.get("dtype") == "BF16"
    }


def _widened(bfloat16: NDArray[np.uint16]) -> Vectors:
    """numpy has no such type. It is the first half of a float32."""
    return (bfloat16.astype(np.uint32) << 16).view(np.float32)


def _encodable(text: str) -> str:
    """The tokenizer refuses half of a surrogate pair."""
    return text.encode(errors="replace").decode()


@hub.Lazy
def base() -> Base:
    try:
        return Base(hub.base_folder())
    except Exception as error:  # the hub client's errors differ between its versions
        raise ModelError(
            f"Could not load {hub.DEFAULT_MODEL}, which reads chats and is the default embedder: {error}\n"
            "Run `tiered-memory download` with a connection to the Hugging Face hub. Or run `tiered-memory "
            f"download FOLDER` on another machine, copy the folder here, and set {hub.FOLDER_VARIABLE} to it."
        ) from error
