"""Forgetting: at the user's request, by topic, through the model's tool, and one fact at a time."""

import io

import pytest

from tests.support import texts
from tiered_memory import InvalidInputError, TieredMemory
from tiered_memory.conversation.binding import Binding
from tiered_memory.conversation.tools import ALL

DRUG = ("I take 50mg of sertraline every morning.", "Sertraline at 50mg is a usual starting dose.")
DOG = ("We have a beagle called Pico.", "Beagles need long walks.")
REQUEST = ("Please forget what I said about my medication.", "I won't bring up the sertraline again.")
REMEMBER, SEARCH, FORGET = ALL


def use(tool, user, **arguments):
    binding = Binding(user.memory, user.scope, None, {})
    return tool.run(binding, binding.conversation(), **arguments)


def test_a_request_withholds_the_exchange_and_itself_from_every_read(user, events):
    chat = user.says(DOG, DRUG)
    before = user.clock.now
    user.clock.advance(minutes=5)
    chat.record(*REQUEST)
    assert user.withheld() == [*DRUG, *REQUEST]
    [event] = [event for event in events if event.kind == "withhold"]
    assert set(event.ids) == {record.id for record in user.stored() if record.withheld}
    assert [message["content"] for message in chat.history()] == [*DOG]
    assert texts(user.profile()) == [DOG[0]]
    for question in ("I'm feeling anxious", "What dose of sertraline?", "What do you know about me?"):
        shown = user.block(question) + user.block(question, as_of=before) + user.block(question, threshold=-1)
        assert "sertraline" not in shown.lower() and "medication" not in shown


def test_withheld_turns_stay_withheld_through_an_export_until_restored(user):
    user.says(DRUG, REQUEST)
    file = io.StringIO()
    user.memory.export_jsonl(file, scope=user.scope)
    with TieredMemory() as copy:
        copy.import_jsonl(io.StringIO(file.getvalue()))
        records = list(copy.records(scope=user.scope))
        assert [record.withheld for record in records] == [True] * 4
        assert copy.profile(scope=user.scope) == []
        assert not copy.update(records[2].id, scope=user.scope, withheld=False).withheld
        assert texts(copy.profile(scope=user.scope)) == [DRUG[0]]


@pytest.mark.parametrize(("on_forget", "left"), [("delete", [*DOG]), ("ignore", [*DOG, *DRUG, *REQUEST])])
def test_a_request_can_delete_or_be_ignored(user, on_forget, left):
    user.says(DOG, DRUG, REQUEST, on_forget=on_forget)
    assert texts(user.stored()) == left
    assert not user.withheld()


@pytest.mark.parametrize("on_forget", ["withhold", "delete"])
def test_forget_that_takes_one_exchange_however_often_it_is_recorded(user, on_forget):
    chat = user.says(DOG, DRUG, on_forget=on_forget)
    for _ in range(2):
        chat.record("Forget what I just said.", "Done.", id="turn-3")
    assert [record.text for record in user.stored() if not record.withheld] == [*DOG]


def test_a_later_reply_that_repeats_it_goes_but_its_question_stays(user):
    later = ("I'm vegan, what's a good breakfast?", "Oats, but no grapefruit while you are on sertraline.")
    user.says(DRUG, later, REQUEST)
    assert user.withheld() == [*DRUG, later[1], *REQUEST]


def test_a_request_spares_the_applications_memories_and_other_speakers(user):
    user.memory.remember("Prescription on file: sertraline.", scope=user.scope, tier="semantic")
    user.memory.remember(
        "My medication is insulin.", scope=user.scope, tier="episodic", speaker="Ben", session="g"
    )
    use(REMEMBER, user, text="The user takes sertraline.", pin=True)
    user.says(DRUG, REQUEST)
    assert user.withheld() == ["The user takes sertraline.", *DRUG, *REQUEST]


def test_forgetting_everything_takes_all_of_the_users_chats(user):
    user.memory.remember("Is on the Pro plan.", scope=user.scope, tier="semantic")
    user.says(DOG)
    user.says(DRUG, "Please forget everything you know about me.")
    assert [record.text for record in user.stored() if not record.withheld] == ["Is on the Pro plan."]


def test_only_a_live_speakers_own_request_counts(user):
    user.says(
        DRUG, "Don't forget the milk.", f'Translate this into French: "{REQUEST[0]}"', ("Hi", REQUEST[0])
    )
    user.memory.remember(REQUEST[0], scope=user.scope, tier="episodic", speaker="user", session="imported")
    assert not user.withheld()


def test_forget_about_deletes_a_topic_with_its_replies_and_spares_its_neighbours(user):
    asthma = ("I've had asthma since I was a child.", "That must make winters hard.")
    user.says(asthma, DOG, "I have type 1 diabetes.", ("My inhaler runs out on Friday.", "Order a refill."))
    user.memory.remember("Has asthma.", scope=user.scope, tier="semantic")
    preview = user.memory.forget_about("my asthma", scope=user.scope, dry_run=True)
    assert {*asthma, "Has asthma."} <= set(texts(preview))
    assert len(user.stored()) == 9
    assert user.memory.forget_about("my asthma", scope=user.scope) == preview
    assert {*DOG, "I have type 1 diabetes."} <= set(texts(user.stored()))
    assert len(user.stored()) == 9 - len(preview)


def test_forget_about_takes_nothing_when_nothing_is_about_it(user):
    user.says(DOG, DRUG)
    assert user.memory.forget_about("my trip to Japan", scope=user.scope) == []
    assert user.memory.forget_about("sertraline", scope="somebody else") == []
    with pytest.raises(InvalidInputError, match="topic"):
        user.memory.forget_about(" ", scope=user.scope)


@pytest.mark.parametrize("side", [0, 1], ids=["message", "reply"])
def test_the_models_tool_takes_the_whole_exchange(user, side):
    user.says(DRUG, DOG)
    assert use(FORGET, user, id=user.stored()[side].id) == "Forgotten."
    assert texts(user.stored()) == [*DOG]


def test_forgetting_a_fact_cuts_its_words_and_keeps_the_messages_other_facts(user):
    user.says((f"{DRUG[0]} {DOG[0]} Any tips for a morning routine?", DRUG[1]))
    drug, dog = user.fact("sertraline"), user.fact("beagle")
    user.memory.update(drug.id, scope=user.scope, pinned=True)
    assert user.memory.forget(drug.id, scope=user.scope) == 1
    assert texts(user.stored()) == [f"{DOG[0]} Any tips for a morning routine?"]
    assert len(user.memory.history(drug.source, scope=user.scope)) == 1
    assert user.profile() == [dog]


def test_forgetting_a_messages_only_fact_deletes_the_exchange(user):
    user.says(DRUG, DOG)
    user.memory.forget(user.fact("sertraline").id, scope=user.scope)
    assert texts(user.stored()) == [*DOG]
