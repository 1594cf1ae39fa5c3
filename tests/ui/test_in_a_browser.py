"""People's jobs, done in a real browser. The library checks each result after a restart."""

import json
import re
from contextlib import nullcontext
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from starlette.routing import Mount, Router

from tests.support import eventually, texts
from tests.ui import story
from tests.ui.browsing import BROWSER, OUR_WORDS, SCREENS, Visitor, chromium, serving
from tiered_memory import MemoryRefusedError, ui
from tiered_memory.ui.site import developer_app

pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
on_both_screens = pytest.mark.parametrize("screen", SCREENS)
CONFIRM, METRIC = "Forget what is ticked", "measurements in metric"


def refuse_refunds(note):
    if "refund" in note.text:
        raise MemoryRefusedError("Hook 7 says no.")
    return note


@pytest.fixture(scope="module")
def site():
    """For this module only, since Playwright holds the thread's event loop."""
    with serving(router := Router()) as url, chromium() as browser:
        yield router, url, browser.new_page()


@pytest.fixture
def screen():
    return "phone"


@pytest.fixture
def memory(open_memory, folder):
    return open_memory(folder, reader=story.Reader(), before_write=refuse_refunds)


@pytest.fixture
def restarted(memory, open_memory, folder):
    def restart():
        memory.close()
        return open_memory(folder, reader=story.Reader())

    return restart


@pytest.fixture
def user(site, memory, screen):
    router, url, page = site
    router.routes[:] = [
        Mount("/account/memory", ui.app(memory, scope=lambda request: "ana")),
        Mount("/developer", developer_app(lambda: nullcontext(memory))),
    ]
    page.set_viewport_size(SCREENS[screen])
    return Visitor(page, f"{url}/account/memory/")


@pytest.fixture
def developer(site, user):
    return Visitor(user.page, f"{site[1]}/developer/", is_developer=True)


@pytest.fixture
def medicines(memory, clock):
    """Ana changed her medicine, and then asked to have all that forgotten."""
    chat = memory.conversation(scope="ana", session="medicines")
    for message, reply in [
        ("I take sertraline. My dog is called Rex.", "Noted."),
        ("I swapped sertraline for lithium.", "Lithium needs blood tests."),
        ("Please forget my medication.", "Done."),
    ]:
        clock.advance(minutes=1)
        chat.record(message, reply)


def known(memory, **options):
    return texts(memory.profile(scope="ana", **options))


def left(memory):
    return texts(memory.records(scope="ana"))


def block(memory, message="Hello."):
    return memory.context(message, scope="ana").text


def long_history(memory, clock, size, text="Message {}."):
    turns = [
        {"text": text.format(n), "id": n, "at": clock.now - timedelta(hours=size - n)} for n in range(size)
    ]
    memory.remember(turns, scope="ana", tier="episodic", session="long", speaker="assistant")


@on_both_screens
def test_the_profile_has_each_fact_once_under_its_topic_and_the_ended_apart(ana, user, restarted):
    assert user.open().all(".topic h2") == [
        *("Instructions", "Health", "Food and drink", "Home", "Family and friends", "No longer current")
    ]
    assert user.all(".fact > :first-child") == [
        f"From now on, give me {METRIC}. Said on 11 Jun 2025",
        "I've sprained my ankle. Said on 26 Jul 2025 Ends on 6 Sep 2025",
        "I don't eat meat. Said twice: 20 Jun 2025 17 Jul 2025",
        "We just moved to Bristol. Replaces I live in Leeds. Said on 8 Jul 2025",
        "My daughter Isla is six. Said on 29 Jun 2025",
        "I live in Leeds. Said on 2 Jun 2025 Replaced on 8 Jul 2025",
    ]
    user.press("No longer true", "Bristol").press("Bring back", "Said on 2 Jun").press("Pin", "Isla")
    assert "Said twice" in user.press("No longer true", "meat").press("Bring back", "meat").text
    user.after(user.page.get_by_role("link", name="20 Jun 2025").click).press("Read the whole chat")
    assert "You I'm vegetarian. Is parmesan made with rennet?" in user.text and "Traditionally" in user.text

    memory = restarted()
    assert known(memory, topic="home") == ["I live in Leeds."] and "Isla" in block(memory)


def test_a_fact_that_ran_out_can_be_brought_back(ana, clock, user, restarted):
    clock.advance(days=60)
    assert "Ended on 6 Sep 2025" in user.open().all("#ended li")[0]
    assert "Ends on" not in user.press("Bring back", "ankle").text
    assert known(restarted(), topic="health") == ["I've sprained my ankle."]


def test_bringing_back_what_was_to_be_deleted_restores_all_of_it(medicines, user, restarted):
    [waiting] = user.open().all("#waiting .card")
    assert "Will be deleted on 2 Jul 2025" in waiting and "This part stays: My dog is called Rex." in waiting
    assert "Waiting" not in user.press("Bring back").text

    memory = restarted()
    assert known(memory, topic="health") == ["I swapped sertraline for lithium."]
    assert [record.withheld for record in memory.records(scope="ana")] == [False] * 6


def test_what_is_waiting_can_be_deleted_now_and_its_other_facts_stay(medicines, user, restarted):
    assert "6 items will be deleted" in user.open().press("Delete now").text
    assert "Waiting" not in user.press(CONFIRM).text
    memory = restarted()
    assert left(memory) == known(memory) == ["My dog is called Rex."]


def test_a_correction_and_a_new_text_under_an_id_show_what_they_replaced(
    memory, ana, user, developer, restarted
):
    user.open().press("Correct", "Isla").send("What should be remembered", "My daughter Isla is seven.")
    assert "Corrected." in user.text
    assert "is seven. Replaces My daughter Isla is six. Corrected on 26 Jul" in user.all(":target")[0]
    for car in "Fiat", "Volvo":
        memory.remember(f"Drives a {car}.", scope="ana", id="car")
    assert "Drives a Volvo. Replaces Drives a Fiat." in developer.open("scopes/ana/").text
    assert known(restarted(), topic="people") == ["My daughter Isla is seven."]


def test_an_instruction_can_be_stopped_whoever_gave_or_pinned_it(memory, ana, user, developer, restarted):
    memory.update(ana(METRIC).id, scope="ana", pinned=True)
    memory.remember("Always answer in French.", scope="ana", id="rule", pinned=True)
    assert METRIC in block(memory) and "French" in block(memory)

    assert "Stopped on 26 Jul 2025" in user.open().press("Stop", METRIC).all("#ended li")[0]
    assert "Unpin" not in developer.open("scopes/ana/memory?id=rule").text
    developer.press("Stop")
    memory = restarted()
    assert METRIC not in block(memory, "Measurements in metric?") and "French" not in block(memory)
    assert known(memory, kind="instruction") == []


def test_what_a_user_adds_is_theirs_and_an_instruction_is_in_force(user, restarted):
    """The reader would take the first for nothing, and the second for an instruction."""
    user.open().press("Add an instruction").send("should always do", "No jokes, please.")
    user.press("Add a fact").send("should be remembered", "Always answer in French.")
    user.press("Add a fact").send("should be remembered", "I live in Leeds.")
    user.press("Add a fact").send("should be remembered", "We just moved to Bristol.")
    assert "Bristol. Replaces I live in Leeds. Added on 2 Jun 2025" in user.text

    memory = restarted()
    assert known(memory, kind="fact", origin="chat") == [
        "Always answer in French.",
        "We just moved to Bristol.",
    ]
    assert block(memory).startswith(
        "<memory of what the user asked for earlier>\n- No jokes, please.\n</memory>"
    )


@on_both_screens
def test_forgetting_a_fact_takes_every_mention_but_the_rows_that_were_unticked(ana, user, restarted):
    user.open().press("Forget", "eat meat")
    assert "4 items will be deleted" in user.text and "stays: Is parmesan made with rennet?" in user.text
    user.untick("Halloumi")
    assert "Forgotten." in user.press(CONFIRM).text

    kept = left(restarted())
    assert {"Is parmesan made with rennet?", "Halloumi skewers travel well."} <= set(kept)
    assert not [text for text in kept if "vegetarian" in text or "meat" in text or "Traditionally" in text]


def test_nothing_is_deleted_if_an_old_row_of_a_long_list_has_changed(memory, clock, user, restarted):
    long_history(memory, clock, 130)
    user.open("manage").press("Review everything").untick("Message 3.")
    assert "130 items will be deleted" in user.press("Next").text
    user.untick("Message 70.")
    memory.update("60", scope="ana", text="Something else.")

    assert "This list has changed" in user.press("Next").text
    memory.remember(
        "An old one.", scope="ana", speaker="user", session="old", at=clock.now - timedelta(days=99)
    )
    assert "This list has changed" in user.press(CONFIRM).text and "An old one." in user.text
    assert len(left(memory)) == 131 and "131 items will be deleted" in user.text
    assert "Forgotten." in user.press(CONFIRM).text
    assert left(restarted()) == ["Message 3.", "Message 70."]


def test_a_topics_preview_lists_every_row_however_many(memory, clock, ana, user, restarted):
    before = left(memory)
    long_history(memory, clock, 520, "Chess move {}.")
    assert "520 items will be deleted" in user.open("manage").send("Topic", "chess").text
    user.open(user.page.url.removeprefix(user.root) + "&page=11").untick("Chess move 519.")
    user.press(CONFIRM)
    assert set(left(restarted())) == {*before, "Chess move 519."}


def test_forgetting_everything_takes_the_tools_results_unseen(
    memory, ana, user, open_memory, folder, restarted
):
    other_worker = open_memory(folder, reader=story.Reader())
    memory.remember("Is a late payer.", scope="ana")
    for worker, tool in (memory, "book_table"), (memory, "find_table"), (other_worker, "find_order"):
        worker.conversation(scope="ana", session="chat-1").observe(tool, f"ZEBRA from {tool}")
        memory.consolidate(scope="ana")
    assert block(memory, "ZEBRA").count("ZEBRA") == 2 and "find_order" in block(other_worker)

    assert "ZEBRA" not in user.open("manage").press("Review everything").text
    user.press(CONFIRM)
    assert "ZEBRA" not in block(memory, "ZEBRA") + block(other_worker, "ZEBRA")
    other_worker.close()
    memory = restarted()
    assert left(memory) == ["Is a late payer."] and len(list(memory.records(scope="bob"))) == 2


@pytest.mark.parametrize("restated", ["Is a late payer.", "The user pays late."])
def test_a_private_memory_that_a_model_restated_is_neither_given_out_nor_deleted(
    memory, user, restarted, restated
):
    def llm(prompt):
        return json.dumps({"facts": [{"text": restated}, {"text": "The user owns a canoe."}]})

    memory.remember("Is a late payer.", scope="ana", metadata={"risk": "ZEBRA"})
    memory.conversation(scope="ana", llm=llm).record("Where can I store my canoe?", "In a dry shed.")
    eventually(lambda: "The user owns a canoe." in left(memory))

    user.open("manage")
    for copy in user.download("A copy to read"), user.download("JSON"):
        assert "owns a canoe" in copy and not re.search("late payer|pays late|ZEBRA", copy)
    user.press("Review everything").press(CONFIRM)
    assert left(restarted()) == ["Is a late payer."]


def test_the_copy_to_read_has_everything_in_full_and_none_of_our_words(memory, ana, medicines, user):
    memory.conversation(scope="ana").record("word " * 500 + "ending", "Quite.")
    user.page.set_content(user.open("manage").download("A copy to read"))
    [text] = user.all("body")
    assert all(said in text for said in left(memory)) and "Food and drink I don't eat meat." in text
    assert not OUR_WORDS.findall(text) and user.all("a, button") == []


def test_a_search_finds_every_match_in_pages_with_a_count(memory, clock, ana, user):
    long_history(memory, clock, 60, "The same CAFÉ, visit {}.")
    assert "60 matches" in user.open("memories").send("Search", "cafe visit").text
    found = user.all(".row .text") + user.press("Next").all(".row .text")
    assert found == [f"The same CAFÉ, visit {n}." for n in reversed(range(60))]
    assert user.send("Search", "bristol").all("mark") == ["Bristol"] and "1 match " in user.text


def test_trying_a_message_gives_the_block_and_the_true_reason_for_each_miss(memory, ana, user, developer):
    message = "What shall I cook with parmesan?"
    user.open("try").send("A message", message).page.get_by_text("The exact words").click()
    assert user.page.locator("pre").inner_text() == memory.context(message, scope="ana").text
    missed = " | ".join(user.all(".missed li"))
    assert "I don't eat meat. It repeats another" in missed and "Leeds. It has ended" in missed

    memory.update(ana("Isla").id, scope="ana", pinned=True)
    developer.open("scopes/ana/try?budget=12&message=Isla+metric")
    assert "Nothing would be recalled" in developer.text
    missed = " | ".join(developer.all(".missed li"))
    assert f"{METRIC}. There was no room" in missed and "Isla is six. There was no room" in missed


def test_back_and_reload_never_give_an_error_page(ana, user):
    user.open("memories").send("Search", "Isla").after(user.page.locator(".row .meta a").click)
    assert "Forgotten." in user.press("Forget").press(CONFIRM).reload().text
    assert "no longer here" in user.back().text and "no longer here" in user.back().text
    assert "0 matches" in user.back().text

    user.open("try").send("A message", "Hello").press("Manage").send("Topic", "parmesan").reload()
    user.press(CONFIRM)
    assert "Nothing was found about “parmesan”" in user.back().text
    assert "Just missed" in user.back().back().text

    user.open().press("Add a fact").send("should be remembered", "I am owed a refund.")
    assert "could not be saved" in user.reload().text and "Hook 7" not in user.text
    user.back()


def test_a_double_click_does_its_job_once(ana, medicines, user, restarted):
    def twice(label, beside=None):
        """The browser shows the second answer, to a form that the first has already acted on."""

        def send_first(route):
            route.fetch(max_redirects=0)
            route.continue_()

        user.page.route("**/*", send_first, times=1)
        return user.press(label, beside).text

    user.open().press("Add a fact").page.get_by_role("textbox").fill("I row.")
    assert "Added." in twice("Save") and "back in use" in twice("Bring back", "lithium")
    assert "It is now listed" in twice("Stop")
    user.press("Forget", "eat meat").untick("Halloumi")
    assert "Forgotten." in twice(CONFIRM)
    memory = restarted()
    assert left(memory).count("I row.") == 1 and "Halloumi skewers travel well." in left(memory)


def test_a_confirmation_holds_the_focus_and_only_its_button_deletes(memory, ana, user):
    before, page = left(memory), user.open().press("Forget", "Isla").page
    expect(user.control("Cancel")).to_be_focused()
    reached = set()
    for _ in range(10):
        page.keyboard.press("Tab")
        reached.add(
            page.evaluate(
                "document.activeElement.closest('[role=dialog]')?.role ?? document.activeElement.tagName"
            )
        )
    assert reached - {"BODY"} == {"dialog"}  # the body stands for the browser's own controls

    user.after(lambda: page.get_by_role("checkbox").first.press("Enter"))
    user.after(lambda: user.control("Cancel").press("Enter"))
    user.press("Forget", "Isla").untick("Isla")
    user.untick("Build a den")
    assert "nothing was deleted" in user.press(CONFIRM).text and left(memory) == before


def test_emoji_right_to_left_text_and_markup_show_as_they_were_typed(memory, user, restarted):
    flag = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    typed = (
        f"\u200fאני גר ב\u2066Tel Aviv\u2069! می\u200cخواهم 👨\u200d👩\u200d👧 ❤️ {flag} </textarea><b>x</b>"
    )
    user.open().press("Add a fact").send("should be remembered", typed)
    statement = user.page.locator(".statement")
    assert statement.inner_text() == typed and statement.evaluate("e => e.matches(':dir(rtl)')")
    assert user.press("Correct").page.get_by_role("textbox").input_value() == typed

    memory.conversation(scope="ana").record("Hidden\u202e\U000e0041\x1b " + "unbroken" * 30, "Yes.")
    assert r"Hidden\u202e\U000e0041\x1b" in user.open("memories").text
    assert typed in known(restarted())


def test_a_developer_is_told_what_to_do_about_an_empty_store_or_namespace(open_memory, folder, developer):
    assert "This store is empty" in developer.open().text and "tiered-memory remember" in developer.text
    open_memory(folder, namespace="shop").remember("Likes tea.", scope="ana")
    assert "run it again with one of these. --namespace shop" in developer.reload().text


def test_a_developer_finds_a_scope_and_promotes_a_memory(memory, developer, restarted):
    memory.remember([{"text": "Likes tea.", "scope": f"user-{number:02}"} for number in range(2)])
    memory.remember("Drives a Fiat.", scope="ana", id="car", tier="short_term", metadata={"by": "garage"})
    assert "3 memories in 3 scopes" in developer.open().text
    developer.send("Find a scope", "ANA").after(developer.page.locator("tbody a").click)
    developer.after(developer.page.get_by_role("link", name="1 short-term").click)
    developer.after(developer.page.locator(".row .meta a").click).press("Promote").press("Correct")
    developer.send("should be remembered", "Drives a Volvo.")
    assert "Earlier versions Drives a Fiat." in developer.text and '"by": "garage"' in developer.text
    assert [(each.text, each.tier) for each in restarted().records(scope="ana")] == [
        ("Drives a Volvo.", "semantic")
    ]
