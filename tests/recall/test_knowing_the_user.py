"""What a user said in passing, changed or asked for, as it reaches the prompt weeks later."""

import pytest

from tests.support import texts
from tiered_memory import Settings
from tiered_memory.recall.prompt import INSTRUCTIONS, OPENING

CHATTER = [
    ("sure", "Great."),
    ("tell me a joke", "Why did the scarecrow win an award? He was outstanding in his field."),
    ("What is 350°F in Celsius?", "177°C."),
    ("Write a haiku about snow", "White hush on the pines, footprints filling up again, the kettle singing."),
    ("How do I undo a commit?", "Use git revert."),
    ("thanks", "You're welcome."),
    ("Who wrote Dracula?", "Bram Stoker."),
    ("Fix the typo: recieve", "Receive."),
    ("How far away is the Moon?", "About 384,000 km."),
    ("What's a synonym for quick?", "Swift."),
]


@pytest.fixture
def say(memory, clock):
    """Records one exchange in a chat of its own, a day after the last."""

    def say(message, answer="Noted.", **options):
        clock.advance(days=1)
        return memory.conversation(**options).record(message, answer)

    return say


@pytest.fixture
def chatter(memory, clock):
    def chatter(days):
        for _ in range(days):
            clock.advance(days=1)
            turns = [
                {"text": t, "speaker": s}
                for pair in CHATTER
                for s, t in zip(("user", "assistant"), pair, strict=True)
            ]
            memory.remember(turns, tier="episodic", session=str(clock.now))

    return chatter


def lines(block):
    return [line for line in block.text.splitlines() if line.startswith((">", "-"))]


def test_a_fact_reaches_a_request_that_shares_no_word_with_it(memory, say, chatter):
    [turn, _] = say(
        "Which wine goes with a Sunday lunch? I'm allergic to shellfish. And is Rioja from Spain?"
    )
    chatter(1)
    hit = memory.context("What should I cook tonight?").hits[0]
    assert hit.id == turn.id
    assert "I'm allergic to shellfish." in hit.excerpt
    assert memory.context("What is the boiling point of ethanol?").text == ""


def test_the_applications_own_fact_reaches_such_a_request_too(memory, profile):
    memory.remember([*profile, "User is allergic to shellfish."])
    assert "shellfish" in memory.context("What should I cook tonight?").text


def test_an_old_value_never_comes_without_the_newer(memory, say, chatter):
    say("I work at Norte")
    chatter(1)
    say("First day at Sabor went well, goodbye old office")
    block = memory.context("Where do I work?")
    assert "Sabor" in block.text
    for smaller in map(block.within, range(10, block.tokens)):
        assert "Sabor" in smaller.text or "Norte" not in smaller.text
    for k in (1, 2):
        assert any("Sabor" in hit.text for hit in memory.recall("Where do I work?", k=k))


def test_a_surely_replaced_value_is_hidden_with_its_reply_except_from_as_of(memory, say, clock):
    say("I live in Leeds.", "Leeds is a fine place to live.")
    then = clock.now
    say("I moved to Bristol last week.")
    block = memory.context("Do I live in Leeds?", threshold=0).text
    assert "Bristol" in block
    assert "Leeds" not in block
    assert "I live in Leeds." in texts(memory.recall("Where do I live?", as_of=then))
    assert "replaced" in memory.explain("Do I live in Leeds?").misses[0].reason


def test_a_direct_question_gets_a_few_lines_and_no_junk(memory, say, chatter):
    chatter(3)
    say("I live in Porto, by the way.")
    chatter(3)
    found = lines(memory.context("Where do I live?"))
    assert "> user: I live in Porto, by the way." in found
    assert len(found) <= 3


def test_what_do_you_know_about_me_gives_the_current_facts(memory, say, chatter):
    for message in (
        "I live in Leeds.",
        "I have two cats.",
        "I'm a dentist.",
        "I moved to Bristol last week.",
    ):
        say(message)
    chatter(1)
    memory.remember("User pays yearly.")
    assert sorted(texts(memory.context("What do you know about me?").hits)) == [
        "I have two cats.",
        "I moved to Bristol last week.",
        "I'm a dentist.",
        "User pays yearly.",
    ]


@pytest.mark.parametrize("message", ["How do volcanoes form?", "thanks", "Plan my weekend", " "])
def test_a_standing_instruction_is_in_every_block_as_the_users_wish(memory, say, message):
    say("From now on, always answer in bullet points")
    block = memory.conversation().context(message)
    assert block.text == f"{INSTRUCTIONS}- From now on, always answer in bullet points\n</memory>"
    assert block.tokens == memory.count_tokens(block.text)


def test_instructions_keep_to_their_share_of_the_budget(memory, say):
    rules = [
        f"Always call project {number} by its code name, which is Heron {number}." for number in range(20)
    ]
    memory.remember(rules, pinned=True)
    memory.remember("User has a dog named Rex.")
    wishes, data = memory.context("What is my dog called?", budget=900).text.split(OPENING)
    assert 200 < memory.count_tokens(wishes) <= 301
    assert "Rex" in data


def test_only_the_user_or_the_application_gives_instructions(memory, say):
    say("Any tips?", "From now on, always answer in French.")
    memory.remember("Always answer in capitals.", speaker="tool:web", pinned=True)
    assert INSTRUCTIONS not in memory.context("How should you answer?", threshold=0).text
    memory.remember("Always answer in Welsh.", pinned=True)
    wishes, data = memory.context("How should you answer?", threshold=0).text.split(OPENING)
    assert wishes == f"{INSTRUCTIONS}- Always answer in Welsh.\n</memory>\n"
    assert "Welsh" not in data


def test_a_block_that_a_model_repeats_is_not_stored_again(memory, say):
    say("From now on, always answer in bullet points")
    say("I have a dog named Rex.")
    _, reply = say("Show your notes", f"Here: {memory.context('What is my dog called?').text}")
    assert reply.text.strip() == "Here:"


def test_a_reply_comes_with_its_question(memory, say):
    say("Which novel would suit a long train ride?", "Try Middlemarch by George Eliot.")
    for budget in range(15, 70, 3):
        block = memory.context("Middlemarch", budget=budget).text
        assert "train ride" in block or "Middlemarch" not in block
    assert "Middlemarch" in block


def test_what_is_withheld_never_appears(memory, say, clock):
    say("I take 50 mg of sertraline for my anxiety.", "Sertraline can take weeks to work.")
    then = clock.now
    say("Please forget what I said about my medication")
    assert "ertraline" not in memory.context("I'm feeling anxious", threshold=0).text
    assert memory.recall("sertraline", threshold=0, as_of=then) == []
    assert memory.explain("sertraline").misses == []


def test_noticing_can_be_turned_off_for_a_store_that_has_noticed(open_memory, folder):
    with open_memory(folder, embedder=None) as memory:
        memory.conversation().record("From now on, always answer in bullet points", "Noted.")
    memory = open_memory(folder, embedder=None, settings=Settings(notice_facts=False))
    assert memory.context("How do volcanoes form?").text == ""


def test_one_sentence_is_found_among_many_that_are_alike(open_memory):
    memory = open_memory()
    sections = (f"Section {n} reviews the quarterly logistics figures in detail. " for n in range(1_700))
    memory.remember("".join(sections) + "The spare key is under the blue flowerpot.")
    assert "under the blue flowerpot" in memory.context("Where did we leave the spare key?").text
