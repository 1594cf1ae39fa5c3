"""The behaviours that every way of adding memory shares."""

import asyncio
import copy
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters import bots
from tests.adapters.checks import FACT, QUESTION, block_in, know, know_much, stored, turn
from tests.adapters.models import LangChainModel, LlamaIndexModel, ModelDownError, Script
from tests.support import bag_of_words
from tiered_memory import InvalidInputError, ModelError, Settings

WITH_HISTORY = [make for make in bots.BOTS if make is not bots.langchain_agent]
WITH_PARTS = [bots.bare_model, bots.lcel_chain, *bots.AGENTS]

every_bot = pytest.mark.parametrize("make", bots.BOTS)
every_class = pytest.mark.parametrize("make", bots.ONE_FOR_EACH_CLASS)


@every_bot
def test_remembers_across_sessions_and_for_nobody_else(make, ask, store, script):
    ask(make(store, script, scope="ana", session="monday"), FACT)
    assert stored(store, tier="episodic") == turn(FACT)

    ask(make(store, script, scope="ana", session="friday"), QUESTION)
    assert FACT in block_in(script.prompt)
    ask(make(store, script, scope="ben", session="monday"), QUESTION)
    assert FACT not in script.prompt


def test_remembers_across_a_restart(open_memory, folder, script):
    with open_memory(folder, settings=Settings(shards=1)) as store:
        for make in bots.BOTS:
            make(store, script, scope=make.__name__).ask(FACT)
    with open_memory(folder) as store:
        for make in bots.BOTS:
            make(store, script, scope=make.__name__).ask(QUESTION)
            assert FACT in block_in(script.prompt), make


@every_class
@pytest.mark.parametrize("concurrency", ["threads", "tasks"])
def test_keeps_eight_concurrent_users_apart(make, concurrency, store):
    scripts = {f"user{number:02}": Script() for number in range(8)}
    for user in scripts:
        know(store, f"My locker code is {user}x.", scope=user)
    chats = {
        f"What is my locker code, {user}x?": make(store, own, scope=user) for user, own in scripts.items()
    }

    async def together():
        await asyncio.gather(*(bot.aask(message) for message, bot in chats.items()))

    if concurrency == "tasks":
        asyncio.run(together())
    else:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda message: chats[message].ask(message), chats))

    for (user, own), message in zip(scripts.items(), chats, strict=True):
        assert f"is {user}x." in block_in(own.prompt)
        assert [other for other in scripts if other in own.prompt] == [user]
        assert stored(store, user, tier="episodic") == turn(message)


@every_bot
def test_holds_the_budget(make, store, script):
    know_much(store)
    make(store, script, scope="ana", budget=80).ask(QUESTION)
    assert 40 < store.count_tokens(block_in(script.prompt)) <= 80


@every_class
def test_takes_the_recall_options(make, store, script):
    know_much(store)
    for options, expected in [({"k": 2}, 2), ({"threshold": 0.99}, 0), ({"tier": "procedural"}, 0)]:
        make(store, script, scope="ana", remember=False, **options).ask(QUESTION)
        assert script.prompt.count("dish number") == expected


@every_bot
def test_stores_nothing_from_a_failed_turn(make, ask, store):
    script = Script(ModelDownError())
    bot = make(store, script, scope="ana")
    with pytest.raises(ModelDownError):
        ask(bot, FACT)
    assert stored(store) == []

    ask(bot, "Hello again.")
    assert FACT not in script.prompt
    assert stored(store) == turn("Hello again.")


@every_bot
def test_never_stores_a_recall_even_if_the_model_repeats_it(make, store):
    know(store)
    script = Script(*[lambda prompt: f"I see. {block_in(prompt)}"] * 2)
    bot = make(store, script, scope="ana")
    for _ in range(2):
        bot.ask(QUESTION)
        assert script.prompt.count(FACT) == 1
    assert [(who, text.strip()) for who, text in stored(store)] == [
        (None, FACT),
        *turn(QUESTION, "I see.") * 2,
    ]


@pytest.mark.parametrize("make", WITH_PARTS)
def test_keeps_only_the_text_of_a_message_in_parts(make, store, script):
    bot = make(store, script, scope="ana")
    bot.ask(bot.with_picture(FACT))
    assert stored(store) == turn(FACT)


@every_bot
def test_braces_never_act_as_a_template(make, store, script):
    braces = "{query_str} {context_str} {input} {history} {0} { f'{name}'"
    know(store, f"My template is {braces}")
    bot = make(store, script, scope="ana")
    bot.ask(f"I typed {braces}")
    bot.ask("What is my template then?")
    escaped = braces.replace("{query_str} {context_str}", r"\{query_str\} \{context_str\}")
    assert (escaped if make is bots.context_engine else braces) in block_in(script.prompt)
    assert script.prompt.count("What is my template then?") == 1
    assert script.prompt.count(bots.HANDBOOK) <= 1


@pytest.mark.parametrize("make", WITH_HISTORY)
def test_a_new_adapter_carries_on_a_session_and_shows_no_turn_twice(make, store, script):
    make(store, script, scope="ana", session="one").ask(FACT)
    make(store, script, scope="ana", session="one").ask(QUESTION)
    assert script.prompt.count(FACT) == 1
    assert FACT not in block_in(script.prompt)


@pytest.mark.parametrize("make", WITH_HISTORY)
def test_a_turn_beyond_the_history_budget_is_recalled_instead(make, store, script):
    bot = make(store, script, scope="ana", history_budget=25)
    for message in (FACT, "Nice weather today.", "Trains run late.", QUESTION):
        bot.ask(message)
    assert FACT in block_in(script.prompt)
    assert "Trains run late." in script.prompt
    assert "Nice weather" not in script.prompt


@every_class
def test_remember_false_only_recalls(make, store, script):
    know(store)
    bot = make(store, script, scope="ana", remember=False)
    bot.ask("Trains run late.")
    bot.ask(QUESTION)
    assert FACT in script.prompt
    assert ("Trains run late." in script.prompt) == (make in WITH_HISTORY)
    assert stored(store) == [(None, FACT)]


@every_class
def test_remember_tier_chooses_where_turns_go(make, store, script):
    make(store, script, scope="ana", remember_tier="short_term").ask(FACT)
    assert stored(store, tier="short_term") == turn(FACT)


@every_class
@pytest.mark.parametrize("end", [lambda m: m.end_session(), lambda m: asyncio.run(m.aend_session())])
def test_ending_a_session_keeps_what_was_important(make, end, store, script):
    bot = make(store, script, scope="ana", session="one")
    bot.ask(FACT)
    notes = [{"text": "Vital note", "importance": 0.6}, {"text": "Idle note"}]
    store.remember(notes, scope="ana", session="one", tier="working")
    end(bot.memory)
    assert stored(store) == [*turn(FACT), (None, "Vital note")]
    assert stored(store, tier="working") == []

    bot.ask(QUESTION)
    assert FACT in block_in(script.prompt)


@every_class
def test_a_memory_failure_raises_unless_told_to_continue(make, ask, open_store, script, caplog):
    def failing(texts):
        if any("shellfish" in text for text in texts):
            raise ConnectionError("the embedder is down")
        return bag_of_words(texts)

    store = open_store(embedder=failing)
    with pytest.raises(ModelError):
        ask(make(store, script, scope="ana"), FACT)

    ask(make(store, script, scope="ana", on_error="continue"), FACT)
    assert FACT in script.prompt
    assert "went on without memory" in caplog.text


@every_class
def test_a_session_alone_is_a_scope_and_nothing_at_all_is_an_error(make, store, script):
    make(store, script, session=42).ask(FACT)
    assert stored(store, "session:42") == turn(FACT)
    with pytest.raises(InvalidInputError, match="scope="):
        make(store, script).ask(FACT)


@every_class
@pytest.mark.parametrize("wrong", [{"scop": "ben"}, {"budget": -1}, {"session": ""}])
def test_a_wrong_argument_is_refused_at_once(make, wrong, store, script):
    with pytest.raises(InvalidInputError, match=next(iter(wrong))):
        make(store, script, scope="ana", **wrong)


@every_class
def test_the_store_must_be_a_tiered_memory(make, script):
    with pytest.raises(InvalidInputError, match="TieredMemory"):
        make("./memory", script, scope="ana")


@every_class
@pytest.mark.parametrize("model", [LangChainModel, LlamaIndexModel])
def test_learns_facts_with_either_frameworks_model(make, model, open_store, script):
    learner = Script(json.dumps({"facts": [{"text": "Has a shellfish allergy."}]}))
    with open_store() as store:
        make(store, script, scope="ana", llm=model(learner)).ask(FACT)
    assert len(learner.prompts) == 1
    assert FACT in learner.prompt
    assert stored(open_store(), tier="semantic") == [(None, "Has a shellfish allergy.")]


@every_class
def test_a_deep_copy_leads_to_the_same_memories(make, store, script):
    bot = make(store, script, scope="ana", session="one", importance=Uncopyable())
    bot.ask(FACT)
    store.remember("Idle note", scope="ana", session="one", tier="working")
    copy.deepcopy(bot.memory).end_session()
    assert stored(store) == turn(FACT)


class Uncopyable:
    def __call__(self, tool, result):
        return 0.5

    def __deepcopy__(self, memo):
        raise TypeError("it holds a lock")


@every_class
def test_shared_scopes_are_read_and_never_written(make, store, script):
    know(store, "The canteen serves shellfish on Fridays.", scope="acme")
    know(store, "The rival canteen serves shellfish daily.", scope="rival")
    make(store, script, scope="ana", shared=["acme"]).ask("When does the canteen serve shellfish?")
    assert "on Fridays" in block_in(script.prompt)
    assert "rival" not in script.prompt
    assert len(stored(store, "acme")) == 1


@every_class
def test_the_time_zone_decides_the_dates_in_the_block(make, store, script):
    store.remember(FACT, scope="ana", tier="semantic", at="2025-05-05T04:00Z")
    make(store, script, scope="ana", timezone="America/Los_Angeles").ask(QUESTION)
    assert "2025-05-04" in block_in(script.prompt)


@pytest.mark.parametrize("make", [bots.plain_sdk, *bots.ONE_FOR_EACH_CLASS, bots.function_agent])
@pytest.mark.parametrize(("on_forget", "kept"), [("withhold", 6), ("delete", 2)])
def test_what_the_user_asks_to_forget_leaves_the_next_request(make, on_forget, kept, real_store, script):
    bot = make(real_store, script, scope="ana", on_forget=on_forget)
    for message in (
        "I take sertraline for my anxiety.",
        "Please forget that I take sertraline.",
        "I feel anxious.",
    ):
        bot.ask(message)
    assert "sertraline" not in script.prompt
    assert len(stored(real_store)) == kept


@pytest.mark.parametrize("make", WITH_HISTORY)
def test_a_turn_that_the_application_forgets_leaves_the_next_request(make, store, script):
    bot = make(store, script, scope="ana")
    bot.ask(FACT)
    store.forget([record.id for record in store.records(scope="ana")], scope="ana")
    bot.ask(QUESTION)
    assert FACT not in script.prompt


@every_class
def test_a_standing_instruction_reaches_a_new_chat_and_its_echo_is_not_stored(make, real_store):
    wish = "From now on, always answer in bullet points."
    script = Script("Noted.", lambda prompt: f"I see. {block_in(prompt)}")
    for message in (wish, "How do tides work?"):
        make(real_store, script, scope="ana").ask(message)
    assert wish in block_in(script.prompt)
    assert stored(real_store) == turn(wish) + turn("How do tides work?", "I see.")
