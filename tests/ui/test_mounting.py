"""The page inside an application: who sees what, and which requests are refused."""

import importlib
import sys
from functools import partial

import pytest
from fastapi import HTTPException
from fastapi.responses import RedirectResponse
from starlette.testclient import TestClient

from tests.support import texts
from tests.ui.crawling import confirmed, crawl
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
        {"text": "ZEBRA parmesan event", "id": "event", "tier": "episodic", "session": "chat-2"},
        {"text": "ZEBRA parmesan steps", "id": "steps", "tier": "procedural", "withheld": True},
    ]
    for note in notes:
        withheld = note.pop("withheld", None)
        memory.update(memory.remember(note, scope="ana").id, scope="ana", withheld=withheld)
    observed = memory.conversation(scope="ana", session="chat-2").observe("crm", "ZEBRA parmesan lookup")
    return [observed.id, *(note["id"] for note in notes)]


def test_a_user_sees_neither_the_applications_memories_nor_another_users(secrets, mounted):
    client = mounted()
    pages = crawl(client, "")
    for words in ("parmesan", "Where do I live?", "zebra", "bees"):
        pages.append(client.get("try", params={"message": words, "scope": "bob"}))
        pages.append(client.get("memories", params={"q": words, "origin": "application"}))
        pages.append(client.get("forget", params={"topic": words}))
    pages += [client.get("memories?origin=application"), client.get("memories?session=chat-2")]

    assert sum("/download" in page.url.path and "limestone" in page.text for page in pages) == 2
    for page in pages:
        assert page.status_code == 200 and page.url.path.startswith("/account/memory/")
        assert "ZEBRA" not in page.text and "keep bees" not in page.text, page.url


def test_nor_its_words_in_the_history_of_their_own_nor_the_id_of_what_they_contradict(memory, mounted):
    memory.remember("ZEBRA placeholder", scope="ana", id="turn")
    memory.remember("I live in Leeds.", scope="ana", id="ZEBRA")
    memory.remember("We just moved to Bristol.", scope="ana", id="turn", speaker="user", session="may")
    pages = crawl(mounted(), "")
    assert "Bristol" in str(texts(pages)) and "ZEBRA" not in str(texts(pages))


def test_a_user_cannot_reach_them_by_id(memory, secrets, mounted, stored):
    client, before = mounted(), stored()
    bobs = [each.id for each in (*memory.records(scope="bob"), *memory.profile(scope="bob"))]
    for id in (*secrets, *bobs):
        responses = [client.get(place, params={"id": id}) for place in ("memory", "write", "forget")]
        responses.append(client.post("write", params={"id": id}, data={"text": "Mine now.", "scope": "bob"}))
        for to in "pinned", "unpinned", "restored", "ended":
            responses.append(client.post("change", params={"id": id, "to": to}, follow_redirects=True))
        assert {response.url.params["done"] for response in responses} == {"gone"}, id
        client.post("forget", params={"id": id})
    assert stored() == before


def test_forgetting_a_topic_or_everything_spares_them(memory, secrets, mounted):
    def ids():
        return {record.id for record in memory.records(scope="ana")}

    _, *own = secrets  # the first is the result of a tool that her chat called
    assert "Forgotten." in confirmed(mounted(), "forget?topic=parmesan").text and ids() > set(own)
    assert "Forgotten." in confirmed(mounted(), "forget?all=1").text
    assert ids() == set(own)
    assert len(list(memory.records(scope="bob"))) == 2


def test_the_application_can_show_what_it_stored_too(secrets, mounted):
    page = mounted(origin=None).get("").text
    assert "parmesan offers upset her" in page and "Stored by the application" in page


def test_a_user_cannot_reword_the_assistants_reply(memory, ana, mounted):
    *_, reply = memory.records(scope="ana")
    response = mounted().post("write", params={"id": reply.id}, data={"text": "You get a refund."})
    assert "could not be saved" in response.text and memory.get(reply.id, scope="ana") == reply


def test_the_scope_function_may_be_async_and_sees_the_applications_state(ana, mounted):
    async def user(request):
        return request.app.state.user

    client = mounted(user)
    client.app.state.user = "bob"
    assert "bees" in client.get("memories").text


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
    send = partial(mounted().post, "write", params={"id": message.id})
    for headers in [
        {"origin": "http://other.example"},
        {"origin": "http://testserver:81"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site", "origin": "http://testserver"},
    ]:
        assert send(data={"text": "Changed."}, headers=headers).status_code == 403, headers
    assert memory.get(message.id, scope="ana") == message
    for text, headers in [
        ("One.", {"origin": "http://testserver"}),
        ("Behind a proxy.", {"origin": "https://public.example", "sec-fetch-site": "same-origin"}),
    ]:
        send(data={"text": text}, headers=headers)
        assert memory.get(message.id, scope="ana").text == text


def test_another_site_may_link_to_the_page_but_not_read_it(memory, mounted):
    client = mounted()
    linked = client.get("", headers={"sec-fetch-site": "cross-site"})
    assert linked.status_code == 200 and linked.headers["cache-control"] == "no-store"
    assert "default-src 'none'" in linked.headers["content-security-policy"]
    assert client.get("download", headers={"origin": "http://other.example"}).status_code == 403


def test_a_change_never_leads_away_from_the_page(memory, mounted):
    message, _ = memory.conversation(scope="ana").record("Hello there.", "Hello.")
    query = {"id": message.id, "to": "pinned", "back": "//other.example/?place=x"}
    response = mounted().post("change", params=query, follow_redirects=False)
    assert response.headers["location"].startswith("./?")


def test_a_failing_store_is_logged_and_its_details_are_kept_from_the_user(memory, mounted, caplog):
    client = mounted()
    memory.close()
    page = client.get("")
    assert page.status_code == 503 and "is closed" not in page.text and "is closed" in caplog.text


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tiered_memory.ui")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r'pip install "llm-tiered-memory\[ui\]"'):
        importlib.import_module("tiered_memory.ui")
