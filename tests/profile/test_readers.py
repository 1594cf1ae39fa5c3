"""What is asked of a reader, how often, and what happens when it answers badly."""

import io
import json

import numpy as np
import pytest

from tests.profile.people import REMEMBER, SEARCH, learning
from tests.profile.scripted import ScriptedReader, fact
from tests.profile.sentences import DOG, LISBON, PORTO
from tests.support import bag_of_words, run_python, texts
from tiered_memory import InvalidInputError, ModelError, Statement

PASSWORD = "Tr0ubador"
TOLD = f"My wifi password is {PASSWORD}, by the way."


@pytest.mark.parametrize("wrong", ["ours", ScriptedReader, object()])
def test_a_reader_must_be_an_object_with_the_five_methods(open_memory, wrong):
    with pytest.raises(InvalidInputError, match="read, compare, concerns, needs and subjects"):
        open_memory(reader=wrong)


@pytest.mark.parametrize(
    "answer",
    [
        None,
        ["a fact"],
        [Statement(0, 99)],
        [Statement(0, 5), Statement(4, 8)],
        [Statement(0, 5, "opinion")],
        [Statement(0, 5, confidence=float("nan"))],
        [Statement(0, 5, days=1e12)],
        [Statement(0, 5, keys="Porto")],
    ],
)
def test_a_reading_that_makes_no_sense_is_refused_and_nothing_is_stored(user, reader, answer):
    reader.read = lambda message, before: answer
    with pytest.raises(ModelError, match="The reader failed"):
        user.says(PORTO)
    assert user.stored() == []


@pytest.mark.parametrize("method", ["read", "compare", "needs"])
def test_a_readers_failure_is_named_or_with_on_error_passed_over(user, reader, method):
    def turn(**options):
        user.chat(**options).messages(LISBON)
        user.says(LISBON, **options)

    user.says(PORTO)
    setattr(reader, method, lambda *texts: 1 / 0)
    with pytest.raises(ModelError, match="ZeroDivisionError"):
        turn()
    turn(on_error="continue")


def test_a_reading_may_be_made_of_lists_and_numpys_numbers(user, reader):
    said = Statement(
        np.int64(0), np.int64(16), "fact", np.float32(0.75), [["place", np.float32(1)]], ["Porto"]
    )
    reader.read = lambda message, before: [said]
    user.says(PORTO)
    assert texts(user.profile(topic="home")) == [PORTO]


@pytest.mark.parametrize("sureness", [1, 0.3], ids=["sure", "unsure"])
def test_a_turn_costs_no_more_after_600_changes_of_address(new_user, reader, sureness):
    def cost(changes):
        user, texts = new_user(), [f"I moved to house {number}." for number in range(changes + 1)]
        user.do("remember", texts[:-1], tier="episodic", speaker="user", session="moves")
        user.clock.advance(days=1)
        reader.calls.clear()
        sent = (chat := user.chat()).messages(texts[-1])
        chat.record(texts[-1], "Again?")
        assert len(user.profile()) == (1 if sureness == 1 else changes + 1)
        return reader.calls.total(), str(sent).count("house")

    def read(message, before):
        reader.calls["read"] += 1
        return [Statement(0, len(message), subjects=(("place", 1.0),), keys=(message[17:-1],))]

    reader.read, reader.compare = read, lambda *texts: reader.calls.update(["compare"]) or (sureness, 0)
    for calls, lines in cost(6), cost(600):
        assert calls <= 5  # one reading, the three nearest facts and the latest
        assert lines <= 50  # as many as the budget holds


@pytest.mark.parametrize(("chance", "confidence", "compared"), [(1, 1, 3), (0.4, 1, 1), (1, 0.3, 1)])
def test_further_rivals_must_be_sure_and_on_one_subject(user, reader, chance, confidence, compared):
    said = {"confidence": confidence, "subjects": (("hobby", chance),)}
    reader.read = lambda message, before: [Statement(0, len(message), **said)]
    for hobby in "kites", "stamps", "chess":
        user.says(f"I like {hobby}.")
    reader.calls.clear()
    user.says("I like chess problems.")
    assert reader.calls["compare"] == compared


def test_a_program_with_its_own_embedder_and_no_chat_never_loads_the_base_model():
    code = """
        import io
        from tiered_memory.models import hub
        hub.Lazy.__call__ = lambda self: 1 / 0
        with TieredMemory(embedder=bag_of_words, token_counter=len) as memory:
            note = memory.remember("Always reply in French.", scope="a", pinned=True)
            memory.remember(["I live in Porto.", "I moved to Lisbon."], scope="a")
            memory.update(note.id, scope="a", text="Always reply in German.", withheld=False)
            memory.recall("Porto", scope="a"), memory.context("Porto", scope="a"), memory.profile(scope="a")
            memory.conversation(scope="a").recall("Porto")  # as a retriever does
            memory.preview_forget(note.id, scope="a"), memory.forget(note.id, scope="a")
            memory.consolidate(), memory.export_jsonl(io.StringIO(), scope="a")
            print("no chat")
            memory.conversation(scope="a").record("Hello.", "Hi.")
    """
    result = run_python(code)
    assert result.stdout == "no chat\n" and "ZeroDivisionError" in result.stderr, result.stderr


class TestPasswordsInProse:
    @pytest.fixture
    def reader(self):
        class Wary(ScriptedReader):
            def read(self, message, before):
                start = message.find(f"password is {PASSWORD}") + len("password is ")
                found = [Statement(start, start + len(PASSWORD), "secret")] * (start >= len("password is "))
                return (*super().read(message, before), *found)

        return Wary()

    @pytest.fixture
    def embedded(self):
        return []

    @pytest.fixture
    def user(self, new_user, embedded):
        return new_user(options={"embedder": lambda texts: embedded.extend(texts) or bag_of_words(texts)})

    @pytest.mark.parametrize("way", ["turn", "later reply", "tool", "llm", "import", "query", "search"])
    def test_it_is_neither_stored_nor_embedded(self, user, embedded, way):
        user.says(DOG)
        if way == "turn":
            user.says((TOLD, f"I will keep {PASSWORD} safe."))
        elif way == "later reply":
            user.says(TOLD, "Thanks.", ("What was it again?", f"It was {PASSWORD}."))
        elif way == "tool":
            assert "all but its secrets" in user.uses(REMEMBER, text=TOLD)
        elif way == "llm":
            user.says("Hello.", llm=learning(TOLD))
        elif way == "import":
            chat = [("user", TOLD), ("assistant", "OK."), ("user", "Again?"), ("assistant", f"{PASSWORD}.")]
            user.do(
                "import_file", io.BytesIO(json.dumps([{"role": r, "content": t} for r, t in chat]).encode())
            )
        elif way == "query":
            assert TOLD in user.chat().messages(TOLD)[-1]["content"]  # the model is sent what was typed
        else:
            user.uses(SEARCH, query=TOLD)
        assert "password is [secret], by the way." in str(embedded)
        assert PASSWORD not in user.export() + str(embedded)

    def test_one_that_an_earlier_release_stored_is_kept_and_never_shown(self, user, new_user):
        reuse = fact(f"I use {PASSWORD} everywhere.", "software")
        earlier = new_user(redact_secrets=False, notice_facts=False)
        session = earlier.says((TOLD, f"Noted: {PASSWORD}."), reuse).session
        user.memory.import_jsonl(io.StringIO(earlier.export().replace('"mentions": []', '"mentions": null')))
        shown = [
            user.everything(),
            user.chat(session).history(),
            user.profile(),
            user.uses(SEARCH, query="wifi"),
        ]
        assert all("[secret]" in str(each) and PASSWORD not in str(each) for each in shown)
        assert texts(user.stored()) == texts(earlier.stored())

    def test_redaction_can_be_turned_off(self, new_user):
        (user := new_user(redact_secrets=False)).says(TOLD)
        assert PASSWORD in user.block("What is my wifi password?")
