"""The profile, corrections to it, and what a model may and may not add."""

import json
import re

import pytest

from tests.profile.test_forgetting import REMEMBER, use
from tests.support import eventually, texts
from tiered_memory import MemoryNotFoundError, Settings, TieredMemory

HOME, RULE = "I live in Porto.", "From now on, always answer in bullet points."


def test_the_profile_lists_facts_instructions_and_the_applications_memories(user):
    user.says(HOME, "What is 12 times 9?", RULE)
    user.memory.remember("Is on the Pro plan.", scope=user.scope, tier="semantic")
    assert [(fact.text, fact.kind) for fact in user.profile()] == [
        (HOME, "fact"),
        (RULE, "instruction"),
        ("Is on the Pro plan.", "fact"),
    ]
    assert user.memory.get(user.fact("Porto").source, scope=user.scope).text == HOME
    assert len(user.stored()) == 7
    assert user.memory.profile(scope="somebody else") == []
    assert HOME in user.profile()._repr_html_()


def test_a_changed_fact_says_what_it_replaces(user):
    user.says(HOME)
    user.says("I moved to Berlin last week.")
    assert [(fact.text, fact.replaces) for fact in user.profile()] == [("I moved to Berlin last week.", HOME)]


def test_noticing_can_be_turned_off():
    with TieredMemory(settings=Settings(notice_facts=False)) as memory:
        memory.conversation(scope="ana").record(f"{HOME} {RULE}", "Understood.")
        assert memory.profile(scope="ana") == []
        assert memory.context("What is 12 times 9?", scope="ana").text == ""


def test_a_correction_takes_the_facts_place_and_leaves_the_turn_alone(user):
    user.says(HOME)
    fact = user.fact("Porto")
    record = user.memory.update(fact.id, scope=user.scope, text="Lives in Gaia.")
    assert (record.tier, texts(user.profile())) == ("semantic", ["Lives in Gaia."])
    assert user.memory.get(fact.source, scope=user.scope).text == HOME
    block = user.block("Where do I live?")
    assert "Gaia" in block and "Porto" not in block


def test_a_pinned_fact_is_in_every_block_and_a_promoted_one_outlives_its_turn(user):
    user.says(HOME, "I'm allergic to shellfish.")
    home, allergy = user.profile()
    user.memory.update(allergy.id, scope=user.scope, pinned=True)
    user.memory.promote(home.id, scope=user.scope)
    assert user.block("What is 12 times 9?").count("shellfish") == 1
    user.memory.clear("episodic", scope=user.scope)
    assert texts(user.profile()) == [home.text, allergy.text]


def test_a_facts_id_means_nothing_in_another_scope(user):
    user.says(HOME)
    id = user.fact("Porto").id
    assert user.memory.forget(id, scope="somebody else") == 0
    with pytest.raises(MemoryNotFoundError):
        user.memory.update(id, scope="somebody else", pinned=True)


def test_what_a_model_pins_is_always_shown_but_is_no_instruction(user):
    assert use(REMEMBER, user, text=RULE, pin=True).startswith("Remembered")
    assert [(fact.kind, fact.pinned) for fact in user.profile()] == [("fact", True)]
    assert RULE in user.block("What is 12 times 9?")


class Learner:
    """A model that answers from a script, and gives the id of the known fact that holds `about`."""

    def __init__(self, user):
        self.user = user

    def hears(self, message, text, about=None):
        def llm(prompt):
            known = json.loads(re.search(r"^Known facts: (.*)", prompt, re.MULTILINE)[1])
            id = about and next(fact["id"] for fact in known if about in fact["text"])
            return json.dumps({"facts": [{"text": text, "id": id}]})

        self.user.says(message, llm=llm)


def test_a_learned_fact_hides_the_stale_turn_and_keeps_its_other_facts(user):
    learner = Learner(user)
    learner.hears("I drive a red Fiat. We have a beagle called Pico.", "Drives a Fiat.")
    eventually(lambda: "Drives a Fiat." in texts(user.profile()))
    before = user.clock.now
    learner.hears("Picked up the Volvo today.", "Drives a Volvo.", about="Fiat")
    eventually(lambda: "Drives a Volvo." in texts(user.profile()))
    assert "Fiat" not in user.block("What car do I drive?", threshold=-1)
    assert "Fiat" in user.block("What car do I drive?", as_of=before)
    assert user.fact("beagle")


@pytest.mark.parametrize("learned", [True, False], ids=["learned", "noticed"])
def test_a_model_can_retract_a_fact(user, learned):
    learner = Learner(user)
    if learned:
        learner.hears("I drive a red Fiat.", "Drives a Fiat.")
        eventually(lambda: len(user.profile()) == 2)
    else:
        user.says("I drive a red Fiat.")
    learner.hears("It went to the scrapyard.", None, about="Fiat")
    eventually(lambda: "Fiat" not in " ".join(texts(user.profile())))
    assert "Fiat" not in user.block("What car do I drive?", threshold=-1)


def test_a_restated_memory_stays_the_applications(user):
    stored = user.memory.remember("Lives in Porto.", scope=user.scope, tier="semantic", metadata={"crm": 7})
    Learner(user).hears(HOME, "Lives in Porto.")
    eventually(lambda: user.memory.get(stored.id, scope=user.scope).reinforcements)
    use(REMEMBER, user, text="Lives in Porto.")
    user.memory.clear(scope=user.scope, where={"source": user.stored()[0].id})
    user.says("Please forget everything you know about me.")
    record = user.memory.get(stored.id, scope=user.scope)
    assert (record.metadata, record.withheld) == ({"crm": 7}, False)
