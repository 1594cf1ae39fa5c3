import io
from contextlib import nullcontext

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from tiered_memory import ALL_SCOPES, ui
from tiered_memory.ui.site import developer_app


@pytest.fixture
def memory(open_memory, request):
    """Ana's facts are noticed by the real embedder. Tests without her take the quick one."""
    return open_memory(default_tier="semantic", **{"embedder": None} if "ana" in request.fixturenames else {})


@pytest.fixture
def ana(memory, clock):
    """Ana has moved, has a diet and gave an instruction. Bob has chatted too."""
    for session, message, reply in [
        ("may", "I live in Leeds. Is a railcard worth it?", "Yes, after a few trips."),
        ("may", "From now on, keep your answers short.", "Will do."),
        ("june", "I'm vegetarian. Is parmesan made with rennet?", "Traditionally it is."),
        ("july", "We just moved to Bristol. Why is the water so hard?", "It runs through limestone."),
    ]:
        memory.conversation(scope="ana", session=session).record(message, reply)
        clock.advance(days=1)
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

    def mount(scope=lambda request: request.headers.get("user"), **options):
        api = FastAPI()
        api.mount("/account/memory", ui.app(memory, scope=scope, **options))
        return TestClient(api, base_url="http://testserver/account/memory/", headers={"user": "ana"})

    return mount


@pytest.fixture
def developer(memory):
    return TestClient(developer_app(lambda: nullcontext(memory)))
