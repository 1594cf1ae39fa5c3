"""What the page shows and changes, through its own links and forms."""

import html
import json
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from tests.support import texts
from tests.ui.visiting import crawl, visit
from tiered_memory import MemoryRefusedError, ui


def test_scopes_are_counted_by_tier_searched_and_paged(memory, developer):
    memory.remember([{"text": "Likes tea.", "scope": f"user-{number:02}"} for number in range(55)])
    memory.remember(["One.", "Two."], scope="user-07", tier="procedural")

    first = visit(developer, "/")
    assert "57 memories in 55 scopes" in first.text and "user-07 0 0 1 0 2 3" in first.text
    assert "user-50" not in first.text and "user-50" in first.follow("Next").text
    found = visit(developer, "/", q="USER-07")
    assert "user-08" not in found.text
    assert "1 semantic 2 procedural" in found.follow("user-07").text


def test_the_profile_shows_each_fact_with_its_exchange_and_what_it_replaced(ana, mounted):
    page = visit(mounted(), "")
    assert page.text.index("keep your answers short") < page.text.index("Facts") < page.text.index("Bristol")
    assert "Replaces I live in Leeds." in page.text
    assert "You I'm vegetarian. Is parmesan made with rennet? Assistant Traditionally it is." in page.text
    assert "<mark>I&#39;m vegetarian.</mark>" in page.html


def test_a_fact_is_corrected_pinned_promoted_and_forgotten(memory, ana, mounted):
    diet, home = ana("vegetarian"), ana("Bristol")

    page = visit(mounted(), "").send("correct", diet.id, text="I'm vegan.\r\nStrictly. ")
    assert "Corrected." in page.text and "I'm vegan. Strictly. Replaces I'm vegetarian." in page.text
    assert "Is parmesan made with rennet?" in page.text
    assert ana("vegan").text == "I'm vegan.\nStrictly."
    page = page.send("pin", diet.id)
    assert ana("vegan").pinned
    page = page.send("unpin", diet.id).send("promote", home.id)
    assert not ana("vegan").pinned and memory.get(home.id, scope="ana").tier == "semantic"
    page = page.send("forget", diet.id)
    assert "Forgotten." in page.text and "vega" not in page.text and "vegetarian" not in page.text
    assert "Is parmesan made with rennet?" in texts(memory.records(scope="ana"))


def test_a_memory_shows_its_versions_and_moves_up_a_tier(memory, developer):
    memory.remember("Drives a Fiat.", scope="ana", id="car", tier="short_term", metadata={"by": "garage"})
    page = visit(developer, "/scopes/ana/memory", id="car").send("correct", text="Drives a Volvo.")
    assert "Earlier versions Drives a Fiat." in page.text and '"by": "garage"' in page.text
    assert "Tier Semantic" in page.send("promote").text
    assert "Nothing is remembered yet." in page.send("forget").text
    assert page.send("forget").status == 404


def test_chats_are_listed_newest_first_and_each_reads_downwards(ana, mounted):
    page = visit(mounted(), "memories")
    order = ["Bristol", "limestone", "vegetarian", "Traditionally", "Leeds", "few trips", "short", "Will do"]
    assert sorted(order, key=page.text.index) == order
    chat = page.follow("Whole chat")
    assert chat.text.index("Bristol") < chat.text.index("limestone") and "Leeds" not in chat.text


def test_a_reply_is_shown_with_the_message_that_it_answers(memory, ana, mounted):
    reply = next(record for record in memory.records(scope="ana") if record.text == "Will do.")
    assert "keep your answers short. Assistant Will do." in visit(mounted(), "memory", id=reply.id).text


def test_memories_are_filtered_and_paged_and_a_change_leads_back_to_its_page(memory, clock, developer):
    notes = [{"text": f"Note {n}.", "id": n, "at": clock.now - timedelta(days=n)} for n in range(60)]
    memory.remember(notes, scope="ana", tier="procedural")
    memory.remember("Likes tea.", scope="ana", at=clock.now - timedelta(days=55))

    first = visit(developer, "/scopes/ana/memories").send("memories", tier="procedural")
    assert "Note 49." in first.text and "Note 50." not in first.text
    second = first.follow("Older").send("forget", "55")
    assert "Page 2" in second.text and "Note 54." in second.text and "Note 55." not in second.text
    assert "Likes tea." not in second.text
    days = first.send("memories", since="2025-05-31", until="2025-06-01")
    assert [n for n in range(60) if f"Note {n}." in days.text] == [1, 2]


def test_dates_are_in_the_users_time_zone(ana, mounted):
    client = mounted(timezone=lambda request: "-10:00")
    page = visit(client, "memories", since="2025-06-01", until="2025-06-01")
    assert "Chat on 1 Jun 2025" in page.text and "23:00" in page.text and "Leeds" in page.text


def test_a_search_finds_what_matches_and_leaves_out_what_is_in_every_block(memory, ana, mounted):
    memory.update(ana("Bristol").id, scope="ana", pinned=True)
    page = visit(mounted(), "memories").send("memories", q="parmesan")
    assert "<mark>parmesan</mark>" in page.html
    assert "Bristol" not in page.text and "answers short" not in page.text
    assert "Bristol" in page.send("memories", q="bristol").text


def test_a_withheld_turn_is_marked_and_can_be_restored(memory, ana, mounted):
    turn = ana("vegetarian").source
    memory.update(turn, scope="ana", withheld=True)
    assert "vegetarian" not in visit(mounted(), "").text

    page = visit(mounted(), "memories")
    assert "rennet? 09:00 Withheld Restore Forget" in page.text
    assert "Withheld" not in page.send("restore", turn).text
    assert ana("vegetarian").source == turn


def test_trying_a_message_shows_the_exact_block_its_tokens_and_each_signal(memory, ana, developer):
    message = "Is parmesan all right for me?"
    page = visit(developer, "/scopes/ana/try").send("try", message=message, budget="120")
    found = memory.explain(message, scope="ana", budget=120)

    assert "parmesan" in found.text or "vegetarian" in found.text
    assert html.unescape(page.html.split('block">')[1].split("</pre>")[0]) == found.text
    assert f"{found.tokens} of 120 tokens" in page.text
    assert page.tags.count("meter") > len(found.hits) + len(found.misses)
    assert all(miss.reason in page.text for miss in found.misses)


def test_forgetting_a_topic_shows_what_will_go_and_deletes_only_that(memory, ana, mounted):
    preview = visit(mounted(), "manage").send("topic", topic="parmesan")
    assert "2 memories will be deleted" in preview.text and "Traditionally it is." in preview.text
    assert len(list(memory.records(scope="ana"))) == 8

    memory.conversation(scope="ana").record("Can parmesan be frozen?", "It can.")
    again = preview.send("forget-topic")
    assert again.status == 409 and "4 memories will be deleted" in again.text
    assert "Forgotten." in again.send("forget-topic").text
    assert len(left := texts(memory.records(scope="ana"))) == 6 and "parmesan" not in str(left)


def test_forgetting_everything_shows_what_will_go_first(memory, ana, developer):
    preview = visit(developer, "/scopes/ana/manage").follow("Review everything")
    assert "8 memories will be deleted" in preview.text and "limestone" in preview.text
    memory.remember("Likes tea.", scope="ana")
    again = preview.send("forget-everything")
    assert again.status == 409 and "9 memories will be deleted" in again.text
    assert "This scope is empty." in again.send("forget-everything").text
    assert memory.scopes() == ["bob"]


def test_a_download_can_be_imported(memory, ana, developer, open_memory, tmp_path):
    response = developer.get("/scopes/ana/download")
    assert response.headers["content-disposition"].startswith("attachment")
    (tmp_path / "saved").write_bytes(response.content)
    other = open_memory(embedder=None)
    assert other.import_jsonl(tmp_path / "saved") == 8
    assert other.profile(scope="ana") == memory.profile(scope="ana")


def test_the_unscoped_memories_are_downloaded_and_forgotten_apart_from_the_scopes(memory, developer):
    memory.remember([{"text": "No scope.", "id": "x"}, {"text": "Ana's.", "id": "x", "scope": "ana"}])
    page = visit(developer, "/").follow("No scope").follow("Manage")
    assert json.loads(page.follow("Download").html)["text"] == "No scope."
    page.follow("Review everything").send("forget-everything")
    assert list(memory.stats()) == ["ana"]


def test_looking_changes_nothing(memory, ana, developer, stored):
    before = stored()
    pages = crawl(developer, "/")
    pages += [
        visit(developer, f"/scopes/ana/{place}") for place in ("try?message=parmesan", "memories?q=Leeds")
    ]
    pages.append(preview := visit(developer, "/scopes/ana/topic", topic="parmesan"))
    assert {page.status for page in pages} == {200} and "will be deleted" in preview.text

    forms = {address: fields for page in pages for method, address, fields in page.forms if "?" in address}
    assert len(forms) > 30 and {developer.get(address).status_code for address in forms} == {405}
    assert stored() == before


@pytest.mark.parametrize("name", ["a/b?c#d&e=%2F ~", "..", '"><b>x</b>{{7*7}}', "line\nbreak\x00 é\u202e"])
def test_any_name_works_as_a_scope_an_id_and_a_session_and_stays_text(memory, developer, name):
    text = "</textarea><script>alert(1)</script> I live in <b>Oslo</b>\u202e\x1b"
    memory.remember(text, scope=name, id=name, speaker=name, metadata={name: name})
    memory.conversation(scope=name, session=name).record(text, text)

    pages = [page for page in crawl(developer, "/") if not page.url.endswith("/download")]
    listing = next(page for page in pages if page.url.endswith("/memories"))
    pages += [listing.follow("Try a message").send("try", message=text), listing.send("memories", q=text)]
    pages.append(listing.follow("Manage").send("topic", topic=text))
    for page in pages:
        assert page.status == 200 and "script" not in page.tags and "<b>x" not in page.html
        assert not set(page.text) & set("\x00\x1b\u202e")
    assert r"<script>alert(1)</script> I live in <b>Oslo</b>\u202e\x1b" in listing.follow("Whole chat").text
    listing.send("correct", name, text="Lives in Bergen.")
    assert memory.get(name, scope=name).text == "Lives in Bergen."


def test_a_long_memory_is_shortened_in_lists_and_whole_on_its_own_page(memory, mounted):
    record = memory.remember("word " * 5_000 + "ending", scope="ana", tier="semantic")
    client = mounted(origin=None)
    assert all(len(visit(client, place).html) < 20_000 for place in ("", "memories", "everything"))
    assert "word ending" in visit(client, "memory", id=record.id).text


def test_a_bad_address_gets_a_page_that_names_the_cause(mounted):
    client = mounted()
    for address, status, message in [
        ("memories?page=-1", 400, "The page must be a whole number"),
        ("memories?since=soon", 400, "Give a date such as"),
        ("memories?tier=attic", 400, "tier"),
        ("try?message=hi&budget=lots", 400, "The budget must be a whole number"),
        ("topic?topic=+", 400, "topic must not be empty"),
        ("memory?id=gone", 404, "may have been forgotten"),
        ("memories?page=999999", 200, "No memory matches."),
    ]:
        page = visit(client, address)
        assert page.status == status and message in page.text, address


def test_a_correction_passes_the_applications_hook(open_memory):
    def no_cards(note):
        if "4111" in note.text:
            raise MemoryRefusedError("Card numbers are not kept.")
        return note

    store = open_memory(before_write=no_cards)
    record = store.remember("Pays by card.", scope="ana", tier="semantic")
    client = TestClient(ui.app(store, scope=lambda request: "ana", origin=None))
    response = client.post("/correct", params={"id": record.id}, data={"text": "Card 4111."})
    assert response.status_code == 422 and texts(store.records(scope="ana")) == ["Pays by card."]
