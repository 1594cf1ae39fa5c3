"""What the page shows and changes, where no browser is needed to tell."""

import json
from contextlib import nullcontext
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from tests.support import texts
from tests.ui import story
from tests.ui.crawling import confirmed, crawl, links
from tiered_memory import Settings
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.tools import ALL
from tiered_memory.ui.site import developer_app


@pytest.fixture
def developer(memory):
    return TestClient(developer_app(lambda: nullcontext(memory)))


def test_scopes_are_paged(memory, developer):
    memory.remember([{"text": "Likes tea.", "scope": f"user-{number:02}"} for number in range(51)])
    first = developer.get("/")
    assert "user-49" in first.text and "user-50" not in first.text
    assert "user-50" in developer.get(links(first)[-1]).text


def test_a_long_profile_is_paged_and_an_emptied_page_gives_the_last(memory, developer):
    memory.remember([f"Fact {number}." for number in range(51)], scope="ana")
    assert "Fact 0." not in developer.get("/scopes/ana/").text
    assert all("Fact 0." in developer.get(f"/scopes/ana/?page={number}").text for number in (2, 3))


def test_chats_are_listed_newest_first_and_each_reads_downwards(ana, mounted):
    order = ["Bristol", "limestone", "vegetarian", "Traditionally", "Leeds", "few trips"]
    assert sorted(order, key=mounted().get("memories").text.index) == order


def test_memories_are_filtered_and_a_change_leads_back_to_its_page(memory, clock, developer):
    notes = [{"text": f"Note {n}.", "id": n, "at": clock.now - timedelta(days=n)} for n in range(60)]
    memory.remember(notes, scope="ana", tier="procedural")
    memory.remember("Likes tea.", scope="ana", at=clock.now - timedelta(days=55))

    second = developer.get("/scopes/ana/memories?tier=procedural&page=2")
    [forget] = (link for link in links(second) if "forget" in link.path and link.params["id"] == "55")
    after = confirmed(developer, forget).text
    assert [n for n in range(60) if f"Note {n}." in after] == [50, 51, 52, 53, 54, 56, 57, 58, 59]
    assert "Likes tea." not in after
    days = developer.get("/scopes/ana/memories?since=2025-05-31&until=2025-06-01").text
    assert [n for n in range(60) if f"Note {n}." in days] == [1, 2]


def test_dates_are_in_the_users_time_zone(ana, mounted):
    page = mounted(timezone=lambda request: "-10:00").get("memories?since=2025-06-01&until=2025-06-01").text
    assert "1 Jun 2025, 23:00" in page and "Leeds" in page


def test_what_the_application_withheld_is_listed_with_no_date(memory, ana, mounted):
    memory.update(turn := ana("Isla").source, scope="ana", withheld=True)
    assert "Kept until it is deleted" in mounted().get("").text
    mounted().post("change", params={"id": turn, "to": "restored"})
    assert ana("Isla").source == turn


def test_what_a_model_saved_stays_the_users_when_they_correct_it(memory, mounted):
    binding = Binding(memory, "ana", None, {})
    ALL[0].run(binding, binding.conversation(), "The user has a cat.")
    [saved] = memory.profile(scope="ana", origin="chat")
    mounted().post("write", params={"id": saved.id}, data={"text": "I have two cats."})
    [fact] = memory.profile(scope="ana", origin="chat")
    assert (fact.id, fact.text, fact.replaces) == (saved.id, "I have two cats.", saved.text)


def test_what_a_user_writes_has_its_secrets_removed_and_yields_to_a_request(memory, ana, mounted):
    mounted().post("write", data={"text": "I pay for lithium with 4111 1111 1111 1111."})
    mounted().post("write", params={"id": ana("Isla").id}, data={"text": "Isla has 4111 1111 1111 1111."})
    assert "4111" not in ana("lithium").text + ana("Isla has").text
    memory.conversation(scope="ana").record("Please forget my medication.", "Done.")
    assert "lithium" not in str(texts(memory.profile(scope="ana")))


def test_an_added_instruction_holds_where_none_are_noticed_and_after_a_correction(open_memory, mounted):
    store = open_memory(reader=story.Reader(), settings=Settings(notice_facts=False))
    mounted(store=store).post("write?kind=instruction", data={"text": "No jokes."})
    [rule] = store.profile(scope="ana")
    mounted(store=store).post("write", params={"id": rule.id}, data={"text": "No puns."})
    assert "asked for earlier>\n- No puns.\n" in store.context("Hello.", scope="ana").text


def test_a_change_just_before_the_commit_stops_the_deletion(open_memory, mounted):
    class Interrupted(story.Reader):
        def concerns(self, topic, text):
            if text == "Chess is fun." and (asked.append(text) or len(asked) == 2):  # while confirming
                store.conversation(scope="ana").record("Chess is hard.", None)
            return super().concerns(topic, text)

    asked, store = [], open_memory(reader=Interrupted())
    store.conversation(scope="ana").record("Chess is fun.", None)
    assert "This list has changed" in confirmed(mounted(store=store), "forget?topic=chess").text
    assert len(list(store.records(scope="ana"))) == 2


def test_a_download_can_be_imported(memory, ana, mounted, open_memory, tmp_path):
    mounted().post("write?kind=instruction", data={"text": "No jokes."})
    response = mounted().get("download?format=jsonl")
    assert response.headers["content-disposition"].startswith("attachment")
    (tmp_path / "saved").write_bytes(response.content)
    other = open_memory(reader=story.Reader())
    assert other.import_jsonl(tmp_path / "saved") == 15
    assert other.profile(scope="ana") == memory.profile(scope="ana")


def test_the_unscoped_memories_are_downloaded_and_forgotten_apart_from_the_scopes(memory, developer):
    memory.remember([{"text": "No scope.", "id": "x"}, {"text": "Ana's.", "id": "x", "scope": "ana"}])
    assert json.loads(developer.get("/scopes/~/download?format=jsonl").text)["text"] == "No scope."
    confirmed(developer, "/scopes/~/forget?all=1")
    assert list(memory.stats()) == ["ana"]


def test_looking_changes_nothing(ana, developer, stored):
    before, pages = stored(), crawl(developer, "/")
    for place in "try?message=parmesan", "memories?q=Leeds", "forget?topic=parmesan":
        pages.append(developer.get(f"/scopes/ana/{place}"))
    assert {page.status_code for page in pages} == {200} and "will be deleted" in pages[-1].text

    changes = {address for page in pages for address in links(page, "action") if "/change" in address.path}
    assert {developer.get(address).status_code for address in changes} == {405}
    assert stored() == before


@pytest.mark.parametrize("name", ["a/b?c#d&e=%2F ~", "..", '"><b>x</b>{{7*7}}', "line\nbreak\x00 é\u202e"])
def test_any_name_works_as_a_scope_an_id_and_a_session_and_stays_text(memory, developer, name):
    text = "</textarea><script>alert(1)</script> I live in <b>Oslo</b>\u202e\x1b"
    memory.remember(text, scope=name, id=name, speaker=name, metadata={name: name})
    memory.conversation(scope=name, session=name).record(text, text)

    pages = [page for page in crawl(developer, "/") if "format" not in page.url.params]
    form = next(page for page in pages if "/write" in page.url.path and page.url.params.get("id") == name)
    for place, field in ("try", "message"), ("memories", "q"), ("forget", "topic"):
        pages.append(developer.get(form.url.join(place), params={field: text}))
    for page in pages:
        assert page.status_code == 200 and "<script" not in page.text and "<b>x" not in page.text
        assert "/write" in page.url.path or not set(page.text) & set("\x00\x1b\u202e"), page.url
    developer.post(links(form, "action")[0], data={"text": "Lives in Bergen."})
    assert memory.get(name, scope=name).text == "Lives in Bergen."


def test_a_long_memory_is_shortened_in_lists_and_whole_on_its_own_page(memory, mounted):
    record = memory.remember("word " * 5_000 + "ending", scope="ana", tier="semantic")
    client = mounted(origin=None)
    assert all(len(client.get(place).text) < 20_000 for place in ("", "memories", "forget?all=1"))
    assert "word <mark>ending</mark>" in client.get("memories?q=ending").text
    assert "word ending" in client.get("memory", params={"id": record.id}).text


def test_a_mangled_address_still_gets_a_page(ana, mounted):
    client = mounted()
    for address in [
        *("memories?page=-1", "memories?page=999999", "memories?since=soon&until=9999-12-31&tier=attic"),
        *("memories?q=%2B%2B", "try?message=hi&budget=lots", "forget", "forget?topic=+", "forget?hold=none"),
        *("memory", "memory?id=gone&back=memory%3Fid%3Dgone", "write?id=gone"),
    ]:
        page = client.get(address)
        assert page.status_code == 200 and page.url.path.startswith("/account/memory/"), address
    assert "could not be saved" in client.post("write", data={"text": " "}).text
