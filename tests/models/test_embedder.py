import gc
import shutil
import weakref

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings
from llama_index.core.embeddings import BaseEmbedding

from tests.support import bag_of_words, run_python
from tiered_memory import EmbedderMismatchError, InvalidInputError, ModelError
from tiered_memory.models.embedder import as_embedder, same_embedder
from tiered_memory.models.hub import EARLIER_DEFAULT, model_folder

FACT = "User plays the guitar."


def test_a_vector_does_not_depend_on_its_batch():
    embedder = as_embedder(None)
    alone, [_, together] = embedder.documents([FACT])[0], embedder.documents(["word " * 900, FACT])
    assert (alone == together).all()
    assert np.linalg.norm(alone) == pytest.approx(1)


def test_a_model_loads_from_a_folder_and_is_the_same_embedder(open_memory, folder, tmp_path):
    source = model_folder(EARLIER_DEFAULT)
    shutil.copy(source / "tokenizer.json", tmp_path)
    (tmp_path / "model.onnx").symlink_to(source / "onnx" / "model_quantized.onnx")
    open_memory(folder, embedder=EARLIER_DEFAULT).remember(FACT, tier="semantic")
    assert open_memory(folder, embedder=tmp_path).recall("any musical instruments?")[0].text == FACT
    with pytest.raises(EmbedderMismatchError):
        open_memory(folder, embedder=lambda texts: bag_of_words(texts, 384)).recall("guitar")


def test_weights_without_an_onnx_build_give_the_same_vectors_as_with_one():
    plain, quantised = as_embedder("sentence-transformers/all-MiniLM-L6-v2"), as_embedder(EARLIER_DEFAULT)
    assert same_embedder(plain.fingerprint(), quantised.fingerprint())


def test_a_cached_model_loads_without_a_connection():
    as_embedder(None).fingerprint()
    result = run_python(
        """
        def refuse(event, _):
            if event in ("socket.connect", "socket.getaddrinfo"):
                os._exit(3)
        sys.addaudithook(refuse)
        from tiered_memory.models.embedder import as_embedder
        embedder = as_embedder(None)
        assert "onnxruntime" not in sys.modules
        print(len(embedder.query("hello")), os.environ["ORT_DISABLE_TELEMETRY"])
        """
    )
    assert result.stdout.split() == ["384", "1"], result.stderr


@pytest.mark.parametrize("limit", [32, 10])
def test_a_server_that_limits_the_texts_in_a_request_works(open_memory, limit):
    refused = []

    def server(texts):
        if len(texts) > limit:
            refused.append(len(texts))
            raise OSError(f"413: batch size {len(texts)} > maximum allowed batch size {limit}")
        return bag_of_words(texts)

    memory = open_memory(embedder=server, default_tier="semantic")
    memory.remember([FACT, *(f"Note number {number}" for number in range(100))])
    assert memory.recall("guitar")[0].text == FACT
    assert refused == {32: [], 10: [32, 16]}[limit]


def test_another_failure_is_not_tried_again_with_fewer_texts():
    calls = []

    def server(texts):
        calls.append(len(texts))
        raise OSError("429: Too Many Requests")

    with pytest.raises(ModelError, match="429"):
        as_embedder(server).documents(["a"] * 20)
    assert calls == [20]


def test_a_sentence_transformer_is_asked_with_its_prompts():
    class Model:
        tokenizer = None

        def encode(self, texts, prompt=""):
            return bag_of_words([prompt + text for text in texts])

        def encode_query(self, texts):
            return self.encode(texts, "question: ")

        def encode_document(self, texts):
            return self.encode(texts, "passage: ")

    embedder, plain = as_embedder(Model()), as_embedder(bag_of_words)
    assert embedder.query(FACT) == pytest.approx(plain.query(f"question: {FACT}"))
    assert embedder.documents([FACT]) == pytest.approx(plain.documents([f"passage: {FACT}"]))


def test_a_missing_model_is_an_error_until_it_appears(open_memory, tmp_path):
    memory = open_memory(embedder=tmp_path / "model")
    with pytest.raises(ModelError, match="no such folder"):
        memory.remember(FACT)
    (tmp_path / "model").symlink_to(model_folder(EARLIER_DEFAULT))
    assert memory.remember(FACT, tier="semantic").text == FACT


@pytest.mark.parametrize("framework", ["langchain", "llama_index"])
def test_a_frameworks_embedding_gets_queries_through_its_query_method(open_memory, framework):
    def document(text):
        return bag_of_words([text])[0].tolist()

    def query(text):
        return document(text.replace("axe", "guitar"))

    class ForLangChain(Embeddings):
        embed_query = staticmethod(query)

        def embed_documents(self, texts):
            return [document(text) for text in texts]

    class ForLlamaIndex(BaseEmbedding):
        def _get_text_embedding(self, text):
            return document(text)

        def _get_query_embedding(self, text):
            return query(text)

        async def _aget_query_embedding(self, text):
            return query(text)

    memory = open_memory(embedder=ForLangChain() if framework == "langchain" else ForLlamaIndex())
    memory.remember([FACT, "Lives in Porto."], tier="semantic")
    assert memory.recall("axe")[0].text == FACT


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda texts: 1 / 0, "ZeroDivisionError"),
        (lambda texts: np.full((len(texts), 128), np.nan), "NaN"),
        (lambda texts: bag_of_words(texts)[1:], "one vector for each text"),
        (lambda texts: bag_of_words(texts)[0], "one vector for each text"),
        (lambda texts: None, "one vector for each text"),
        (lambda texts: bag_of_words(texts, 64), "size 64"),
    ],
)
def test_a_broken_embedder_is_named_and_the_next_call_retries(open_memory, broken, message):
    embed = bag_of_words
    memory = open_memory(embedder=lambda texts: embed(texts), default_tier="semantic")
    memory.remember("Lives in Porto.")
    embed = broken
    with pytest.raises(ModelError, match=message):
        memory.remember(FACT)
    embed = bag_of_words
    memory.remember(FACT)
    assert memory.recall("guitar")[0].text == FACT


@pytest.mark.parametrize("source", [42, "", [], Embeddings])
def test_what_is_no_embedder_is_refused(open_memory, source):
    with pytest.raises(InvalidInputError, match="embedder"):
        open_memory(embedder=source)


def test_objects_with_one_embedder_calibrate_it_once_and_then_let_it_go():
    class Model:
        calls = 0

        def encode(self, texts):
            self.calls += 1
            return bag_of_words(texts)

    model = Model()
    first = as_embedder(model.encode)
    first.calibration()
    calls = model.calls
    as_embedder(model.encode).calibration()
    assert model.calls == calls
    alive = weakref.ref(model)
    del model, first
    gc.collect()
    assert alive() is None
