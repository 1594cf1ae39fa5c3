import asyncio
import json
import threading

import pytest
from pydantic import BaseModel

from tests.support import bag_of_words, texts
from tiered_memory import InvalidInputError, ModelError, Settings


def contents(chat):
    return [message["content"] for message in chat.history()]


def test_history_survives_a_restart_with_repeats_in_order(memory, reopen):
    chat = memory.conversation(scope="ana", session="s")
    chat.record("yes", "ok")
    chat.record("yes", "ok")
    memory.close()
    turn = [{"role": "user", "content": "yes"}, {"role": "assistant", "content": "ok"}]
    assert reopen().conversation(scope="ana", session="s").history() == turn * 2
    assert reopen().conversation(scope="ana").history() == []


def test_history_is_the_latest_whole_turns_and_the_rest_is_recalled(open_memory):
    memory = open_memory(token_counter=lambda text: len(text.split()))
    chat = memory.conversation(scope="ana", history_budget=20)
    chat.record("my parrot is green", "noted")
    chat.record("my parrot is old", "noted")
    assert contents(chat) == ["my parrot is old", "noted"]
    recalled = texts(chat.context("my parrot").hits)
    assert "my parrot is green" in recalled
    assert "my parrot is old" not in recalled


@pytest.mark.parametrize("sizes", [(3, 900), (900, 3), (900, 900)])
def test_a_last_turn_that_is_too_long_is_clipped_and_can_be_recalled(open_memory, sizes):
    memory = open_memory()
    chat = memory.conversation(scope="ana", history_budget=300)
    said = [" ".join(f"Line {n}." for n in range(size)) + " The parrot is green." for size in sizes]
    chat.record(*said)
    for kept, text, size in zip(contents(chat), said, sizes, strict=True):
        assert kept == text if size == 3 else text.startswith(kept.removesuffix(" […]"))
    assert 250 < sum(memory.count_tokens(kept) + 4 for kept in contents(chat)) <= 300
    assert "parrot" in chat.context("Is the parrot green?", shown=contents(chat)).text


@pytest.mark.parametrize(
    ("result", "is_kept"),
    [
        ({"error": "gateway timed out"}, False),
        ('{"id": 7, "status": "failed"}', False),
        ('{"ok": false}', False),
        ("Failed to book: no tables", False),
        ("Traceback (most recent call last):", False),
        ("httpx.ConnectError: refused", False),
        ({"error": None, "table": 12}, True),
        ('{"errors": [], "table": 12}', True),
        ('{"orders": [{"status": "failed"}]}', True),
        ("Error rates fell by half.", True),
        ("The courier was unable to deliver it.", True),
    ],
)
def test_a_result_that_reports_a_failure_is_not_kept(open_memory, result, is_kept):
    assert bool(open_memory().conversation().observe("book", result)) is is_kept


def test_ending_starts_afresh_for_good_and_keeps_what_mattered(memory, reopen):
    chat, other = (memory.conversation(scope="ana", session=session) for session in ("s", "other"))
    chat.record("my parrot is green", "noted")
    chat.observe("book_table", "table 12")
    chat.observe("weather", "sunny")
    other.observe("weather", "rainy")
    assert "rainy" not in chat.context("weather").text
    chat.end()
    assert {r.text: r.tier for r in memory.records(scope="ana", tier=["working", "short_term"])} == {
        "table 12": "short_term",
        "rainy": "working",
    }
    memory.close()
    chat = reopen().conversation(scope="ana", session="s")
    assert chat.history() == []
    assert "my parrot is green" in chat.context("my parrot").text


def test_recalling_a_fact_twenty_times_stores_it_once(open_memory):
    memory = open_memory()
    memory.remember("Lives in Porto", scope="ana", tier="semantic")
    chat = memory.conversation(scope="ana")
    for _ in range(20):
        assert "Porto" in chat.context("who lives where?").text
        chat.record("who lives where?", "you know")
    assert sum("Porto" in record.text for record in memory.records(scope="ana")) == 1


def test_a_turn_with_an_id_is_stored_once(open_memory):
    chat = open_memory().conversation()
    assert [len(chat.record("hello", "hi", id="turn")) for _ in range(2)] == [2, 0]


def test_without_remembering_history_stays_in_ram(open_memory):
    memory = open_memory()
    chat = memory.conversation(scope="ana", session="s", remember=False)
    chat.record("hello", "hi")
    chat.observe("book_table", "done")
    assert contents(memory.conversation(scope="ana", session="s", remember=False)) == ["hello", "hi"]
    assert memory.stats() == {}
    memory.clear(scope="ana")
    assert contents(chat) == []


def test_observations_are_clipped_credited_and_never_errors(open_memory):
    chat = open_memory().conversation(importance=lambda tool, result: 0.1)
    kept = chat.observe("search", "collected " + "x" * 50_000 + " 1 FAILED")
    assert kept.text.startswith("collected") and kept.text.endswith("1 FAILED")
    assert (len(kept.text), kept.metadata, kept.importance) == (1_000, {"source": "search"}, 0.1)
    assert [chat.observe("search", result) for result in ("Error: timeout", ValueError("x"), " ")] == [
        None
    ] * 3
    assert chat.history() == []


def test_a_failure_raises_unless_told_to_continue(open_memory, caplog):
    memory = open_memory(embedder=lambda batch: 1 / 0)
    with pytest.raises(ModelError):
        memory.conversation().context("hello")
    chat = memory.conversation(on_error="continue")
    assert (chat.context("hello").text, chat.record("hello", "hi")) == ("", [])
    assert "went on without memory" in caplog.text


def test_a_scope_of_none_is_refused_and_one_left_out_serves_a_single_user(open_memory):
    memory = open_memory()
    with pytest.raises(InvalidInputError, match="leave scope= out"):
        memory.conversation(scope=None)
    assert {record.scope for record in memory.conversation().record("hello", "hi")} == {None}


def test_a_misspelt_option_is_refused(open_memory):
    with pytest.raises(InvalidInputError, match="budgt"):
        open_memory().conversation(budgt=5)


async def test_the_event_loop_runs_during_a_slow_embedding(open_memory):
    loop_ran = threading.Event()
    memory = open_memory(embedder=lambda batch: bag_of_words(batch) if loop_ran.wait(30) else None)
    asyncio.get_running_loop().call_later(0.05, loop_ran.set)
    assert await memory.arecall("tea") == []
    record = await memory.aremember("green tea", tier="semantic")
    assert await memory.arecords() == [await memory.aget(record.id)] == [record]
    assert "green tea" in (await memory.acontext("tea")).text
    assert (await memory.aforget(record.id), await memory.aclear()) == (1, 0)


class TestLearning:
    @pytest.fixture
    def learn(self, open_memory, folder):
        """Records a turn, closes, and gives the store opened again."""

        def learn(message, llm, meanwhile=lambda memory: None, **options):
            with open_memory(folder, **options) as memory:
                memory.conversation(scope="ana", llm=llm).record(message, "ok")
                meanwhile(memory)
            return open_memory(folder)

        return learn

    @pytest.mark.parametrize(
        "wrap", ["{}", "Sure [1]! Here:\n```json\n{}\n```\nAnything else?", '<think>["no"]</think>{}']
    )
    def test_a_fact_is_kept_as_written_and_points_to_its_turn(self, learn, wrap):
        def llm(prompt):
            prompts.append(prompt)
            return wrap.format(json.dumps({"facts": [{"text": "João mora em São Paulo", "id": None}]}))

        prompts = []
        memory = learn("Sou o João e moro em São Paulo", llm)
        [fact], [prompt] = memory.records(scope="ana", tier="semantic"), prompts
        assert fact.text == "João mora em São Paulo"
        assert memory.get(fact.metadata["source"], scope="ana").text in prompt

    def test_a_changed_fact_supersedes_the_old_one(self, learn):
        def replacing(prompt):
            [known] = json.loads(prompt.partition("Known facts: ")[2].splitlines()[0])
            return json.dumps({"facts": [{"text": "Lives in Oslo", "id": known["id"]}]})

        learn("I live in Porto", lambda prompt: '["Lives in Porto"]')
        memory = learn("I moved to Oslo", replacing)
        [fact] = memory.records(scope="ana", tier="semantic")
        assert texts(memory.history(fact.id, scope="ana")) == ["Lives in Porto", "Lives in Oslo"]

    def test_the_model_cannot_overwrite_what_it_was_not_shown(self, learn, open_memory, folder):
        open_memory(folder).remember("Deploy with care", id="deploy", scope="ana", tier="procedural")
        memory = learn("hello", lambda prompt: '[{"text": "Likes tea", "id": "deploy"}]')
        assert texts(memory.history("deploy", scope="ana")) == ["Deploy with care"]
        assert texts(memory.records(scope="ana", tier="semantic")) == ["Likes tea"]

    @pytest.mark.parametrize(
        "llm", [lambda _: "No idea.", lambda _: None, lambda _: 1 / 0, lambda _: threading.Event().wait(5)]
    )
    def test_bad_output_or_a_timeout_is_logged_and_keeps_the_turn(self, learn, llm, caplog):
        memory = learn("hello", llm, settings=Settings(llm_timeout=0.2))
        assert texts(memory.records(scope="ana")) == ["hello", "ok"]
        assert "Learned nothing" in caplog.text

    @pytest.mark.parametrize("tier", [None, "semantic"])
    def test_nothing_arrives_after_the_scope_is_cleared(self, learn, tier):
        def clear(memory):
            memory.clear(tier, scope="ana")
            cleared.set()

        cleared = threading.Event()
        memory = learn("I live in Porto", lambda prompt: cleared.wait(30) and '["Lives in Porto"]', clear)
        assert list(memory.records(scope="ana", tier="semantic")) == []

    def test_a_clear_that_could_match_no_fact_lets_it_arrive(self, learn):
        def clear(memory):
            memory.clear("procedural", scope="ana")
            cleared.set()

        cleared = threading.Event()
        memory = learn("I live in Porto", lambda prompt: cleared.wait(30) and '["Lives in Porto"]', clear)
        assert [fact.text for fact in memory.records(scope="ana", tier="semantic")] == ["Lives in Porto"]


def test_the_history_keeps_its_order_when_the_clock_steps_back(memory, reopen, clock):
    for number, step in enumerate([0, 5, -30, 1]):
        clock.advance(seconds=step)
        memory.conversation(session="s").record(f"message {number}", f"answer {number}")
    memory.close()
    assert contents(reopen().conversation(session="s")) == [
        f"{role} {number}" for number in range(4) for role in ("message", "answer")
    ]


def test_a_message_in_parts_keeps_its_text(open_memory):
    chat = open_memory().conversation()
    parts = [{"type": "text", "text": "my parrot"}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    chat.record(parts, [{"type": "text", "text": "green"}])
    assert contents(chat) == ["my parrot", "green"]
    assert "my parrot" in chat.context(parts, shown=[]).text


def test_messages_are_the_system_prompt_the_history_and_the_message_with_its_block(open_memory):
    memory = open_memory()
    memory.remember("my parrot is green", scope="ana", tier="semantic")
    chat = memory.conversation(scope="ana")
    chat.record("hello", "hi")
    sent = chat.messages("is my parrot green?", system="Be brief.")
    asked = {"role": "user", "content": f"is my parrot green?\n\n{chat.context('is my parrot green?').text}"}
    assert sent == [{"role": "system", "content": "Be brief."}, *chat.history(), asked]
    assert "my parrot is green" in asked["content"]

    # An application that keeps what it sent has the old block taken out again, with the thinking that saw it.
    thought = {
        "role": "assistant",
        "content": [{"type": "thinking", "signature": "x"}, {"type": "text", "text": "yes"}],
    }
    chat.record(sent, thought["content"])
    again = chat.messages([*sent, thought, {"role": "user", "content": "so my parrot is green?"}])
    assert [str(again).count(text) for text in ("</memory>", "hello", "signature")] == [1, 1, 0]
    assert contents(chat) == ["hello", "hi", "is my parrot green?", "yes"]


@pytest.mark.parametrize(
    "wrong", [7, [{"role": "robot", "content": "hi"}], [{"role": "system", "content": "hi"}]]
)
def test_messages_without_one_from_the_user_are_refused(open_memory, wrong):
    with pytest.raises(InvalidInputError, match="message"):
        open_memory().conversation().messages(wrong)


def test_a_new_answer_under_a_turns_id_replaces_the_old_one_unless_that_was_corrected(open_memory):
    memory = open_memory(before_write=lambda note: note.text.replace("Ana", "[name]"))
    chat = memory.conversation()
    for answer in ("", "first", "second"):
        chat.record("I am Ana", answer, id="turn")
    assert contents(chat) == ["I am [name]", "second"]
    _, answer = memory.records()
    assert texts(memory.history(answer.id)) == ["second"]
    memory.update(answer.id, text="corrected")
    assert chat.record("I am Ana", "fourth", id="turn") == []


@pytest.mark.parametrize("remember", [True, False])
def test_an_edit_replaces_its_turn_in_place_and_in_one_write(open_memory, remember):
    events = []
    chat = open_memory(on_event=events.append).conversation(remember=remember)
    chat.record("Book for four.", "Four it is.", id="7")
    chat.record("Thanks.", "Welcome.")
    chat.record("Book for six.", "Six it is.", id="7")
    assert contents(chat) == ["Book for six.", "Six it is.", "Thanks.", "Welcome."]
    assert len(events) == 3 * remember


def test_an_edit_leaves_nothing_of_the_old_turn_whatever_its_shape(open_memory):
    memory = open_memory()
    chat, both = memory.conversation(), [{"role": "user", "content": text} for text in ("One.", "Two.")]
    for message, answer, kept in [
        (both, "Both.", ["One.", "Two.", "Both."]),
        ("Three.", "Yes.", ["Three.", "Yes."]),
        ("Four.", "", ["Four."]),
    ]:
        assert texts(chat.record(message, answer, id=7)) == texts(memory.records()) == kept


def test_the_same_words_never_bring_back_a_withheld_turn_and_an_edit_does_not_stay_hidden(open_memory):
    memory = open_memory()
    chat = memory.conversation()
    for record in chat.record("I keep bees.", "Noted.", id=7):
        memory.update(record.id, withheld=True)
    assert (chat.record("I keep bees.", "Again.", id=7), contents(chat)) == ([], [])
    chat.record("I keep hens.", "Noted.", id=7)
    assert contents(chat) == texts(memory.records()) == ["I keep hens.", "Noted."]


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        ("<think>\nHmm.\n</think>\n\nYes.", "Yes."),
        ("<thinking>Hmm.</thinking>Let me look. <think>Aha.</think>Yes.", "Let me look. Yes."),
        ("[THINK]Hmm.[/THINK]Yes.", "Yes."),
        ("The template opened the tag.\n</think>\nYes.", "Yes."),
        ("<think>Cut off before the answer", "[no answer]"),
        ("<think>Hmm.</think>Write `<think>this</think>`.", "Write `<think>this</think>`."),
        ("Reasoning goes between <think> and </think>.", None),
        ("It ends at `</think>`.", None),
        ("Sure. <think> opens it, and </think> ends it.", None),
        ("Sure. <think>Hmm.</think>Yes.", "Sure. Yes."),
        ("Let me look.\n<thinking>Hmm.</thinking>\nYes.", "Let me look.\nYes."),
        ("The template opened the tag. </think>Yes.", "Yes."),
        ("<THINK>Hmm.</THINK>Yes.", "Yes."),
        ("<seed:think>Hmm.</seed:think>Yes.", "Yes."),
        ("◁think▷Hmm.◁/think▷Yes.", "Yes."),
        ("<|begin_of_thought|>Hmm.<|end_of_thought|>Yes.", "Yes."),
        ("<|channel>thought\nHmm.<channel|>Yes.", "Yes."),
        ("<|channel|>analysis<|message|>Hmm.<|end|><|channel|>final<|message|>Yes.", "Yes."),
        ("Like so:\n```\n<think>Hmm.</think>\n```", None),
        ("Split by a stream: \ud83d" + "\ude00", "Split by a stream: 😀"),
    ],
)
def test_an_answer_is_stored_without_its_reasoning(open_memory, answer, kept):
    chat = open_memory().conversation()
    chat.record("Is it cold?", answer)
    assert contents(chat) == ["Is it cold?", kept or answer]


def test_a_tool_loop_is_taken_as_openai_s_sdk_leaves_it(open_memory):
    class Reply(BaseModel):
        role: str
        content: str | None = None
        tool_calls: list

    call = {"role": "assistant", "tool_calls": [{"id": "1"}]}
    result = {"role": "tool", "content": "4"}
    items = [{"type": kind} for kind in ("reasoning", "function_call", "function_call_output")]
    asked, memory = {"role": "user", "content": "Is it cold?"}, open_memory()
    for steps, sent in (([Reply(**call), result], [call, result]), (items, items)):
        chat = memory.conversation(scope=str(len(steps)))
        assert chat.messages([asked, *steps]) == [asked, *sent]
        chat.record([asked, *steps], "Yes.")
        assert contents(chat) == ["Is it cold?", "Yes."]


def test_items_and_parts_that_we_do_not_know_pass_through_and_are_not_stored(open_memory):
    memory, novel = open_memory(), {"type": "next_years_item", "content": [{"type": "text", "text": "Hm."}]}
    memory.remember("It is cold.", pinned=True)
    chat, audio = memory.conversation(), {"type": "input_audio", "input_audio": {"data": "AAAA"}}
    asked = {"role": "user", "content": [{"type": "text", "text": "Is it cold?"}, audio]}
    first, sent, *rest = chat.messages(given := [{"type": "compaction"}, asked, novel, {"id": "msg_1"}])
    assert [first, *rest] == [given[0], *given[2:]]
    assert [part["type"] for part in sent["content"]] == ["text", "input_audio", "text"]
    chat.record(given, "Yes.")
    chat.record([{"role": "user", "content": audio}], "A bell.")
    assert texts(memory.records()) == ["It is cold.", "Is it cold?", "Yes.", "A bell."]


def test_what_only_the_sdk_knows_of_a_reply_is_not_sent_back(open_memory):
    from openai.types.responses import ParsedResponseFunctionToolCall

    call = dict(type="function_call", call_id="1", name="track", arguments="{}")
    given = [
        {"role": "user", "content": "Where?"},
        ParsedResponseFunctionToolCall(**call, parsed_arguments={}),
    ]
    assert open_memory().conversation().messages(given)[1] == call


@pytest.mark.parametrize(("cache", "marks"), [("anthropic", 1), ("responses", 3)])
def test_cache_marks_that_are_handed_back_do_not_add_up(open_memory, cache, marks):
    chat, sent = open_memory().conversation(), [{"role": "system", "content": "Be brief."}]
    for number in range(6):
        given = [*sent, {"role": "user", "content": f"Question {number}."}]
        sent = [
            *json.loads(json.dumps(chat.messages(given, cache=cache))),
            {"role": "assistant", "content": "Yes."},
        ]
    assert json.dumps(sent).count("cache") == marks
    assert ("input_text" in json.dumps(sent)) == (cache == "responses")


def test_an_answer_of_none_is_empty_and_a_blank_name_is_no_name(open_memory):
    chat = open_memory().conversation()
    chat.record([{"role": "user", "name": " ", "content": "Hello."}], None)
    assert contents(chat) == ["Hello.", "[no answer]"]


def test_a_message_whose_words_cannot_be_found_is_refused(open_memory):
    class Foreign(BaseModel):
        content: str

    for message in ({"role": "user", "parts": [{"text": "Hello."}]}, Foreign(content="Hello.")):
        with pytest.raises(InvalidInputError, match="must"):
            open_memory().conversation().record([message], "Hi.")


def test_half_an_emoji_is_mended_in_a_history_that_the_caller_keeps(open_memory):
    def chat(end):
        return [
            {"role": "user", "content": [{"type": "text", "text": f"Hi {end}"}]},
            {"role": "assistant", "content": f"Hello {end}"},
            {"role": "user", "content": "Bye."},
        ]

    assert open_memory().conversation().messages(chat("\ud83d")) == chat("\ufffd")


def test_the_history_is_trimmed_in_steps(open_memory):
    memory = open_memory(token_counter=lambda text: len(text.split()))
    earlier = [
        {"text": "one of five short words", "speaker": ("user", "assistant")[n % 2], "id": n}
        for n in range(300)
    ]
    memory.remember(earlier, session="s", tier="episodic")  # more than are ever read back
    starts = []
    for number in range(40):
        chat = memory.conversation(session="s", history_budget=200)
        chat.record(f"question number {number} is here", "and this is its answer", id=number)
        history = contents(chat)
        assert history[-2] == f"question number {number} is here"
        assert 3 <= len(history) / 2 <= 11
        starts.append(history[0])
    assert len(set(starts)) <= 7


def test_a_huge_message_is_never_counted_or_embedded_again(open_memory):
    seen = []

    def embed(batch):
        seen.extend(batch)
        return bag_of_words(batch)

    memory = open_memory(embedder=embed, token_counter=lambda text: seen.append(text) or len(text) // 4)
    chat = memory.conversation(remember=False)
    chat.record("word " * 400_000, "That is long.")
    chat.record("hello", "hi")
    seen.clear()
    assert [each["content"] for each in chat.messages("and now?")] == ["hello", "hi", "and now?"]
    assert not any("word word" in text for text in seen)
