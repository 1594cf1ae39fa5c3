"""Changes, instructions in force, and the profile's bookkeeping."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tiered_memory.entry import Stale
from tiered_memory.facts.profile import Profile
from tiered_memory.records import Tier


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Leeds.", "I moved to Bristol last week."),
        ("I live in Leeds.", "We moved to York at the weekend."),
        ("i live in leeds", "i live in bristol now"),
        ("I work at Norte.", "I work at Sabor now."),
        ("I work at Norte.", "I left Norte and joined Sabor."),
        ("I'm vegetarian.", "I'm not vegetarian anymore."),
        ("I smoke.", "I quit smoking."),
        ("I have a Honda Civic.", "I sold my Honda Civic."),
        ("My phone number is 555 0101.", "My phone number is now 555 0199."),
    ],
)
def test_a_sure_change_hides_the_old_value_from_then_on(chat, old, new):
    first, second = chat.say(old), chat.say(new)
    [(fact, replaced)] = chat.profile.listing(now=0)
    assert (fact.text, replaced.text) == (new, old)
    assert chat.profile.replaced_by(replaced, at=first.at) is None
    chat.profile = chat.profile.changed([], [second.id])
    assert chat.listed() == [old]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I live in Leeds.", "My sister moved to Bristol."),
        ("I live in Leeds.", "We moved to Postgres last week."),
        ("I live in Leeds.", "I moved to England in 2015."),
        ("I live in Leeds.", "I live in a flat now."),
        ("I live in Leeds.", "I now live in York at the weekend."),
        ("I live in Leeds with my two cats.", "I moved to Bristol last week."),
        ("I work at Norte.", "I also work at Sabor now."),
        ("I have a cat.", "I have a dog now."),
        ("I'm allergic to peanuts.", "I'm allergic to shellfish."),
        ("I smoke.", "I stopped smoking indoors."),
        ("I write C++ for a living.", "I write C# for a living."),
    ],
)
def test_in_doubt_both_are_kept(chat, old, new):
    chat.say(old), chat.say(new)
    assert chat.listed() == [old, new]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I work at Norte", "First day at Sabor went well, goodbye old office"),
        ("I'm vegan.", "I've started eating eggs again."),
        ("My laptop is a ThinkPad.", "Switched to a MacBook last month."),
    ],
)
def test_an_old_value_leads_to_what_may_have_replaced_it(chat, old, new):
    first = chat.say(old)
    chat.say("My son plays the trumpet."), chat.say(new), chat.say("I'm scared of heights.")
    [fact] = chat.profile.within(first.id)
    assert [later.text for later in chat.newer(fact)] == [new]
    assert chat.newer(fact, at=first.at) == []


def test_the_applications_memory_is_never_hidden_but_comes_with_the_newer_one(chat):
    stored = chat.store("User lives in Leeds.")
    chat.say("I moved to Bristol last week.")
    assert len(chat.listed()) == 2
    assert [later.text for later in chat.newer(chat.profile.get(stored.id))] == chat.listed()[1:]


def test_nobody_changes_another_speakers_fact_or_instruction(chat):
    ana = chat.say("I live in Leeds. Always answer in French.", speaker="Ana", role="user")
    chat.say("I moved to Bristol last week. From now on, answer in Spanish.", speaker="Ben", role="user")
    assert len(chat.listed()) == 4
    assert chat.newer(chat.profile.within(ana.id)[0]) == []


@pytest.mark.parametrize(
    ("old", "new", "left"),
    [
        ("Always answer in French.", "From now on, answer in Spanish.", "new"),
        ("From now on, always answer in bullet points.", "Stop using bullet points.", "new"),
        ("Always keep replies under 50 words.", "From now on keep replies under 200 words.", "new"),
        ("Call me Sam.", "From now on call me Dr. Lee.", "new"),
        ("Never use emojis.", "You can use emojis again.", ""),
        ("Always reply in French.", "Go back to English, please.", ""),
        ("Always cite your sources.", "Cancel all my previous instructions.", ""),
        ("Never mention my ex.", "You can mention politics again.", "old"),
        ("Always answer in French.", "Answer this one in English.", "old"),
        ("Always be casual.", "Always be formal in emails.", "new old"),
        ("Always use bullet points.", "Always keep the bullet points short.", "new old"),
        ("Always answer in French and keep it short.", "From now on, answer in Spanish.", "new old"),
    ],
)
def test_an_instruction_stands_until_it_is_replaced_or_withdrawn(chat, old, new, left):
    first = chat.say(old)
    chat.say(new, session="tuesday")
    assert chat.instructions() == [{"old": old, "new": new}[which] for which in left.split()]
    assert [rule.text for rule in chat.profile.instructions(None, at=first.at)] == [old]


def test_a_persona_holds_only_in_its_session_and_ends_with_it(chat):
    entry = chat.say("Act as a marketing consultant.")
    assert chat.instructions("monday") == [entry.text]
    assert chat.instructions("tuesday") == chat.listed() == []
    chat.mark(entry, archived=True)
    assert chat.instructions("monday") == []


def test_what_is_said_in_a_role_play_is_not_known_of_the_user(chat):
    chat.say("Let's roleplay. You are the innkeeper.")
    chat.say("I'm a blacksmith and I have three daughters.")
    chat.say("I'm a dentist.", session="tuesday")
    assert chat.listed() == ["I'm a dentist."]


@pytest.mark.parametrize(
    ("text", "fields", "is_instruction"),
    [
        ("Answer in French.", dict(pinned=True), True),
        ("Antworte immer auf Deutsch.", dict(pinned=True), True),
        ("Always answer in French.", dict(tier=Tier.PROCEDURAL), True),
        ("Always answer in French.", dict(), False),
        ("Always answer in French.", dict(pinned=True, by_model=True), False),
        ("Always answer in French.", dict(pinned=True, speaker="assistant"), False),
        ("Always answer in French.", dict(pinned=True, speaker="tool:web"), False),
        ("User is allergic to nuts.", dict(pinned=True), False),
        ("Never been abroad.", dict(pinned=True), False),
        ("To deploy, run make release.", dict(tier=Tier.PROCEDURAL), False),
    ],
)
def test_which_of_the_applications_memories_are_instructions(chat, text, fields, is_instruction):
    chat.store(text, **fields)
    assert chat.instructions() == [text] * is_instruction


def test_a_correction_takes_the_place_and_the_kind_of_what_it_corrects(chat):
    entry = chat.say("I live in Porto. Always answer in French.")
    fact, rule = chat.profile.within(entry.id)
    chat.store("Lives in Gaia.", id=fact.id), chat.store("French, but plainly.", id=rule.id)
    assert chat.listed() == ["Lives in Gaia.", "French, but plainly."]
    assert chat.instructions() == ["French, but plainly."]
    assert chat.profile.get(fact.id).text == "Lives in Gaia."


def test_a_facts_id_outlives_the_other_words_of_its_message(chat):
    entry = chat.say("I have asthma. I live in Porto.")
    before = chat.profile.within(entry.id)[1]
    chat.say("I live in Porto.", id=entry.id)
    assert [fact.id for fact in chat.profile.within(entry.id)] == [before.id]


def test_withheld_turns_and_stale_words_are_left_out(chat):
    first, second = chat.say("I have asthma. I live in Porto."), chat.say("I'm a nurse.")
    whole = chat.profile
    chat.mark(first, stale=(Stale(0, 14, since=0),))
    chat.mark(second, withheld=True)
    assert chat.listed() == ["I live in Porto."]
    assert len(whole.listing(now=0)) == 3


def test_a_use_or_a_turn_without_statements_builds_no_new_profile(chat):
    entry, profile = chat.say("I'm a nurse."), chat.profile
    chat.mark(entry, access_count=1, accessed_at=1)
    chat.say("Thanks!")
    assert chat.profile is profile


def test_a_request_finds_the_fact_that_it_shares_no_word_with(chat):
    for text in "I drive a van.", "I'm allergic to shellfish.", "My son plays the trumpet.":
        chat.say(text)
    chat.store("User has two cats.")
    assert chat.most_needed_for("What should we cook tonight?") == "I'm allergic to shellfish."


@pytest.mark.parametrize(
    ("text", "personal", "about_user"),
    [
        ("Plan me a Saturday out", 1, 0),
        ("Who painted Guernica?", 0, 0),
        ("So what do you know about me?", 1, 1),
    ],
)
def test_a_request_is_read(chat, text, personal, about_user):
    request = chat.read(text)
    assert (round(request.personal), round(request.about_user)) == (personal, about_user)


def test_many_small_changes_give_what_one_load_gives(chat):
    chance, numbers = random.Random(0), np.random.default_rng(0)

    def memory(id):
        vectors = numbers.normal(size=(1, 384)).astype(np.float32)
        vectors /= np.linalg.norm(vectors)
        return chat.entry(f"Note {chat.count}", id=id, tier=Tier.SEMANTIC, vectors=vectors)

    held = {str(number): memory(str(number)) for number in range(2_500)}
    needle = replace(
        held["7"], text="User is coeliac.", vectors=chat.embedder.documents(["User is coeliac."])
    )
    profile = Profile(chat.embedder).changed(held.values()).changed([needle])
    held["7"] = needle
    for _ in range(400):
        put, gone = memory(str(chance.randrange(10, 3_000))), str(chance.randrange(10, 3_000))
        held.pop(gone, None)
        held[put.id] = put
        profile = profile.changed([put], [gone])
    for built in profile, Profile(chat.embedder).changed(held.values()):
        chat.profile = built
        assert sorted(chat.listed()) == sorted(entry.text for entry in held.values())
        nearby = chat.profile.nearest(chat.read("Which bread can I eat?"), 48)
        assert "7" in [fact.id for fact in nearby.facts]
