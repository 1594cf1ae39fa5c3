"""BERT's forward pass in numpy, so that a model published without an ONNX build runs without torch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tiered_memory.entry import Vectors


class Bert:
    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        self._tensors = {
            name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
            for name, tensor in load_file(weights).items()
        }
        self._config = config

    def __call__(self, ids: NDArray[np.int64], type_ids: NDArray[np.int64]) -> Vectors:
        """A vector for each token or, from a cross-encoder, its logits."""
        x = self._norm(
            "embeddings",
            self._tensors["embeddings.word_embeddings.weight"][ids]
            + self._tensors["embeddings.position_embeddings.weight"][: len(ids)]
            + self._tensors["embeddings.token_type_embeddings.weight"][type_ids],
        )
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(f"{layer}.attention.self", x)
            x = self._norm(
                f"{layer}.attention.output", x + self._dense(f"{layer}.attention.output.dense", attended)
            )
            inner = _gelu(self._dense(f"{layer}.intermediate.dense", x))
            x = self._norm(f"{layer}.output", x + self._dense(f"{layer}.output.dense", inner))
        if "classifier.weight" in self._tensors:
            return self._dense("classifier", np.tanh(self._dense("pooler.dense", x[0])))
        return x

    def _attend(self, name: str, x: Vectors) -> Vectors:
        query, key, value = (
            self._dense(f"{name}.{part}", x)
            .reshape(len(x), self._config["num_attention_heads"], -1)
            .swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        logits = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(logits - logits.max(-1, keepdims=True))
        mixed: Vectors = shares @ value / shares.sum(-1, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(x.shape)

    def _dense(self, name: str, x: Vectors) -> Vectors:
        output: Vectors = x @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]
        return output

    def _norm(self, name: str, x: Vectors) -> Vectors:
        x -= x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + self._config["layer_norm_eps"])
        x *= self._tensors[f"{name}.LayerNorm.weight"]
        x += self._tensors[f"{name}.LayerNorm.bias"]
        return x


def _gelu(x: Vectors) -> Vectors:
    # numpy has no erf; this is the usual stand-in, good to 0.0005.
    activated: Vectors = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return activated
