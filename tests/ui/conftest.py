import io

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tests.ui import story
from tiered_memory import ALL_SCOPES, ui


@pytest.fixture
def memory(open_memory):
    return open_memory(reader=story.Reader())


@pytest.fixture
def ana(memory, clock):
    """Ana and Bob have chatted. Gives Ana's fact that has some words."""
    story.tell(memory, clock)
    memory.conversation(scope="bob").record("I keep bees in Bristol.", "Lovely.")
    return lambda words: next(fact for fact in memory.profile(scope="ana") if words in fact.text)


@pytest.fixture
def stored(memory):
    """All that the store holds, with the counts of uses."""

    def export():
        memory.export_jsonl(file := io.StringIO(), scope=ALL_SCOPES)
        return file.getvalue()

    return export


@pytest.fixture
def mounted(memory):
    """Ana's client for an application that has the page under /account/memory."""

    def mount(scope=lambda request: request.headers.get("user"), store=memory, **options):
        api = FastAPI()
        api.mount("/account/memory", ui.app(store, scope=scope, **options))
        return TestClient(api, base_url="http://testserver/account/memory/", headers={"user": "ana"})

    return mount
