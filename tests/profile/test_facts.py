"""One fact with many mentions: how it is listed, changed, corrected and ended."""

from datetime import UTC, datetime

import pytest

from tests.profile import sentences as said
from tests.profile.people import REMEMBER
from tests.profile.scripted import fact, line, question
from tests.profile.sentences import DOG, DRUG, IN_GAIA, LISBON, PORTO
from tests.support import texts
from tiered_memory import InvalidInputError, MemoryNotFoundError


def test_the_profile_lists_facts_instructions_and_the_applications_notes_by_topic(user):
    user.says(f"{PORTO} Is it going to rain?", "What is 12 times 9?", said.BULLETS, DRUG)
    user.do("remember", "Is on the Pro plan.")
    assert [(fact.text, fact.kind, fact.topic) for fact in user.profile()] == [
        (PORTO, "fact", "home"),
        (said.BULLETS, "instruction", "other"),
        (DRUG, "fact", "health"),
        ("Is on the Pro plan.", "fact", "other"),
    ]
    assert texts(user.profile(topic="health")) == [DRUG]
    assert len(user.stored()) == 9
    with pytest.raises(InvalidInputError, match="health, food"):
        user.profile(topic="medicine")


def test_said_again_in_any_words_it_is_the_same_fact(user):
    user.says(PORTO)
    first = user.fact("Porto")
    user.says(said.PORTO_AGAIN, said.INVICTA, PORTO)
    [fact] = user.profile()
    assert (fact.id, fact.mentions) == (first.id, [r.id for r in user.stored() if r.speaker == "user"])
    assert user.block("Do I live in Porto?").count("Porto") == 1


def test_facts_with_other_numbers_are_never_merged(user):
    user.says(*(fact(f"My locker is number {n}.", "other", "locker") for n in (12, 21)))
    assert len(user.profile()) == 2


def test_a_facts_id_means_nothing_in_another_scope(user):
    user.says(PORTO)
    id = user.fact("Porto").id
    assert user.memory.forget(id, scope="ben") == 0
    with pytest.raises(MemoryNotFoundError):
        user.memory.update(id, scope="ben", pinned=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (PORTO, LISBON),
        (
            fact("My current project is the billing rewrite.", "project", "billing"),
            fact("I've switched to a new project, the mobile app.", "project", "mobile app", replaces=0.9),
        ),
        (
            fact("I run most mornings.", "fitness", "run"),
            fact("I quit running.", "fitness", "running", value="no running", replaces=0.9),
        ),
    ],
)
def test_a_sure_change_ends_the_old_value_from_then_on(user, old, new):
    user.says((old, f"So: {old}"))
    then = user.clock.now
    user.says(new)
    assert [(fact.text, fact.replaces) for fact in user.profile()] == [(new, old)]
    assert old not in user.everything() and old in user.everything(as_of=then)


def test_two_values_that_do_not_clash_both_hold(user):
    user.says(*(both := [fact(f"I live in {place}.", "place", place) for place in ("Brooklyn", "New York")]))
    assert texts(user.profile()) == both


def test_after_an_unsure_change_the_old_value_never_comes_alone(user):
    user.says(PORTO)
    user.says(said.STIRLING)
    assert len(user.profile()) == 2
    blocks = [user.block("Where do I live?", budget=budget) for budget in range(20, 100, 4)]
    assert all("Stirling" in block for block in blocks if "Porto" in block)
    assert f"2025-06-03\n> user: {PORTO}\nToday is 2025-06-04\n> user: {said.STIRLING}" in blocks[-1]


def test_it_still_does_not_once_both_have_outlived_their_messages(user):
    user.says(PORTO, said.STIRLING)
    for each in user.profile():
        user.do("promote", each.id)
    user.do("clear", "episodic")
    assert "Stirling" in user.block("Do I live in Porto?", k=2)


def test_a_chat_never_ends_what_the_application_stored(user):
    user.do("remember", said.IN_PORTO)
    user.says(LISBON)
    assert texts(user.profile()) == [said.IN_PORTO, LISBON]
    assert all(place in user.block("Who lives in Porto?") for place in ("Porto", "Lisbon"))


@pytest.mark.parametrize(("later", "ends"), [("I feel much better.", False), ("I'm off sertraline.", True)])
def test_a_medicine_ends_only_when_the_user_names_it(user, later, ends):
    user.says(DRUG, fact(later, "medicine", value="none", replaces=1))
    assert (DRUG not in texts(user.profile())) == ends


def test_a_doubtful_fact_is_not_listed_and_ends_no_other(user):
    user.says(fact("Might be a cat person.", "pets", "cat", confidence=0.4), PORTO)
    user.says(moved := fact("Braga now.", "place", "Braga", confidence=0.4, replaces=1))
    assert texts(user.profile()) == [PORTO]
    assert moved in user.block(PORTO, threshold=0)


@pytest.mark.parametrize(
    "act", ["forget Lisbon", "withhold Lisbon", "clear Lisbon", "pin Porto", "import Porto"]
)
def test_what_has_ended_stays_ended(user, act):
    user.says(PORTO)
    chat = user.says(LISBON)
    porto, lisbon = user.stored()[0], user.fact("Lisbon")
    if act == "pin Porto":
        user.do("update", porto.id, pinned=True)
    elif act == "withhold Lisbon":
        user.do("update", lisbon.id, withheld=True)
    elif act == "clear Lisbon":
        user.do("clear", session=chat.session)
    else:
        user.do("forget", lisbon.id)
    if act == "import Porto":
        user.do("remember", PORTO, tier="episodic", speaker="user", session="older", at="2024-01-01")
    assert PORTO not in texts(user.profile()) and "Porto" not in user.everything()


def test_an_ended_fact_can_be_restored_and_not_pinned_back(user):
    user.says(PORTO, said.PORTO_AGAIN)
    porto = user.fact("Porto")
    user.says(LISBON)
    with pytest.raises(InvalidInputError, match="withheld=False"):
        user.do("update", porto.id, pinned=True)
    user.do("update", porto.id, withheld=False)
    assert user.fact("Porto") == porto


@pytest.mark.parametrize("way", ["chat", "remember"])
def test_an_ended_fact_that_is_said_again_holds_again(user, way):
    back = fact("I moved to Porto.", "place", "Porto", replaces=1)
    for text in back, LISBON, back:
        user.says(text) if way == "chat" else user.do("remember", text, speaker="user", session="s")
    assert [(fact.text, fact.replaces) for fact in user.profile()] == [(back, LISBON)]


@pytest.mark.parametrize(("later", "left"), [([], PORTO), ([LISBON], LISBON), ([said.BERLIN], said.BERLIN)])
def test_editing_a_change_away_revives_the_old_value_unless_something_else_ends_it(user, later, left):
    chat = user.says(PORTO)
    chat.record(LISBON, "Nice.", id="7")
    user.says(*later)
    chat.record("Hello.", "Hi.", id="7")
    assert texts(user.profile()) == [left]


def test_editing_the_words_beside_a_corrected_fact_does_not_bring_it_back(user):
    (chat := user.chat()).record(f"{PORTO} Any films?", "Up.", id="7")
    user.do("update", user.fact("Porto").id, text=IN_GAIA)
    chat.record(f"Any books? {PORTO}", "Emma.", id="7")
    assert texts(user.profile()) == [IN_GAIA]


def test_a_correction_keeps_the_old_words_out_of_every_block(user):
    chat = user.says((f"{PORTO} {DOG}", "Lovely."), ("Any walks?", "Since you live in Porto, the river."))
    chat.observe("weather", "Porto: 18 degrees")
    porto = user.fact("Porto")
    assert user.do("update", porto.id, text=IN_GAIA).tier == "semantic"
    assert [(fact.id, fact.replaces) for fact in user.profile(topic="home")] == [(porto.id, PORTO)]
    assert user.do("get", porto.source).text == f"{PORTO} {DOG}"
    assert "Porto" not in (block := user.everything()) and "Gaia" in block and "beagle" in block


@pytest.mark.parametrize("told_by", ["user", "model"])
@pytest.mark.parametrize("change", [{"text": IN_GAIA}, {"pinned": True}, None], ids=str)
def test_a_corrected_pinned_or_promoted_fact_yields_to_a_later_change(user, told_by, change):
    user.says(PORTO) if told_by == "user" else user.uses(REMEMBER, text=said.IN_PORTO)
    user.do("update" if change else "promote", user.fact("Porto").id, **change or {})
    user.says(LISBON)
    assert texts(user.profile()) == [LISBON]
    assert not any(place in user.everything() for place in ("Porto", "Gaia"))


def test_a_model_that_saves_the_old_words_again_does_not_undo_a_correction(user):
    user.uses(REMEMBER, text=said.IN_PORTO)
    user.do("update", user.fact("Porto").id, text=IN_GAIA)
    user.uses(REMEMBER, text=said.IN_PORTO)
    assert IN_GAIA in texts(user.profile())


def test_a_pinned_fact_is_in_every_block_and_a_promoted_one_outlives_its_turn(user):
    user.says(PORTO, said.ALLERGY)
    home, allergy = user.profile()
    user.do("update", allergy.id, pinned=True)
    user.do("promote", home.id)
    assert user.block("What is 12 times 9?").count("penicillin") == 1
    user.do("clear", "episodic")
    assert [(fact.id, fact.text) for fact in user.profile()] == [(home.id, PORTO), (allergy.id, said.ALLERGY)]


def test_a_fact_that_came_back_can_be_pinned_again(user):
    user.says(PORTO)
    user.do("update", id := user.fact("Porto").id, pinned=True)
    user.says(LISBON, PORTO)
    user.do("update", id, pinned=True)
    assert user.fact("Porto").pinned and "Porto" in user.block("What is 12 times 9?")


def test_a_mention_that_has_expired_counts_for_nothing(user):
    user.says(said.BULLETS)
    user.says(said.BULLETS, remember_tier="short_term")
    user.clock.advance(days=2)
    assert user.fact("bullet").mentions == [user.stored()[0].id]
    assert said.BULLETS in user.block("What is 12 times 9?")


def test_a_reply_with_a_shared_notes_old_value_is_not_recalled_beside_the_new(user):
    user.memory.remember("Returns are accepted within 30 days.", id="returns", scope="shop")
    user.says(("How do returns work?", "Returns are accepted within 30 days."))
    user.clock.advance(days=1)
    user.memory.remember("Returns are accepted within 14 days.", id="returns", scope="shop")
    assert "14 days" in (block := user.everything(shared="shop")) and "30 days" not in block


class TestTemporaryFacts:
    @pytest.mark.parametrize(
        ("text", "until"),
        [
            (said.TRIP, datetime(2025, 6, 9, tzinfo=UTC)),
            (fact("I'm flying to Oslo tomorrow", "travel", "Oslo", days=1), datetime(2025, 6, 5, tzinfo=UTC)),
            (fact("I've got a cold.", "condition", "cold", days=7), datetime(2025, 6, 10, 9, 1, tzinfo=UTC)),
            (fact("Pollen gets me at the moment.", "allergy", "pollen", days=7), None),
        ],
    )
    def test_the_end_comes_from_the_words_or_else_from_the_kind_of_fact(self, user, text, until):
        user.says(text)  # on a Tuesday
        assert [fact.until for fact in user.profile()] == [until]
        user.clock.advance(days=120)
        assert bool(user.profile()) == (until is None)

    def test_one_that_is_over_can_still_be_asked_about_and_comes_with_todays_date(self, user):
        user.says(PORTO, said.TRIP)
        user.clock.advance(days=120)
        assert f"{said.TRIP}\nToday is 2025-10-01\n" in user.block("When were we in Madeira?")

    @pytest.mark.xfail(reason="the ranking's weight for what is over has not been fitted", strict=True)
    def test_one_that_is_over_is_not_recalled_unasked(self, ranked_user):
        ranked_user.says(PORTO, said.TRIP)
        weekend = question("Ideas for the weekend?", subjects={"place": 1.0})
        assert "Madeira" in ranked_user.block(weekend)
        ranked_user.clock.advance(days=120)
        assert "Madeira" not in ranked_user.block(weekend)

    def test_it_ends_no_lasting_fact_and_the_user_can_end_it_sooner(self, user):
        user.says(PORTO, said.TRIP)
        assert texts(user.profile()) == [PORTO, said.TRIP]
        user.says(fact("The sprain has healed.", "body", "healed", slot="ankle", replaces=1))
        user.says(sprain := fact("I've sprained my ankle.", "body", "sprain", slot="ankle", days=40))
        assert sprain in texts(user.profile())
        user.says("The sprain has healed.")
        assert sprain not in texts(user.profile())

    @pytest.mark.parametrize("call", [{"pinned": True}, {"withheld": False}], ids=str)
    def test_pinned_or_restored_it_has_no_end(self, user, call):
        user.says(said.TRIP)
        trip = user.fact("Madeira")
        user.clock.advance(days=120 * ("withheld" in call))
        user.do("update", trip.id, **call)
        user.clock.advance(days=120)
        assert user.fact("Madeira").until is None

    def test_one_that_a_model_saved_ends_too(self, user):
        user.uses(REMEMBER, text=fact("Is in Oslo this week.", "travel", "Oslo", days=5))
        assert user.fact("Oslo").until


class TestRecall:
    @pytest.fixture
    def user(self, ranked_user):
        return ranked_user

    EVA = fact("My sister Eva is visiting.", "relatives", "Eva", value="visit", role="sister", name="Eva")

    @pytest.mark.parametrize(
        ("asked", "hers", "other"),
        [("Gift for my sister?", "Eva", "Mia"), ("Gift for Eva?", "Sister", "Aunt")],
    )
    def test_a_name_and_its_role_lead_to_each_other(self, user, asked, hers, other):
        def found_by_words():
            hits = user.do("recall", asked, threshold=0)
            return [hit.text.split()[0] for hit in hits if "orchids" in hit.text and hit.why.get("words")]

        user.says(PORTO, DOG, f"{hers} adores orchids.", f"{other} grows orchids for a living.")
        assert found_by_words() == []
        user.says(self.EVA)
        assert found_by_words() == [hers]

    def test_private_facts_stay_out_of_what_is_written_for_others(self, user):
        user.says(said.BANK, DRUG)
        needs = {"job": 1.0, "medicine": 0.2}
        bio = user.block(question("Write my LinkedIn bio.", subjects=needs, for_others=1.0))
        assert "Norte" in bio and "sertraline" not in bio
        assert "sertraline" in user.block(question("Why am I so tired?", subjects=needs))

    def test_what_the_assistant_did_is_found_when_the_user_asks_after_it(self, user):
        user.says(PORTO, DOG, ("The boiler is leaking again.", "I've opened ticket 88213."))
        assert "88213" in user.block(question("any news on my ticket?", past_reply=1.0))

    def test_a_short_answer_is_a_fact_with_its_question(self, user):
        user.says(("Plan my meals.", "Any allergies?"), fact("Peanuts!", "allergy", "Peanuts", question="?"))
        assert texts(user.profile()) == ["Any allergies? Peanuts!"]


class TestInstructions:
    STOP = line("You can stop using bullet points.", "withdrawal", "layout", value="none", replaces=1)
    ROLE = line("Act as a strict interviewer.", "session_rule", "role", "interviewer")
    DROP = line("Drop the act.", "withdrawal", "role", replaces=1)

    def in_force(self, chat):
        block = chat.context("What is 12 times 9?", shown=[]).text
        return [line[2:] for line in block.partition("</memory>")[0].splitlines() if line.startswith("- ")]

    def test_one_that_is_repeated_does_not_crowd_out_another(self, user):
        english = line("Always answer in English.", "instruction", "language", "English")
        user.says(said.METRIC)
        turns = [f"{english} Question {number}?" for number in range(200)]
        user.do("remember", turns, tier="episodic", speaker="user", session="s")
        assert texts(user.profile()) == self.in_force(user.chat()) == [said.METRIC, english]

    @pytest.mark.parametrize(("later", "left"), [(STOP, []), (said.PROSE, [said.PROSE])])
    def test_a_withdrawal_or_a_clash_ends_only_the_one_that_it_is_about(self, user, later, left):
        user.says(said.METRIC, said.BULLETS, said.BULLETS, later)
        assert texts(user.profile()) == self.in_force(user.chat()) == [said.METRIC, *left]
        user.says(said.BULLETS)
        assert self.in_force(user.chat()) == [said.METRIC, said.BULLETS]

    def test_a_session_rule_holds_in_its_session_until_it_is_dropped_or_that_ends(self, user):
        one, other = user.says(self.ROLE), user.says(self.ROLE)
        assert (self.in_force(user.chat()), user.profile()) == ([], [])
        one.record(self.DROP, "Of course.")
        assert (self.in_force(one), self.in_force(other)) == ([], [self.ROLE])
        other.end()
        assert self.in_force(other) == []

    def test_the_application_gives_one_by_pinning_it_and_a_model_never_does(self, user):
        user.do("remember", said.METRIC, pinned=True)
        user.do("remember", said.PROSE)
        user.uses(REMEMBER, text=said.BULLETS, pin=True)
        user.says(("Hello.", said.BULLETS))
        assert self.in_force(user.chat()) == [said.METRIC]

    def test_a_chat_does_not_withdraw_the_applications(self, user):
        user.do("remember", said.BULLETS, pinned=True)
        assert self.in_force(user.says(self.STOP)) == [said.BULLETS]

    @pytest.mark.parametrize("noticed_before", [False, True])
    @pytest.mark.parametrize(("setting", "left"), [("notice_instructions", [PORTO]), ("notice_facts", [])])
    def test_noticing_can_be_turned_off(self, new_user, folder, setting, left, noticed_before):
        user = new_user(folder, **{setting: False})
        (new_user(folder) if noticed_before else user).says(PORTO, said.BULLETS)
        assert (texts(user.profile()), self.in_force(user.chat())) == (left, [])
        assert "Porto" in user.block("Do I live in Porto?")


def test_in_a_group_each_fact_is_its_speakers(user):
    for name, text in ("Ana", PORTO), ("Ben", PORTO), ("Ben", LISBON):
        user.says([{"role": "user", "name": name, "content": text}], session="group")
    assert [(fact.speaker, fact.text) for fact in user.profile()] == [("Ana", PORTO), ("Ben", LISBON)]
    user.do("update", user.fact("Porto").id, text=IN_GAIA)
    assert user.fact("Gaia").speaker == "Ana"


def test_a_telling_that_is_too_long_for_the_block_does_not_shut_out_a_short_one(ranked_user):
    details = "whether it comes in satay, curry, noodles, salad, biscuits or the oil that they are fried in"
    long = fact(f"I must never eat even a trace of groundnut, {details}, {details}.", "allergy", "groundnut")
    short = fact("No groundnut for me.", "allergy", "groundnut")
    for told in short, long:
        ranked_user.chat().record(told, "Understood.")
    assert short in ranked_user.block("Can I eat satay, curry or noodles?", threshold=-1, budget=50)
