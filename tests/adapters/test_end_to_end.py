"""From one framework to the other with the real embedder, and importing in a new process."""

import gzip
import json

import pytest

from tests.adapters import bots
from tests.adapters.checks import block_in
from tests.adapters.models import Script
from tests.support import EVALUATION_DATA, run_python, texts

LOCOMO = EVALUATION_DATA / "locomo.jsonl.gz"


@pytest.mark.skipif(not LOCOMO.exists(), reason="the evaluation data is not here")
def test_a_real_conversation_told_to_langchain_is_there_for_llama_index(open_memory, folder, script):
    with gzip.open(LOCOMO, "rt") as lines:
        conversation = min(map(json.loads, lines), key=lambda each: len(each["items"]))
    items = conversation["items"]
    said = {item["id"]: f"{item['speaker']}: {item['text']}".strip() for item in items}

    with open_memory(folder, embedder=None) as store:
        for first, second in zip(items[::2], items[1::2], strict=False):
            bot = bots.bare_model(store, Script(said[second["id"]]), scope="ana", session=first["session"])
            bot.ask(said[first["id"]])

    with open_memory(folder, embedder=None) as store:
        assert texts(store.records(scope="ana")) == list(said.values())[: len(said) // 2 * 2]
        found = []
        for question in conversation["questions"][:40]:
            bots.simple_engine(store, script, scope="ana", remember=False).ask(question["q"])
            block = block_in(script.prompt)
            assert store.count_tokens(block) <= 500
            found.append(any(said[id][:60] in block for id in question["evidence"]))
    assert sum(found) > 0.4 * len(found)  # half was told as replies, which count for less


def test_importing_needs_only_the_extra_and_loads_no_model():
    result = run_python(
        """
        import sys

        def report(statement):
            try:
                exec(statement)
            except ImportError as error:
                print(str(error).partition("Run: ")[2])

        def refuse(event, arguments):
            assert event != "socket.connect", arguments

        sys.addaudithook(refuse)
        sys.modules.update(langchain=None, langchain_classic=None, llama_index=None)
        report("import langchain_tiered_memory")
        report("import llama_index_tiered_memory")
        del sys.modules["langchain"], sys.modules["llama_index"]
        import langchain_tiered_memory, llama_index_tiered_memory
        report("from langchain_tiered_memory import TieredChatMemory")
        print("onnxruntime" in sys.modules)
        """,
        prelude=False,
    )
    extras = [
        f'pip install "llm-tiered-memory[{extra}]"' for extra in ("langchain", "llama-index", "langchain")
    ]
    assert result.stdout.splitlines() == [*extras, "False"], result.stderr
