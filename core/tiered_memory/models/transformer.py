"""A tokenizer and its network, run on the CPU."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiered_memory.entry import Vectors
from tiered_memory.errors import ModelError
from tiered_memory.models.bert import Bert
from tiered_memory.models.hub import model_folder, settings, weights_file

MAX_TOKENS = 256

_Network: TypeAlias = Callable[[NDArray[np.int64], NDArray[np.int64]], Vectors]


class Transformer:
    """Runs one text at a time: an int8 model's output shifts with its batch, and padding is wasted work."""

    def __init__(self, name: str) -> None:
        try:
            self.folder = model_folder(name)
            weights = weights_file(self.folder)
            if weights is None:
                raise ModelError("it has neither an ONNX build nor BERT weights in model.safetensors")
            self._encode = _tokenizer(self.folder / "tokenizer.json")
            self._network: _Network = (
                _onnx(weights)
                if weights.suffix == ".onnx"
                else Bert(weights, settings(self.folder, "config.json"))
            )
        except Exception as error:
            raise ModelError(
                f"Could not load the model {name!r}: {error}\nCheck the name and the connection to the "
                "Hugging Face hub, or pass a folder with tokenizer.json and model.onnx, or your own function."
            ) from error

    def __call__(self, *texts: str) -> Vectors:
        """The network's output for a text, or for a pair of texts."""
        # The tokenizer refuses half of a surrogate pair.
        encoding = self._encode(*(text.encode(errors="replace").decode() for text in texts))
        return self._network(np.array(encoding.ids, np.int64), np.array(encoding.type_ids, np.int64))


def _tokenizer(file: Path) -> Callable[..., Any]:
    import tokenizers

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(file))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(max_length=MAX_TOKENS)
        compiled = tokenizer.compile()
        return lambda *texts: compiled.encode(texts if len(texts) > 1 else texts[0])
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return lambda *texts: tokenizer.encode(*texts)


def _onnx(file: Path) -> _Network:
    # onnxruntime reports to its makers unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more are slower for short texts on a busy machine
    session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    inputs = [node.name for node in session.get_inputs()]
    outputs = [session.get_outputs()[0].name]

    def run(ids: NDArray[np.int64], type_ids: NDArray[np.int64]) -> Vectors:
        known = {"input_ids": ids, "token_type_ids": type_ids, "attention_mask": np.ones_like(ids)}
        output: Vectors = session.run(outputs, {name: known[name][None] for name in inputs})[0][0]
        return output

    return run
