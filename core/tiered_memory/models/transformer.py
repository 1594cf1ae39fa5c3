"""A tokenizer and its network, run on the CPU."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tiered_memory.entry import Vectors
from tiered_memory.errors import ModelError
from tiered_memory.models.hub import settings, weights_file

MAX_TOKENS: Final = 256
_PLAIN_BERT: Final = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}

Layer: TypeAlias = Callable[[Vectors], Vectors]
_Network: TypeAlias = Callable[[NDArray[np.int64], NDArray[np.int64]], Vectors]


def _gelu(x: Vectors) -> Vectors:
    # numpy has no erf; this is the usual stand-in, good to 0.0005.
    activated: Vectors = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return activated


ACTIVATIONS: Final[Mapping[str, Layer]] = {
    **dict.fromkeys(("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"), _gelu),
    **dict.fromkeys(("silu", "swish"), lambda x: 0.5 * x * (1 + np.tanh(0.5 * x))),
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "identity": lambda x: x,
}


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Whatever goes wrong inside, the error names the model and the ways out."""
    try:
        yield
    except Exception as error:
        raise ModelError(
            f"Could not load the model {name!r}: {error}\nCheck the name and the connection to the Hugging "
            "Face hub. Or pass a folder with tokenizer.json and model.onnx, a model that you have loaded "
            "with sentence-transformers, or your own function."
        ) from error


class Transformer:
    """Runs one text at a time: an int8 model's output shifts with its batch, and padding is wasted work."""

    def __init__(self, folder: Path) -> None:
        weights, config = weights_file(folder), settings(folder, "config.json")
        if weights is None:
            raise ModelError("it has neither an ONNX build nor BERT weights in model.safetensors")
        # RoBERTa and its kin keep two positions for themselves.
        positions = config.get("max_position_embeddings", math.inf) - 2 * (config.get("model_type") != "bert")
        self._encode = _tokenizer(folder / "tokenizer.json", min(MAX_TOKENS, positions))
        self._network: _Network = _onnx(weights) if weights.suffix == ".onnx" else _Bert(weights, config)

    def __call__(self, *texts: str) -> Vectors:
        """The network's output for a text, or for a pair of texts."""
        # The tokenizer refuses half of a surrogate pair.
        encoding = self._encode(*(text.encode(errors="replace").decode() for text in texts))
        return self._network(np.array(encoding.ids, np.int64), np.array(encoding.type_ids, np.int64))

    def tokens_before(self, prompt: str) -> int:
        """How many tokens come before a text that follows `prompt`."""
        ids, bare = self._encode(prompt).ids, self._encode("").ids
        return len(ids) - (list(ids[-1:]) == list(bare[-1:]))  # less the token that closes every text


def _tokenizer(file: Path, limit: int) -> Callable[..., Any]:
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(max_length=limit)
        compiled = tokenizer.compile()
        return lambda *texts: compiled.encode(texts if len(texts) > 1 else texts[0])
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit)
    return lambda *texts: tokenizer.encode(*texts)


def session(model: str | bytes, weights: Mapping[str, NDArray[Any]] | None = None) -> Any:
    """An ONNX model from a file, or from the bytes of a graph and the `weights` that it lacks."""
    # onnxruntime reports to its makers unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more are slower for short texts on a busy machine
    if weights:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options.add_external_initializers(list(weights), values)  # which it copies
    slower = {"SkipLayerNormFusion"}  # it takes three times as long as the two steps that it replaces
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=slower)


def _onnx(file: Path) -> _Network:
    network = session(str(file))
    inputs = [node.name for node in network.get_inputs()]
    if unknown := set(inputs) - {"input_ids", "token_type_ids", "attention_mask"}:
        raise ModelError(f"its ONNX build needs the input {min(unknown)!r}, which we cannot give")
    outputs = [network.get_outputs()[0].name]

    def run(ids: NDArray[np.int64], type_ids: NDArray[np.int64]) -> Vectors:
        known = {"input_ids": ids, "token_type_ids": type_ids, "attention_mask": np.ones_like(ids)}
        output: Vectors = network.run(outputs, {name: known[name][None] for name in inputs})[0][0]
        return output

    return run


class _Bert:
    """BERT's forward pass in numpy, so that a model published without an ONNX build runs without torch."""

    def __init__(self, weights: Path, config: Mapping[str, Any]) -> None:
        for key, usual in _PLAIN_BERT.items():
            if config.get(key, usual) not in (ACTIVATIONS if key == "hidden_act" else [usual]):
                raise ModelError(f"its {key} is {config[key]!r}, which we run only from an ONNX build")
        self._activate = ACTIVATIONS[config.get("hidden_act", "gelu")]
        self._tensors = {
            name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
            for name, tensor in load_file(weights).items()
        }
        self._config = config

    def __call__(self, ids: NDArray[np.int64], type_ids: NDArray[np.int64]) -> Vectors:
        """A vector for each token or, from a cross-encoder, its logits."""
        tables = {"word": ids, "position": np.arange(len(ids)), "token_type": type_ids}
        rows = [self._tensors[f"embeddings.{name}_embeddings.weight"][at] for name, at in tables.items()]
        x = self._norm("embeddings", np.sum(rows, 0))
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(f"{layer}.attention.self", x)
            x = self._added(f"{layer}.attention.output", x, attended)
            inner = self._activate(self._dense(f"{layer}.intermediate.dense", x))
            x = self._added(f"{layer}.output", x, inner)
        if "classifier.weight" in self._tensors:
            return self._dense("classifier", np.tanh(self._dense("pooler.dense", x[0])))
        return x

    def _attend(self, name: str, x: Vectors) -> Vectors:
        shape = len(x), self._config["num_attention_heads"], -1
        parts = (self._dense(f"{name}.{part}", x) for part in ("query", "key", "value"))
        query, key, value = (part.reshape(shape).swapaxes(0, 1) for part in parts)
        logits = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(logits - logits.max(-1, keepdims=True))
        mixed: Vectors = shares @ value / shares.sum(-1, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(x.shape)

    def _added(self, name: str, x: Vectors, update: Vectors) -> Vectors:
        return self._norm(name, x + self._dense(f"{name}.dense", update))

    def _dense(self, name: str, x: Vectors) -> Vectors:
        output: Vectors = x @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]
        return output

    def _norm(self, name: str, x: Vectors) -> Vectors:
        x -= x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + self._config["layer_norm_eps"])
        x *= self._tensors[f"{name}.LayerNorm.weight"]
        x += self._tensors[f"{name}.LayerNorm.bias"]
        return x
