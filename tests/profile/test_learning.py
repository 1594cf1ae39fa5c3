"""What an LLM learns is one more mention of a fact, and obeys the same rules."""

import threading

import pytest

from tests.profile import sentences as said
from tests.profile.people import REMEMBER, learning
from tests.profile.sentences import DOG, IN_PORTO, IN_STIRLING, PORTO, STIRLING
from tests.support import texts


def test_a_fact_that_is_both_noticed_and_learned_is_one_fact(user):
    user.says(PORTO, llm=learning(IN_PORTO))
    message, _, note = user.stored()
    assert [(fact.text, fact.mentions) for fact in user.profile()] == [(PORTO, [message.id, note.id])]
    assert user.block("Do I live in Porto?").count("Porto") == 1


def test_a_learned_fact_comes_from_the_message_that_told_it(user):
    turn = [{"role": "user", "name": name, "content": text} for name, text in [("Ana", DOG), ("Ben", PORTO)]]
    user.says(turn, llm=learning(IN_PORTO))
    assert [(fact.speaker, len(fact.mentions)) for fact in user.profile()] == [("Ana", 1), ("Ben", 2)]


@pytest.mark.parametrize("was_learned", [True, False])
@pytest.mark.parametrize("text", [IN_STIRLING, None])
def test_a_model_can_replace_or_retract_a_fact_until_that_turn_is_edited_away(user, was_learned, text):
    user.says(f"{PORTO} {DOG}", llm=learning(IN_PORTO) if was_learned else None)
    (chat := user.says(llm=learning(text, instead_of="Porto"))).record(STIRLING, "Welcome.", id="7")
    user.finish_learning()
    assert texts(user.profile()) == [DOG, STIRLING] and "Porto" not in user.everything()
    assert user.fact("Stirling").replaces == (PORTO if text else None)
    user.chat(chat.session).record("Hello.", "Hi.", id="7")
    assert texts(user.profile()) == [PORTO, DOG]


def test_a_model_that_only_rewords_a_fact_does_not_end_it(user):
    user.says(PORTO)
    user.says("As I said.", llm=learning(IN_PORTO, instead_of="Porto"))
    assert [(fact.text, len(fact.mentions)) for fact in user.profile()] == [(PORTO, 2)]


@pytest.mark.parametrize("text", [IN_STIRLING, None, IN_PORTO, "Resident: Lives in Porto."])
def test_a_model_neither_ends_nor_copies_the_applications_note(user, text):
    note = user.do("remember", IN_PORTO, metadata={"crm": 7})
    user.says("Hello.", llm=learning(text, instead_of="Porto"))
    user.uses(REMEMBER, text=IN_PORTO)
    assert user.fact("Porto").source == note.id
    user.says(said.FORGET_ALL)
    assert [(r.text, r.metadata) for r in user.stored() if not r.withheld] == [(IN_PORTO, {"crm": 7})]


@pytest.mark.parametrize("meanwhile", ["forget", "correct", "change"])
def test_what_is_learned_late_does_not_bring_a_fact_back(user, meanwhile):
    done = threading.Event()
    user.chat(llm=lambda prompt: done.wait(30) and learning(IN_PORTO)(prompt)).record(f"{PORTO} {DOG}", "Oh.")
    if meanwhile == "forget":
        user.do("forget", user.fact("Porto").id)
    elif meanwhile == "correct":
        user.do("update", user.fact("Porto").id, text=said.IN_GAIA)
    else:
        user.chat().record(said.LISBON, "Nice.")
    done.set()
    user.finish_learning()
    assert "Porto" not in str(texts(user.profile())) + user.everything()


def test_what_is_learned_of_a_temporary_fact_ends_with_it(user):
    user.says(said.TRIP, llm=learning("Is staying in Madeira."))
    assert len(user.fact("Madeira").mentions) == 2
    user.clock.advance(days=30)
    assert user.profile() == []
