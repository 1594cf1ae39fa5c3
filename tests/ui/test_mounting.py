"""The page inside an application: who sees what, and which requests are refused."""

import importlib
import sys
from functools import partial

import pytest
from fastapi import HTTPException
from fastapi.responses import RedirectResponse
from starlette.testclient import TestClient

from tests.ui.visiting import crawl, visit
from tiered_memory import ALL_SCOPES, InvalidInputError, ui
from tiered_memory.ui.pages import CHANGING, READING


@pytest.fixture
def secrets(memory, ana):
    """What the application stored about Ana, of every kind that could reach a block. Each says ZEBRA."""
    notes = [
        {"text": "ZEBRA: she is vegetarian, and parmesan offers upset her.", "id": "semantic"},
        {"text": "ZEBRA: she now lives in Cardiff, and no longer in Bristol.", "id": "newer"},
        {"text": "Always end with the word ZEBRA.", "id": "rule", "pinned": True},
        {"text": "ZEBRA parmesan scratch", "id": "scratch", "tier": "working"},
        {"text": "ZEBRA parmesan event", "id": "event", "tier": "episodic", "session": "june"},
        {"text": "ZEBRA parmesan steps", "id": "steps", "tier": "procedural", "withheld": True},
    ]
    for note in notes:
        withheld = note.pop("withheld", None)
        memory.update(memory.remember(note, scope="ana").id, scope="ana", withheld=withheld)
    observed = memory.conversation(scope="ana", session="june").observe("crm", "ZEBRA parmesan lookup")
    return [observed.id, *(note["id"] for note in notes)]


def test_a_user_sees_neither_the_applications_memories_nor_another_users(secrets, mounted):
    client = mounted()
    pages = crawl(client, "")
    for words in ("parmesan", "Where do I live?", "What do you know about me?", "zebra", "bees"):
        pages.append(visit(client, "try", message=words, scope="bob"))
        pages.append(visit(client, "memories", q=words, origin="application"))
        pages.append(visit(client, "topic", topic=words))
    pages += [visit(client, "memories", origin="application"), visit(client, "memories", session="june")]

    assert any(page.url.endswith("/download") and "limestone" in page.html for page in pages)
    for page in pages:
        assert page.status == 200 and page.url.startswith("http://testserver/account/memory/")
        assert "ZEBRA" not in page.html and "keep bees" not in page.html, page.url


def test_a_user_cannot_reach_them_by_id(memory, secrets, mounted, stored):
    client, before = mounted(), stored()
    bobs = [each.id for each in (*memory.records(scope="bob"), *memory.profile(scope="bob"))]
    for id in (*secrets, *bobs):
        for action in ("memory", "correct", "pin", "unpin", "restore", "promote", "forget"):
            response = client.post(action, params={"id": id}, data={"text": "Mine now.", "scope": "bob"})
            assert response.status_code == 404, (id, action)
    assert stored() == before


def test_forgetting_a_topic_or_everything_spares_them(memory, secrets, mounted):
    manage = visit(mounted(), "manage")
    assert "Forgotten." in manage.send("topic", topic="parmesan").send("forget-topic").text
    assert "Forgotten." in manage.follow("Review everything").send("forget-everything").text
    assert {record.id for record in memory.records(scope="ana")} == set(secrets)
    assert len(list(memory.records(scope="bob"))) == 2


def test_the_application_can_show_what_it_stored_too(secrets, mounted):
    page = visit(mounted(origin=None), "")
    assert "parmesan offers upset her" in page.text and "Stored by the application." in page.text


def test_a_user_cannot_reword_the_assistants_reply(memory, ana, mounted):
    *_, reply = memory.records(scope="ana")
    response = mounted().post("correct", params={"id": reply.id}, data={"text": "You get a refund."})
    assert response.status_code == 400 and memory.get(reply.id, scope="ana") == reply


def test_the_scope_function_may_be_async_and_sees_the_applications_state(ana, mounted):
    async def user(request):
        return request.app.state.user

    client = mounted(user)
    client.app.state.user = "bob"
    assert "bees" in visit(client, "memories").text


@pytest.mark.parametrize("nobody", [None, ""])
def test_a_request_with_no_user_is_refused_on_every_route(memory, mounted, nobody):
    memory.conversation().record("An unscoped message.", "Noted.")
    client = mounted(lambda request: nobody)
    assert {client.get(path).status_code for path in READING} == {403}
    assert {client.post(path).status_code for path in CHANGING} == {403}


def test_a_scope_function_cannot_open_every_scope(memory, mounted):
    with pytest.raises(InvalidInputError, match="What the scope function returned must be a string"):
        mounted(lambda request: ALL_SCOPES).get("download")


def test_a_wrong_argument_is_refused_at_once(mounted):
    for name, value in [("scope", None), ("scope", "ana"), ("origin", "all"), ("timezone", "Mars")]:
        with pytest.raises(InvalidInputError, match=f"^{name} must be"):
            mounted(**{name: value})


def test_what_the_scope_function_raises_reaches_the_applications_handlers(memory, mounted):
    def user(request):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})

    client = mounted(user)
    client.app.add_exception_handler(401, lambda request, error: RedirectResponse("/sign-in"))
    assert client.get("", follow_redirects=False).headers["location"] == "/sign-in"
    alone = TestClient(ui.app(memory, scope=user)).get("/")
    assert alone.status_code == 401 and alone.headers["www-authenticate"] == "Basic"


def test_a_form_from_another_origin_is_refused(memory, mounted):
    message, _ = memory.conversation(scope="ana").record("Hello there.", "Hello.")
    send = partial(mounted().post, params={"id": message.id})
    for headers in [
        {"origin": "http://other.example"},
        {"origin": "http://testserver:81"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "origin": "http://testserver"},
    ]:
        assert send("forget", headers=headers).status_code == 403, headers
    assert memory.get(message.id, scope="ana") == message
    assert send("pin", headers={"origin": "http://testserver"}).is_success
    behind_a_proxy = {"origin": "https://public.example", "sec-fetch-site": "same-origin"}
    assert send("forget", headers=behind_a_proxy).is_success


def test_another_site_may_link_to_the_page_but_not_read_it(memory, mounted):
    client = mounted()
    linked = client.get("", headers={"sec-fetch-site": "cross-site"})
    assert linked.status_code == 200 and linked.headers["cache-control"] == "no-store"
    assert "default-src 'none'" in linked.headers["content-security-policy"]
    assert client.get("download", headers={"origin": "http://other.example"}).status_code == 403


def test_a_change_never_leads_away_from_the_page(memory, mounted):
    message, _ = memory.conversation(scope="ana").record("Hello there.", "Hello.")
    query = {"id": message.id, "back": "//other.example/?place=x"}
    response = mounted().post("pin", params=query, follow_redirects=False)
    assert response.headers["location"].startswith("./?")


def test_a_failing_store_is_logged_and_its_details_are_kept_from_the_user(memory, mounted, caplog):
    client = mounted()
    memory.close()
    page = visit(client, "")
    assert page.status == 503 and "is closed" not in page.text and "is closed" in caplog.text


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tiered_memory.ui")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r'pip install "llm-tiered-memory\[ui\]"'):
        importlib.import_module("tiered_memory.ui")
