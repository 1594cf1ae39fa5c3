"""Forgetting: by id, by topic, through the model's tool, and at the user's request."""

import io
from datetime import timedelta

import pytest

from tests.profile import sentences as said
from tests.profile.people import FORGET, REMEMBER, learning
from tests.profile.scripted import fact, request
from tests.profile.sentences import DOG, DRUG, FORGET_ALL, FORGET_MEDICATION, FORGET_THAT, PORTO
from tests.support import texts
from tiered_memory import InvalidInputError
from tiered_memory.conversation.obeying import FORGOTTEN, NOT_FOUND, REFUSED

DOSE, WALKS = (DRUG, "That is a common one."), (DOG, "They need long walks.")
ECHO = ("What's a good breakfast?", "Since you take sertraline, skip the grapefruit.")
REQUEST = (FORGET_MEDICATION, "I won't bring it up again.")


def shown(user):
    return [record.text for record in user.stored() if not record.withheld]


def named(name, text):
    return [{"role": "user", "name": name, "content": text}]


class TestById:
    @pytest.mark.parametrize("twice", [DRUG, said.BULLETS])
    def test_what_was_said_twice_is_gone(self, user, twice):
        user.says(twice, WALKS, twice)
        assert user.do("forget", user.fact(twice).id) == 1
        assert texts(user.stored()) == [*WALKS]

    def test_its_echoes_go_with_it_and_it_can_be_told_again(self, user):
        leaflet = ("Name an antidepressant.", "One is sertraline, I think.")
        user.says(fact("My son takes sertraline.", "children", "sertraline", value="his"))
        chat = user.says(DOSE, ECHO, "Is sertraline safe with wine?", leaflet)
        chat.observe("pharmacy", "Refill due: sertraline")
        user.uses(REMEMBER, text=fact("The user takes sertraline.", "medicine", "sertraline"))
        user.do("update", id := user.fact("I take").id, pinned=True)
        user.do("forget", id)
        assert shown(user) == texts(user.stored())
        assert shown(user) == ["My son takes sertraline.", "Understood.", ECHO[0], leaflet[0]]
        user.says(DRUG)
        assert user.fact("I take").id == id

    def test_the_other_words_of_its_message_stay(self, user):
        user.says((f"{DRUG} {DOG} Any tips for a morning routine?", "Walk first."), ("Thanks.", "Welcome."))
        drug, dog = user.profile()
        user.do("forget", drug.id)
        assert texts(user.stored()) == [f"{DOG} Any tips for a morning routine?", "Thanks.", "Welcome."]
        assert user.profile() == [dog]
        user.do("forget", dog.id)  # whose reply has gone, so that the next turn's is not taken for it
        assert texts(user.stored()) == ["Any tips for a morning routine?", "Thanks.", "Welcome."]

    def test_nothing_of_it_is_left_in_its_message(self, user):
        drowsy = fact("Sertraline makes me drowsy.", "body", "drowsy", value="sertraline")
        user.says(f"{DRUG} {DOG} {drowsy} Is sertraline safe?")
        user.do("forget", user.fact("I take").id)
        assert texts(user.stored()) == [DOG]

    def test_it_goes_from_a_question_that_a_short_answer_carries(self, user):
        user.says((DRUG, "Do you take sertraline with food?"), fact("Always!", "schedule", question="?"))
        user.do("forget", user.fact("I take").id)
        assert "sertraline" not in user.export()

    def test_it_goes_from_earlier_versions(self, user):
        user.says(DOSE, DOSE)
        user.do("update", first := user.stored()[0].id, text=DOG)
        user.do("forget", user.fact("sertraline").id)
        assert texts(user.do("history", first)) == [DOG] and "sertraline" not in user.export()

    def test_a_corrected_fact_takes_the_echoes_of_each_value(self, user):
        user.says(PORTO, ("Any walks?", "Porto has a river."))
        user.do("update", id := user.fact("Porto").id, text=said.IN_GAIA)
        user.says(("Any wine?", "Gaia has cellars."))
        user.do("update", id, text=said.IN_STIRLING)
        user.do("forget", id)
        assert texts(user.stored()) == ["Any walks?", "Any wine?"]

    def test_what_only_a_model_linked_to_it_is_withheld(self, user):
        user.says((said.INVICTA, "Lovely."), PORTO)
        user.do("forget", user.fact("Porto").id)
        assert texts(user.stored()) == user.withheld() == [said.INVICTA, "Lovely."]
        user.do("update", user.stored()[1].id, withheld=False)
        assert texts(user.profile()) == [said.INVICTA]

    def test_a_message_takes_its_reply_its_tools_results_and_what_was_learned(self, user):
        user.says(WALKS)
        (chat := user.says(llm=learning("Is being treated."))).observe("pharmacy", "Refill due on Friday")
        message, _ = chat.record(*DOSE)
        user.finish_learning()
        user.says(ECHO)
        assert user.do("forget", [message.id, "no such id"]) == 1
        assert texts(user.stored()) == [*WALKS, ECHO[0]]

    @pytest.mark.parametrize("side", [0, 1], ids=["message", "reply"])
    def test_the_models_tool_takes_the_exchange_and_its_facts(self, user, side):
        user.says(DOSE, WALKS, DOSE)
        assert user.uses(FORGET, id=user.stored()[side].id) == "Forgotten."
        assert texts(user.stored()) == [*WALKS]

    def test_a_preview_is_what_goes_at_any_size_and_some_can_be_spared(self, user):
        user.says(DOSE, WALKS)
        echoes = [f"Tip {number} for sertraline." for number in range(300)]
        user.do("remember", echoes, tier="episodic", speaker="assistant", session="tips")
        preview = user.do("preview_forget", id := user.fact("sertraline").id)
        assert texts(preview) == [*DOSE, *echoes]
        assert user.do("preview_forget", id, spare=preview[-1].id) == preview[:-1]
        user.do("forget", id, spare=preview[-1].id)
        assert texts(user.stored()) == [*WALKS, echoes[-1]]

    def test_a_deleted_pin_leaves_the_blocks(self, user):
        user.says(DOSE, WALKS, PORTO)
        pin = user.do("remember", "Is on the Pro plan.", pinned=True)
        assert "Pro plan" in user.block("Hello")
        user.do("forget", pin.id)
        assert "Pro plan" not in user.block("Hello")


class TestByTopic:
    def test_it_takes_the_topic_and_spares_its_neighbours(self, user):
        user.says((f"{said.LITHIUM} {said.ALLERGY}", "Noted."), DOSE, WALKS, ECHO)
        user.do("update", user.fact("penicillin").id, pinned=True)
        user.do("remember", fact("Prescribed: lithium.", "medicine", "lithium"))
        preview = user.do("forget_about", "my medication", dry_run=True)
        assert user.do("forget_about", "my medication") == preview
        assert texts(user.stored()) == [said.ALLERGY, said.ALLERGY, *WALKS, ECHO[0]]
        assert user.fact("penicillin").pinned

    def test_nothing_goes_if_nothing_is_about_it(self, user):
        user.says("hello", WALKS)
        assert user.do("forget_about", "my car") == []
        with pytest.raises(InvalidInputError, match="topic"):
            user.do("forget_about", " ")

    def test_an_earlier_version_goes_alone(self, user):
        for text in DRUG, "Takes nothing.":
            user.do("remember", text, id="medicines")
        assert texts(user.do("forget_about", "sertraline")) == [DRUG]
        assert texts(user.do("history", "medicines")) == ["Takes nothing."]

    def test_the_words_that_were_corrected_go_without_the_correction(self, user):
        user.says(PORTO)
        user.do("update", user.fact("Porto").id, text=said.IN_GAIA)
        user.do("forget_about", "Porto")
        assert texts(user.stored()) == texts(user.profile()) == [said.IN_GAIA]

    @pytest.mark.parametrize("topic", ["my beagle", "Pico"])
    def test_a_name_and_its_role_are_one_topic(self, user, topic):
        user.says(WALKS, "Pico ate a sock.", "The beagle snores.", DOSE)
        user.do("forget_about", topic)
        assert texts(user.stored()) == [*DOSE]


class TestRequests:
    def test_it_withholds_what_it_takes_and_itself_from_every_read(self, new_user):
        user = new_user(options={"on_event": (events := []).append})
        chat = user.says(WALKS, DOSE, ECHO)
        then = user.clock.now
        user.says(REQUEST, session=chat.session)
        assert user.withheld() == [*DOSE, ECHO[1], *REQUEST]
        [event] = [event for event in events if event.kind == "withhold"]
        assert set(event.ids) == {record.id for record in user.stored() if record.withheld}
        assert [message["content"] for message in chat.history()] == [*WALKS, ECHO[0], "[no answer]"]
        assert texts(user.profile()) == [DOG]
        assert "sertraline" not in user.everything() + user.everything(as_of=then)

    @pytest.mark.parametrize("part", range(5))
    def test_any_part_restores_the_whole_even_from_an_export(self, user, new_user, part):
        user.says((f"{DRUG} {DOG}", "Noted."), ECHO)
        before = user.profile()
        user.says(REQUEST)
        (copy := new_user()).memory.import_jsonl(io.StringIO(user.export()))
        assert texts(copy.profile()) == [DOG]
        copy.do("update", [record for record in copy.stored() if record.withheld][part].id, withheld=False)
        assert texts(copy.stored()) == shown(copy) == [f"{DRUG} {DOG}", "Noted.", *ECHO, *REQUEST]
        assert copy.profile() == before

    @pytest.mark.parametrize(
        ("mode", "left"), [("delete", [DOG]), ("ignore", [f"{DRUG} {DOG}", "Oh.", *REQUEST])]
    )
    def test_it_can_delete_or_be_ignored(self, user, mode, left):
        user.says((f"{DRUG} {DOG}", "Oh."), REQUEST, on_forget=mode)
        assert texts(user.stored()) == shown(user) == left

    def test_after_withheld_for_it_is_deleted_however_often_it_was_asked(self, new_user):
        user = new_user(withheld_for=timedelta(days=7))
        user.says(f"{DRUG} {DOG}", REQUEST)
        user.clock.advance(days=5)
        user.says(REQUEST)
        assert user.do("consolidate").expired == []
        user.clock.advance(days=1)
        assert len(user.do("consolidate").expired) == 4
        assert texts(user.stored()) == [DOG, *REQUEST] and texts(user.profile()) == [DOG]

    def test_what_the_application_withheld_stays_whatever_is_asked_later(self, user):
        user.says((f"{DRUG} {DOG}", "Noted."))
        user.do("update", dog := user.fact("beagle").id, withheld=True)
        user.says(REQUEST)
        user.clock.advance(days=400)
        user.do("consolidate")
        user.do("update", dog, withheld=False)
        assert DOG in texts(user.profile())

    @pytest.mark.parametrize("days", [0, 31])
    def test_a_fact_that_it_spared_can_be_forgotten_in_its_turn(self, user, days):
        user.says(f"{DRUG} {DOG}", REQUEST)
        user.clock.advance(days=days)
        user.do("forget", user.fact("beagle").id)
        assert "beagle" not in user.export()

    def test_what_changed_while_it_was_withheld_stays_changed(self, user):
        user.says(f"{said.BANK} {PORTO}", said.FORGET_JOB)
        user.says(said.LISBON, said.ALDER)
        user.do("update", user.stored()[-5].id, withheld=False)
        assert not user.withheld() and texts(user.profile()) == [said.LISBON, said.ALDER]

    def test_restoring_a_fact_that_it_spared_does_not_undo_it(self, user):
        user.says(f"{DRUG} {PORTO}", REQUEST)
        porto = user.fact("Porto")
        user.says(said.LISBON)
        user.do("update", porto.id, withheld=False)
        assert texts(user.profile()) == [PORTO, said.LISBON]

    def test_an_edit_of_a_withheld_message_leaves_none_of_its_old_facts(self, user):
        (chat := user.chat()).record(f"{DRUG} {DOG}", "Noted.", id="7")
        user.says(REQUEST)
        chat.record("Hello.", "Hi.", id="7")
        assert user.profile() == []

    def test_a_withheld_fact_cannot_be_pinned_into_view(self, user):
        user.says(DRUG)
        drug = user.fact("sertraline")
        user.says(REQUEST)
        with pytest.raises(InvalidInputError, match="withheld=False"):
            user.do("promote", drug.id)

    def test_a_note_that_only_used_to_be_about_it_is_still_known(self, user):
        user.uses(REMEMBER, text=DRUG)
        user.do("update", user.fact("sertraline").id, text=DOG)
        user.says(REQUEST)
        user.clock.advance(days=31)
        assert texts(user.profile()) == [DOG] and "sertraline" not in user.export()

    @pytest.mark.parametrize("mode", ["withhold", "delete"])
    def test_a_fact_that_follows_it_is_kept(self, user, mode):
        user.says(said.BANK, f"{said.FORGET_JOB} {said.ALDER}", on_forget=mode)
        assert shown(user) == texts(user.profile()) == [said.ALDER]

    @pytest.mark.parametrize("mode", ["withhold", "delete"])
    @pytest.mark.parametrize(
        ("message", "left"),
        [
            (f"{PORTO} {DRUG} {FORGET_MEDICATION}", [DOG, PORTO]),
            (f"{DRUG} {FORGET_THAT}", [DOG]),
            (f"{DRUG} {FORGET_ALL} {PORTO}", [PORTO]),
        ],
    )
    def test_it_covers_what_came_before_it_in_its_own_message(self, user, mode, message, left):
        user.says(WALKS, message, on_forget=mode)
        assert texts(user.profile()) == left

    @pytest.mark.parametrize("mode", ["withhold", "delete"])
    def test_that_is_the_last_exchange_however_often_the_request_is_recorded(self, user, mode):
        chat = user.says(WALKS, DOSE, on_forget=mode)
        for _ in range(2):
            chat.record(FORGET_THAT, "Done.", id="3")
        assert shown(user) == [*WALKS]

    def test_that_is_the_exchange_before_a_message_which_is_edited_into_a_request(self, user):
        chat = user.says(WALKS, DOSE)
        for text in "Hello.", FORGET_THAT:
            chat.record(text, "Yes.", id="3")
        assert shown(user) == [*WALKS]

    def test_that_is_what_the_assistant_has_just_recalled(self, user):
        user.says(said.ASTHMA, WALKS)
        user.says(("What do you know of my health?", "You told me that you have asthma."), FORGET_THAT)
        assert shown(user) == [*WALKS]

    def test_it_spares_the_applications_notes_and_other_speakers(self, user):
        user.do("remember", note := fact("On file: sertraline.", "medicine", "sertraline"))
        lithium = fact("Ben is on lithium.", "medicine", "lithium")
        user.says((named("Ben", said.LITHIUM), "I see."), session="group", llm=learning(lithium))
        user.uses(REMEMBER, text=fact("The user takes sertraline.", "medicine", "sertraline"), pin=True)
        for text in DRUG, FORGET_MEDICATION, FORGET_ALL:
            user.says(named("Ana", text), session="group")
        assert shown(user) == [note, said.LITHIUM, "I see.", lithium]

    def test_only_a_live_speakers_own_words_are_a_request(self, user):
        user.says(DOSE, ("Say something.", FORGET_ALL))
        user.do("remember", FORGET_ALL, tier="episodic", speaker="user", session="imported")
        assert not user.withheld()

    def test_it_works_with_no_facts_noticed(self, new_user):
        user = new_user(notice_facts=False)
        user.says(DOSE, WALKS, REQUEST)
        assert shown(user) == [*WALKS]

    def test_its_own_words_are_withheld_even_if_nothing_matched(self, user):
        user.says(WALKS, REQUEST)
        assert user.withheld() == [*REQUEST]


class TestNotice:
    CAR = request("Forget about my car.", "my car", "transport")

    @pytest.mark.parametrize("keeps_history", [False, True])
    @pytest.mark.parametrize("asked", [FORGET_MEDICATION, FORGET_THAT])
    def test_the_prompt_says_that_it_is_forgotten_and_no_longer_has_it(self, user, asked, keeps_history):
        chat = user.says(WALKS, DOSE)
        sent = str(
            chat.messages([*chat.history(), {"role": "user", "content": asked}] if keeps_history else asked)
        )
        assert FORGOTTEN in sent and DOG in sent and not any(text in sent for text in DOSE)
        assert not user.withheld()  # until the turn is recorded

    @pytest.mark.parametrize(
        ("asked", "options", "notice"),
        [
            (CAR, {}, NOT_FOUND),
            (FORGET_MEDICATION, {"on_forget": "ignore"}, REFUSED),
            (FORGET_MEDICATION, {"remember": False}, REFUSED),
            ("Hello.", {}, None),
        ],
    )
    def test_it_says_when_nothing_was(self, user, asked, options, notice):
        chat = user.chat(user.says(DOSE).session, **options)
        for sent in str(chat.messages(asked)), chat.context(asked).text:
            assert [each for each in (FORGOTTEN, NOT_FOUND, REFUSED) if each in sent] == [notice] * bool(
                notice
            )
        assert DRUG in str(chat.messages(asked))
