"""Tool observations and the memory tools, in every agent."""

import json

import pytest

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters import bots
from tests.adapters.checks import FACT, QUESTION, block_in, know, know_much, stored, turn
from tests.adapters.models import Call, ModelDownError, Script
from tiered_memory import InvalidInputError

every_agent = pytest.mark.parametrize("make", bots.AGENTS)


def track(parcel: str) -> str:
    """Find a parcel."""
    return f"Parcel {parcel} is in Porto."


def book_table() -> str:
    """Book a table."""
    return "Table 9 is yours. " + "Enjoy. " * 500


def broken() -> str:
    """Fail."""
    raise ValueError("the depot did not answer")


TRACK = Call("track", {"parcel": "7"})


def tools_of(make):
    return (lc if make is bots.langchain_agent else li).memory_tools


@every_agent
def test_keeps_a_tools_result_as_scratch_and_only_the_answer_as_the_turn(make, ask, store):
    script = Script(TRACK, "It is on its way.")
    ask(make(store, script, [track], scope="ana", session="one"), "Where is it?")
    assert stored(store, tier="episodic") == turn("Where is it?", "It is on its way.")
    [seen] = store.records(scope="ana", tier="working")
    assert (seen.text, seen.speaker, seen.metadata) == (track("7"), "tool:track", {"source": "track"})

    ask(make(store, script, scope="ana", session="one"), "Thanks.")
    assert track("7") in block_in(script.prompt)
    assert script.prompt.count(track("7")) == 1
    ask(make(store, script, scope="ana", session="two"), "Thanks.")
    assert track("7") not in script.prompt


@every_agent
def test_an_actions_result_is_clipped_and_outlasts_the_session(make, store):
    script = Script(TRACK, Call("book_table", {}))
    bot = make(store, script, [track, book_table], scope="ana")
    bot.ask("Go ahead.")
    bot.memory.end_session()
    [kept] = store.records(scope="ana", tier=["working", "short_term"])
    assert kept.text.startswith("Table 9")
    assert len(kept.text) < len(book_table()) / 3


@every_agent
def test_the_importance_function_decides_what_lasts(make, store):
    bot = make(store, Script(TRACK), [track], scope="ana", importance=lambda tool, result: 0.6)
    bot.ask("Where is it?")
    bot.memory.end_session()
    assert stored(store, tier="short_term") == [("tool:track", track("7"))]


@pytest.mark.parametrize("make", [bots.function_agent, bots.react_agent, bots.agent_workflow])
def test_a_tools_exception_is_not_kept(make, store):
    script = Script(Call("broken", {}), Call("unheard_of", {}), TRACK)
    make(store, script, [broken, track], scope="ana").ask("Where is it?")
    assert "the depot did not answer" in script.prompt
    assert stored(store, tier="working") == [("tool:track", track("7"))]


@every_agent
def test_a_turn_that_fails_after_a_tool_leaves_nothing(make, ask, store):
    with pytest.raises(ModelDownError):
        ask(make(store, Script(TRACK, ModelDownError()), [track], scope="ana"), "Where is it?")
    assert stored(store) == []


@every_agent
def test_recalls_once_a_turn_for_all_its_model_calls(make, ask, store):
    know(store)
    script = Script(TRACK, TRACK)
    ask(make(store, script, [track], scope="ana"), QUESTION)
    assert [sum(FACT in text for _, text in prompt) for prompt in script.prompts] == [1, 1, 1]
    assert next(store.records(scope="ana", tier="semantic")).access_count == 1


@every_agent
def test_the_model_remembers_searches_and_forgets(make, ask, store):
    script = Script(Call("remember", {"text": FACT}), "Saved.")
    ask(make(store, script, tools_of(make)(store, scope="ana"), scope="ana"), "Note my allergy.")
    [fact] = store.records(scope="ana", tier="semantic")
    assert fact.text == FACT

    script = Script(Call("search_memory", {"query": FACT}), Call("forget", {"id": fact.id}), "Gone.")
    ask(make(store, script, tools_of(make)(store, scope="ana"), scope="ana"), QUESTION)
    assert fact.id in script.prompts[1][-1][1]
    assert FACT not in block_in(script.prompt)
    assert stored(store) == [*turn("Note my allergy.", "Saved."), *turn(QUESTION, "Gone.")]


@pytest.fixture(params=["langchain", "llama_index"])
def tools(request, store):
    """Each tool as a function from the model's arguments to its result."""

    def make(**options):
        if request.param == "langchain":
            return {tool.name: tool.invoke for tool in lc.memory_tools(store, **options)}
        return {
            tool.metadata.name: lambda given, tool=tool: tool(**given).content
            for tool in li.memory_tools(store, **options)
        }

    return make


def test_no_tool_takes_a_scope(store):
    expected = [["text", "pin"], ["query"], ["id"]]
    assert [list(tool.args) for tool in lc.memory_tools(store)] == expected
    schemas = [tool.metadata.get_parameters_dict() for tool in li.memory_tools(store, scope="ana")]
    assert [list(schema["properties"]) for schema in schemas] == expected


def test_a_model_cannot_reach_another_scope(tools, store):
    bens = store.remember(FACT, scope="ben", tier="semantic")
    anas = tools(scope="ana")
    assert FACT not in anas["search_memory"]({"query": FACT, "scope": "ben"})
    assert anas["forget"]({"id": bens.id, "scope": "ben"}).startswith("Error")
    anas["remember"]({"text": "Likes tea.", "scope": "ben"})
    assert (stored(store), stored(store, "ben")) == ([(None, "Likes tea.")], [(None, FACT)])


def test_a_search_holds_the_budget(tools, store):
    know_much(store)
    found = tools(scope="ana", budget=150)["search_memory"]({"query": QUESTION})
    assert store.count_tokens(found) <= 150
    assert all("shellfish" in json.loads(line)["text"] for line in found.split("\n"))


def test_the_model_is_told_of_its_own_mistake(tools):
    assert tools(scope="ana")["remember"]({"text": " "}) == "Error: text must not be empty"


def test_the_tools_take_the_remember_options(tools, store):
    assert list(tools(scope="ana", remember=False)) == ["search_memory"]
    tools(scope="ana", remember_tier="procedural")["remember"]({"text": FACT})
    assert stored(store, tier="procedural") == [(None, FACT)]


def test_the_tools_need_a_scope_and_known_options(tools):
    with pytest.raises(InvalidInputError, match="scope="):
        tools()["remember"]({"text": FACT})
    with pytest.raises(InvalidInputError, match="scop "):
        tools(scop="ana")
