"""A model in the sentence-transformers layout: what its files declare, and the vectors that follow."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np
from safetensors.numpy import load_file

from tiered_memory.entry import Vectors
from tiered_memory.errors import ModelError
from tiered_memory.models.hub import POOLING, SAFETENSORS, model_folder, settings
from tiered_memory.models.transformer import ACTIVATIONS, Layer, Transformer, loading

# Each takes the tokens' vectors and their positions, counted from 1.
_POOLINGS: Final[Mapping[str, Callable[[Vectors, range], Any]]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(0),
    "mean": lambda tokens, _: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens, positions: np.average(tokens, 0, positions),
    "lasttoken": lambda tokens, _: tokens[-1],
}
# Before sentence-transformers 5.4 each had a flag. Several are joined in this order.
_FLAGS: Final = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_E5_PROMPTS: Final = ("query: ", "passage: ")  # it was trained with these, and its files do not say so


@dataclass(frozen=True)
class SentenceModel:
    """A prompt goes before the text, the transformer reads both, and its output is pooled and projected."""

    transformer: Transformer
    prompts: tuple[str, str]  # for a query, and for a document
    pooling: Sequence[str]
    pools_prompt: bool
    layers: Sequence[Layer]
    lowers_case: bool
    size: int | None  # the leading part of the vector that is kept

    def query(self, text: str) -> Vectors:
        return self._embed(self.prompts[0], text)

    def documents(self, texts: Sequence[str]) -> list[Vectors]:
        return [self._embed(self.prompts[1], text) for text in texts]

    def _embed(self, prompt: str, text: str) -> Vectors:
        if self.lowers_case:
            prompt, text = prompt.lower(), text.lower()
        tokens = self.transformer(prompt + text)
        if tokens.ndim == 1:  # the export pools and projects for itself
            return tokens[: self.size]
        skipped = self.transformer.tokens_before(prompt) if prompt and not self.pools_prompt else 0
        skipped = min(skipped, len(tokens) - 1)
        positions = range(skipped + 1, len(tokens) + 1)
        vector: Vectors = np.hstack([_POOLINGS[mode](tokens[skipped:], positions) for mode in self.pooling])
        for layer in self.layers:
            vector = layer(vector)
        return vector[: self.size]


def load(name: str) -> SentenceModel:
    """The model as its files declare it. Whatever we cannot run is refused, never skipped."""
    with loading(name):
        folder = model_folder(name)
        if "Classification" in str(settings(folder, "config.json").get("architectures")):
            raise ModelError("it is a classifier, not an embedder. A cross-encoder goes in reranker=")
        pooling, layers = _modules(folder)
        declared = settings(folder, "config_sentence_transformers.json")
        return SentenceModel(
            pooling=_pooling_modes(pooling),
            pools_prompt=pooling.get("include_prompt", True),
            layers=layers,
            prompts=_prompts(name, folder, declared),
            lowers_case=settings(folder, "sentence_bert_config.json").get("do_lower_case", False),
            size=declared.get("truncate_dim"),
            transformer=Transformer(folder),
        )


def _modules(folder: Path) -> tuple[Mapping[str, Any], list[Layer]]:
    """The settings of the pooling, and the layers that follow it."""
    modules = settings(folder, "modules.json")
    if not modules:
        if unlisted := sorted(path.name for path in folder.glob("[0-9]_Dense")):
            raise ModelError(f"it has {unlisted[0]}, but no modules.json to say where that belongs")
        return settings(folder, POOLING), []
    kinds = [_class_name(module["type"], "sentence_transformers") for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= _LAYERS.keys():
        raise ModelError(
            f"its modules are {', '.join(kinds)}, and we run only Transformer, then Pooling, "
            f"then any of {', '.join(_LAYERS)}"
        )
    _, pooling, *rest = (folder / module["path"] for module in modules)
    return _config(pooling), [_LAYERS[kind](path) for kind, path in zip(kinds[2:], rest, strict=True)]


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    flagged = [mode for flag, mode in _FLAGS.items() if config.get(flag)]
    flagged += [key for key in config.keys() - _FLAGS if key.startswith("pooling_mode_") and config[key]]
    declared = config.get("pooling_mode") or flagged or "mean"
    modes = [declared] if isinstance(declared, str) else list(declared)
    if unknown := [mode for mode in modes if mode not in _POOLINGS]:
        raise ModelError(f"its pooling is {unknown[0]!r}, and we run only {', '.join(_POOLINGS)}")
    return modes


def _prompts(name: str, folder: Path, declared: Mapping[str, Any]) -> tuple[str, str]:
    prompts = declared.get("prompts") or {}
    default = prompts.get(declared.get("default_prompt_name")) or ""
    document = prompts.get("document") or prompts.get("passage") or prompts.get("corpus")
    found = prompts.get("query") or default, document or default
    real = folder.resolve()
    repository = real.parent.parent if real.parent.name == "snapshots" else real  # in the hub's cache
    names = os.path.basename(os.path.abspath(name)), repository.name
    return _E5_PROMPTS if not any(found) and any(map(_is_e5, names)) else found


def _is_e5(name: str) -> bool:
    words = name.lower().replace("_", "-").split("-")
    return "e5" in words and "instruct" not in words


def _class_name(path: str, package: str) -> str:
    """Classes move between versions of a package. One from any other is the model's own code."""
    return path.rpartition(".")[2] if path.startswith(f"{package}.") else path


def _dense(folder: Path) -> Layer:
    config = _config(folder)
    function = config.get("activation_function", "torch.nn.Tanh")
    activate = ACTIVATIONS.get(_class_name(function, "torch.nn").lower())
    if activate is None:
        raise ModelError(f"its Dense layer has the activation {function}, which we cannot run")
    ends = {config.get(end) or "sentence_embedding" for end in ("module_input_name", "module_output_name")}
    if config.get("use_residual") or ends != {"sentence_embedding"}:
        raise ModelError("its Dense layer is residual or reads single tokens, which we cannot run")
    tensors = load_file(_required(folder / SAFETENSORS))
    weight, bias = tensors["linear.weight"].astype(np.float32), tensors.get("linear.bias", 0)
    return lambda vector: activate(weight @ vector + bias)


def _config(module: Path) -> Any:
    return json.loads(_required(module / "config.json").read_bytes())


def _required(file: Path) -> Path:
    if not file.is_file():
        raise ModelError(f"it declares the module {file.parent.name}, but has no {file.name} for it")
    return file


_LAYERS: Final[Mapping[str, Callable[[Path], Layer]]] = {
    "Dense": _dense,
    "Normalize": lambda _: lambda vector: vector / max(float(np.linalg.norm(vector)), 1e-12),
}
