import pytest

from tests.support import run_python
from tiered_memory import InvalidInputError, ModelError


def test_a_model_name_picks_its_encoding(open_memory):
    newer, older = (
        open_memory(token_counter=name).count_tokens("नमस्ते दुनिया") for name in ("gpt-4o", "gpt-4")
    )
    assert newer == open_memory().count_tokens("नमस्ते दुनिया") < older


def test_special_tokens_and_a_million_spaces_are_just_text(open_memory):
    memory = open_memory()
    assert memory.count_tokens("<|endoftext|>") > 1
    assert memory.count_tokens(" " * 1_000_000) > 1_000


@pytest.mark.parametrize("source", ["no-such-model", 42])
def test_what_is_no_counter_is_refused(open_memory, source):
    with pytest.raises(InvalidInputError):
        open_memory(token_counter=source)


@pytest.mark.parametrize("counter", [str.split, lambda text: -1])
def test_a_counter_that_returns_no_count_is_an_error(open_memory, counter):
    memory = open_memory(token_counter=counter)
    memory.remember("Likes tea.", tier="semantic")
    with pytest.raises(ModelError, match="token counter"):
        memory.context("tea")


def test_bytes_are_counted_until_the_vocabulary_arrives_and_it_warns_once():
    result = run_python(
        """
        import threading, tiktoken, types, warnings
        from tests.support import eventually
        from tiered_memory.models import tokens
        warnings.simplefilter("always")
        sys.modules["llama_index"], arrived = None, threading.Event()
        words = types.SimpleNamespace(encode_ordinary=str.split)
        tiktoken.get_encoding = lambda name: arrived.wait() and words
        tokens._DOWNLOAD_SECONDS = 0.05
        with TieredMemory(embedder=bag_of_words) as memory:
            memory.remember("Likes tea.")
            print(memory.count_tokens("猫 tea"), memory.context("tea").tokens)
            arrived.set()
            eventually(lambda: memory.count_tokens("猫 tea") == 2)
            print(memory.context("tea").tokens)
        """
    )
    assert result.stdout.split() == ["7", "74", "11"]
    assert result.stderr.count("counted as UTF-8 bytes") == 1
