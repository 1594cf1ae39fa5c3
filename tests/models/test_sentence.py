"""What a model's files declare is run or refused. The model is a tiny BERT with random weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tiered_memory import ModelError
from tiered_memory.models.embedder import as_embedder
from tiered_memory.models.hub import EARLIER_DEFAULT, model_folder
from tiered_memory.models.transformer import Transformer

TEXT = "User plays the guitar."
SIZE = 16
RANDOM = np.random.default_rng(0)
DENSE = {"linear.weight": RANDOM.normal(size=(5, SIZE)) / 4, "linear.bias": RANDOM.normal(size=5)}


def modules(*kinds):
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds, 1))]
    kinds = ["Transformer", *kinds]
    return [
        {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in zip(paths, kinds, strict=True)
    ]


def pooling(**config):
    return {"1_Pooling/config.json": config}


def prompts(**config):
    return {"config_sentence_transformers.json": config}


def dense(**config):
    return {
        "modules.json": modules("Pooling", "Dense", "Normalize"),
        "2_Dense/config.json": config,
        "2_Dense/model.safetensors": DENSE,
        **pooling(pooling_mode="mean"),
    }


def unit(vector):
    return pytest.approx(vector / np.linalg.norm(vector), abs=1e-5)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    layer = "encoder.layer.0"
    shapes = {
        f"embeddings.{name}_embeddings.weight": (rows, SIZE)
        for name, rows in [("word", 30_522), ("position", 64), ("token_type", 2)]
    }
    parts = [f"attention.self.{part}" for part in ("query", "key", "value")]
    for name in [*parts, "attention.output.dense", "intermediate.dense", "output.dense"]:
        shapes |= {f"{layer}.{name}.weight": (SIZE, SIZE), f"{layer}.{name}.bias": (SIZE,)}
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{name}.LayerNorm.weight": (SIZE,), f"{name}.LayerNorm.bias": (SIZE,)}
    random = np.random.default_rng(1)
    tensors = {name: random.normal(size=shape).astype(np.float32) / 4 for name, shape in shapes.items()}
    tensors |= {name: np.ones(SIZE, np.float32) for name in shapes if name.endswith("LayerNorm.weight")}
    save_file(tensors, file := tmp_path_factory.mktemp("bert") / "model.safetensors")
    return file


@pytest.fixture
def model(tmp_path, weights):
    def model(files=None, name="model", **config):
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "model.safetensors").symlink_to(weights)
        (folder / "tokenizer.json").symlink_to(model_folder(EARLIER_DEFAULT) / "tokenizer.json")
        shape = dict(num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=64)
        config = dict(model_type="bert", layer_norm_eps=1e-12, **shape, **config)
        for file, content in {"config.json": config, **(files or {})}.items():
            (folder / file).parent.mkdir(exist_ok=True)
            if file.endswith(".json"):
                (folder / file).write_text(json.dumps(content))
            else:
                save_file(content, folder / file)
        return folder

    return model


def projected(tokens):
    return DENSE["linear.weight"] @ tokens.mean(0) + DENSE["linear.bias"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, lambda t: t.mean(0)),
        (pooling(pooling_mode="cls"), lambda t: t[0]),
        (pooling(pooling_mode_cls_token=True, pooling_mode_mean_tokens=False), lambda t: t[0]),
        (pooling(pooling_mode_lasttoken=True), lambda t: t[-1]),
        (pooling(pooling_mode="weightedmean"), lambda t: np.arange(1, len(t) + 1) @ t),
        (pooling(pooling_mode=["mean", "max"]), lambda t: np.r_[t.mean(0), t.max(0)]),
        (
            pooling(pooling_mode_mean_sqrt_len_tokens=True, pooling_mode_cls_token=True),
            lambda t: np.r_[t[0], t.sum(0) / len(t) ** 0.5],
        ),
        (dense(activation_function="torch.nn.modules.activation.Tanh"), lambda t: np.tanh(projected(t))),
        (dense(activation_function="torch.nn.modules.linear.Identity"), projected),
        (prompts(truncate_dim=4), lambda t: t.mean(0)[:4]),
    ],
)
def test_the_declared_pooling_and_layers_are_run(model, files, expected):
    folder = model(files)
    assert as_embedder(folder).query(TEXT) == unit(expected(Transformer(folder)(TEXT)))


@pytest.mark.parametrize(
    ("files", "config", "message"),
    [
        (pooling(pooling_mode="attention"), {}, "pooling is 'attention'"),
        ({"modules.json": modules("Pooling", "LSTM")}, {}, "Transformer, Pooling, LSTM"),
        ({"modules.json": [{"path": "", "type": "custom_st.Transformer"}]}, {}, "custom_st"),
        ({"modules.json": modules("Pooling")}, {}, "1_Pooling, but has no config.json"),
        (dense(activation_function="torch.nn.modules.activation.Mish"), {}, "Mish"),
        (dense(use_residual=True), {}, "residual"),
        ({"2_Dense/config.json": {}}, {}, "no modules.json"),
        ({}, {"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({}, {"position_embedding_type": "relative_key"}, "relative_key"),
        ({}, {"architectures": ["BertForSequenceClassification"]}, "reranker="),
    ],
)
def test_what_we_cannot_run_is_refused_by_name(model, files, config, message):
    with pytest.raises(ModelError, match=message):
        as_embedder(model(files, **config)).query(TEXT)


def test_the_declared_activation_is_run(model):
    gelu, relu = (as_embedder(model(name=act, hidden_act=act)).query(TEXT) for act in ("gelu", "relu"))
    assert 0.9 < gelu @ relu < 0.9999


def test_a_text_longer_than_the_models_positions_is_cut(model):
    embedder = as_embedder(model())
    assert embedder.query("word " * 300) == pytest.approx(embedder.query("word " * 62))


@pytest.mark.parametrize(
    ("name", "files", "query", "document"),
    [
        ("model", prompts(prompts={"query": "ask: ", "document": None}), "ask: ", ""),
        ("model", prompts(prompts={"document": "", "corpus": "text: "}), "", "text: "),
        ("model", prompts(prompts={"sts": "alike: "}, default_prompt_name="sts"), "alike: ", "alike: "),
        ("e5-small-v2", {}, "query: ", "passage: "),
        ("intfloat_multilingual-E5-base", {}, "query: ", "passage: "),
        ("models--intfloat--e5-base/snapshots/0a1b", {}, "query: ", "passage: "),
        ("multilingual-e5-large-instruct", {}, "", ""),
        ("lake5-small", {}, "", ""),
    ],
)
def test_prompts_are_used_however_the_folder_is_named(model, name, files, query, document):
    folder = model(files, name)
    embedder, tokens = as_embedder(f"{folder}/"), Transformer(folder)
    assert embedder.query(TEXT) == unit(tokens(query + TEXT).mean(0))
    assert embedder.documents([TEXT])[0] == unit(tokens(document + TEXT).mean(0))


def test_a_prompt_can_be_left_out_of_the_pooling(model):
    folder = model(prompts(prompts={"query": "ask this: "}) | pooling(include_prompt=False))
    assert as_embedder(folder).query(TEXT) == unit(Transformer(folder)(f"ask this: {TEXT}")[4:].mean(0))
