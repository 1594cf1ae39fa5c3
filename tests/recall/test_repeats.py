import pytest

from tests.support import texts


@pytest.mark.parametrize(
    ("query", "rewordings", "others"),
    [
        (
            "What should I know about the user's diet?",
            [
                "User is allergic to shellfish.",
                "The user has a shellfish allergy.",
                "User has an allergy to shellfish.",
                "Shellfish gives the user an allergic reaction.",
                "The user is allergic to shellfish!",
                "User suffers from a shellfish allergy.",
            ],
            ["User is vegetarian on weekdays.", "User avoids gluten."],
        ),
        (
            "What does Ana drink?",
            [
                "Ana drinks coffee every morning.",
                "Every morning Ana has a coffee.",
                "Ana starts each morning with coffee.",
                "Ana always drinks coffee in the morning.",
                "In the mornings, Ana drinks coffee.",
                "Ana has a cup of coffee each morning.",
            ],
            ["Ana likes green tea after dinner.", "Ana orders red wine on Fridays."],
        ),
        (
            "Where does the user live and work?",
            [
                "The user lives in Lisbon.",
                "User is living in Lisbon.",
                "The user resides in Lisbon.",
                "Lisbon is where the user lives.",
                "The user's home is in Lisbon.",
                "The user is based in Lisbon.",
            ],
            ["The user works at a bakery.", "The user rents a flat near the river."],
        ),
        pytest.param(
            "What does the user like to do outdoors?",
            [
                "User loves hiking.",
                "The user really enjoys hiking.",
                "Hiking is something the user loves.",
                "User is fond of going on hikes.",
                "User likes to hike.",
                "The user is a keen hiker.",
            ],
            ["User goes kayaking on weekends.", "User enjoys rock climbing."],
            marks=pytest.mark.xfail(reason="the embedder puts climbing nearer to hiking than its rewordings"),
        ),
    ],
)
def test_rewordings_do_not_crowd_out_other_facts(memory, query, rewordings, others):
    memory.remember([*rewordings, *others])
    assert set(others) < set(texts(memory.recall(query, k=3)))
    assert not set(rewordings) <= set(texts(memory.context(query).hits))


@pytest.mark.parametrize(
    "pair",
    [
        ("Likes coffee", "No longer likes coffee"),
        ("User likes coffee.", "User doesn't like coffee."),
        ("User likes coffee.", "User dislikes coffee."),
        ("Gosta de café.", "Não gosta de café."),
        ("The dose is 20 mg.", "The dose is 40 mg."),
        ("The balance is -5.", "The balance is 5."),
        ("The fee is $20.", "The fee is €20."),
        ("User knows C++.", "User knows C#."),
        ("User takes vitamin D.", "User takes vitamin A."),
        ("User has two children.", "User has three children."),
        ("The meeting is on Monday.", "The meeting is on Tuesday."),
        ("User's favourite colour is blue.", "User's favourite colour is green."),
        ("User prefers tea over coffee.", "User prefers coffee over tea."),
        ("Ana owes Ben money.", "Ben owes Ana money."),
        ("User has a dog.", "User's sister has a dog."),
        ("User flew to Paris.", "User flew from Paris."),
        ("Christina leads the team.", "Christopher leads the team."),
        ("Take the pill before meals.", "Take the pill after meals."),
    ],
)
def test_facts_that_differ_both_stay(memory, pair):
    memory.remember(list(pair))
    assert set(texts(memory.recall(pair[0], k=2))) == set(pair)


def test_of_two_facts_in_the_same_words_the_newest_wins(memory):
    memory.remember("user likes Jazz!", at="2025-05-01")
    memory.remember("User likes jazz.", at="2025-01-01")
    assert texts(memory.recall("User likes jazz.")) == ["user likes Jazz!"]


def test_the_same_event_on_different_days_stays_several(memory):
    memory.remember(
        [{"text": "Went to the gym.", "at": f"2025-05-0{day}"} for day in (1, 2, 3)], tier="episodic"
    )
    assert len(memory.recall("gym")) == 3


@pytest.mark.parametrize(
    "turn",
    [
        pytest.param(
            "I am allergic to shellfish.", marks=pytest.mark.xfail(reason="it has the question's words")
        ),
        "Oh, I'm allergic to shellfish, sadly.",
    ],
)
def test_a_fact_outranks_the_turn_that_says_the_same(memory, turn):
    memory.remember("User is allergic to shellfish.", at="2025-01-01")
    memory.remember(turn, tier="episodic", speaker="user")
    assert memory.recall("Am I allergic to shellfish?")[0].tier == "semantic"


def test_hundreds_of_copies_do_not_hide_another_fact(open_memory):
    memory = open_memory(default_tier="semantic")
    memory.remember([{"text": "Likes green tea", "id": number} for number in range(300)])
    memory.remember("Bought a tea pot in Kyoto")
    assert texts(memory.recall("green tea", threshold=0)) == ["Likes green tea", "Bought a tea pot in Kyoto"]
