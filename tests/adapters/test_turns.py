"""Turns as they really happen: what the users said and the answer that they ended with are stored, once."""

import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters import bots
from tests.adapters.checks import FACT, stored, turn
from tests.adapters.models import LangChainModel, LlamaIndexModel, ModelDownError, Script

ANA = {"configurable": {"scope": "ana", "thread_id": "one"}}
EVERY_WAY_TO_RECORD = [
    bots.plain_sdk,
    bots.classic_chat_chain,
    bots.chain_without_slots,
    bots.checkpointed_agent,
    bots.simple_engine,
    bots.context_engine,
    bots.function_agent,
]


def agent(store, script, **options):
    return create_agent(LangChainModel(script), middleware=[lc.TieredMemoryMiddleware(store)], **options)


def graph(store, *scripts):
    """Each model speaks in turn, in a node of its own."""
    nodes = []
    for number, script in enumerate(scripts):
        model = lc.with_memory(LangChainModel(script), store)
        nodes.append(
            (f"node{number}", lambda state, model=model: {"messages": model.invoke(state["messages"])})
        )
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "node0").compile(InMemorySaver())


def checkpointed(kind, store, script):
    return agent(store, script, checkpointer=InMemorySaver()) if kind == "agent" else graph(store, script)


@pytest.fixture(params=["plain", "with_memory", "middleware", "llama_index"])
def send(request, store):
    """Calls the model on the messages given, as an application that keeps its own history does."""

    def send(script, *messages):
        messages = [dict(zip(("role", "content", "name"), each, strict=False)) for each in messages]
        if request.param == "plain":
            chat = store.conversation(scope="ana", session="one")
            chat.record(messages, script.answer([(m["role"], m["content"]) for m in chat.messages(messages)]))
        elif request.param == "with_memory":
            lc.with_memory(LangChainModel(script), store).invoke(messages, ANA)
        elif request.param == "middleware":
            agent(store, script).invoke({"messages": messages}, ANA)
        else:
            memory = li.TieredChatMemory(store, scope="ana", session="one")
            given = [
                ChatMessage(role=m.pop("role"), content=m.pop("content"), additional_kwargs=m)
                for m in messages
            ]
            memory.set(given)
            memory.put(LlamaIndexModel(script).chat(memory.get()).message)

    return send


def test_several_messages_before_one_answer_are_all_stored(send, store, script):
    send(script, ("user", FACT), ("user", "And to nuts."))
    assert stored(store) == [("user", FACT), *turn("And to nuts.")]
    history = store.conversation(scope="ana", session="one").history()
    assert [each["content"] for each in history] == [f"{FACT}\n\nAnd to nuts.", "Noted."]


def test_each_message_stays_its_speakers(send, store, script):
    send(script, ("user", "I am vegan.", "Ana"), ("user", "I love steak.", "Ben"))
    assert stored(store) == [("Ana", "I am vegan."), ("Ben", "I love steak."), ("assistant", "Noted.")]
    [question, _] = store.conversation(scope="ana", session="one").history()
    assert question == {"role": "user", "content": "Ana: I am vegan.\n\nBen: I love steak."}


@pytest.mark.parametrize("again", ["Name a city.", "Hello."])
def test_a_history_sent_again_regenerates_its_last_answer(again, send, store):
    script = Script("Hi.", "The city of Porto.", "The city of Oslo.")
    send(script, ("user", "Hello."))
    for _ in range(2):
        send(script, *turn("Hello.", "Hi."), ("user", again))
    assert "Porto" not in script.prompt
    assert stored(store) == turn("Hello.", "Hi.") + turn(again, "The city of Oslo.")


def test_the_same_words_said_again_are_a_new_turn(send, store):
    script, said = Script("One.", "Two.", "Two."), []
    for answer in list(script.replies):
        send(script, *said, ("user", "Go on."))
        said += turn("Go on.", answer)
    assert stored(store) == said


def test_a_question_asked_again_after_fixed_examples_is_a_new_turn(send, store):
    script = Script("A joke.", "Another.")
    for _ in range(2):
        send(script, *turn("An example.", "Its answer."), ("user", "Tell a joke."))
    assert stored(store) == turn("Tell a joke.", "A joke.") + turn("Tell a joke.", "Another.")


def test_an_answer_edited_in_the_history_replaces_the_stored_one(send, store):
    script = Script("The city of Porto.")
    send(script, ("user", "Name a city."))
    send(script, *turn("Name a city.", "The city of Oslo."), ("user", "Which city was that?"))
    assert "Porto" not in script.prompt
    assert stored(store) == turn("Name a city.", "The city of Oslo.") + turn("Which city was that?")


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_a_replay_from_any_checkpoint_keeps_the_last_answer(kind, store):
    script = Script(*(f"The city of number {number}." for number in range(9)))
    app = checkpointed(kind, store, script)
    app.invoke({"messages": [HumanMessage("Name a city.")]}, ANA)
    for state in list(app.get_state_history(ANA)):
        config = {"configurable": ANA["configurable"] | state.config["configurable"]}
        answer = app.invoke(None, config)["messages"][-1].text
        assert script.prompt == "Name a city."
        assert stored(store) == turn("Name a city.", answer)
    assert len(script.prompts) > 2


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_an_answer_edited_in_the_thread_is_stored_at_the_next_turn(kind, store, script):
    app = checkpointed(kind, store, script)
    answer = app.invoke({"messages": FACT}, ANA)["messages"][-1]
    app.update_state(ANA, {"messages": [AIMessage("Understood, no shellfish.", id=answer.id)]})
    app.invoke({"messages": "Thanks."}, ANA)
    assert stored(store) == turn(FACT, "Understood, no shellfish.") + turn("Thanks.")


def test_a_message_sent_again_after_a_failure_is_stored_once(store):
    app = checkpointed("agent", store, Script(ModelDownError()))
    with pytest.raises(ModelDownError):
        app.invoke({"messages": FACT}, ANA)
    app.invoke({"messages": FACT}, ANA)
    assert stored(store) == turn(FACT)


def test_an_engine_regenerates_from_a_shortened_history(store):
    memory = li.TieredChatMemory(store, scope="ana")
    engine = SimpleChatEngine.from_defaults(llm=LlamaIndexModel(Script("Porto.", "Oslo.")), memory=memory)
    engine.chat("Name a city.")
    engine.chat("Name a city.", chat_history=engine.chat_history[:-2])
    assert stored(store) == turn("Name a city.", "Oslo.")
    assert [message.content for message in engine.chat_history] == ["Name a city.", "Oslo."]


@pytest.mark.parametrize("kind", ["agents", "models"])
def test_agents_that_speak_in_turn_store_the_message_once_and_the_last_answer(kind, store):
    drafter, editor = Script("A draft.", "Another draft."), Script("The answer.", "Another answer.")
    nodes = [("drafter", agent(store, drafter)), ("editor", agent(store, editor))]
    team = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "drafter").compile(InMemorySaver())
    team = team if kind == "agents" else graph(store, drafter, editor)
    for message in (FACT, "Thanks."):
        team.invoke({"messages": message}, ANA)
        assert editor.prompt.count(FACT) == 1
    assert stored(store) == turn(FACT, "The answer.") + turn("Thanks.", "Another answer.")


@pytest.mark.parametrize("make", EVERY_WAY_TO_RECORD)
def test_reasoning_and_broken_emoji_are_not_stored(make, store):
    script = Script("<think>Maybe she is ill.</think>Yes, 4 degrees.", "Enjoy \ud83d")
    bot = make(store, script, scope="ana")
    bot.ask("Is it cold?")
    bot.ask("Off I go \ud83d")
    assert stored(store) == turn("Is it cold?", "Yes, 4 degrees.") + turn("Off I go \ufffd", "Enjoy \ufffd")


def test_an_agent_s_stream_with_no_chunks_is_an_empty_answer(store):
    script = Script(" ")  # the scripted model streams words, and this has none
    bot = bots.function_agent(store, script, scope="ana")
    bot.ask("I keep bees.")
    bot.ask("Hello?")
    assert stored(store) == [("user", "I keep bees."), *turn("Hello?", "Noted.")]


@pytest.mark.parametrize("make", EVERY_WAY_TO_RECORD)
def test_the_roles_alternate_after_an_empty_answer_or_a_bare_picture(make, store):
    script = Script("", "A cat.")
    bot = make(store, script, scope="ana")
    for message in ("Hello.", bot.with_picture("") if bot.with_picture else "Look.", "Whose is it?"):
        bot.ask(message)
        assert re.fullmatch("s(ua)*u", script.sides)
    assert "A cat." in script.prompt
    assert not any("[no " in text for _, text in stored(store))


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_a_message_edited_under_its_id_replaces_its_turn(kind, store):
    script = Script("Four it is.", "Six it is.", "Four again.")
    app = checkpointed(kind, store, script)
    for size, answer in zip(["four", "six", "four"], list(script.replies), strict=True):
        app.invoke({"messages": [HumanMessage(f"Book for {size}.", id="7")]}, ANA)
        assert script.prompt.count("Book for") == 1
        assert stored(store) == turn(f"Book for {size}.", answer)


def test_a_first_turn_sent_again_with_its_system_message_is_regenerated(send, store):
    script = Script("Porto.", "Oslo.")
    for _ in range(2):
        send(script, ("system", "Be brief."), ("user", "Name a city."))
    assert "Porto" not in script.prompt
    assert stored(store) == turn("Name a city.", "Oslo.")


@pytest.mark.parametrize("host", ["plain", "with_memory", "middleware", "llama_index"])
def test_an_answer_in_the_message_that_calls_a_tool_is_stored(host, store):
    asked, answer, call = "When is the ferry?", "At 07:15.", {"name": "log", "args": {}, "id": "1"}
    thread = [HumanMessage(asked), AIMessage(answer, tool_calls=[call]), ToolMessage("", tool_call_id="1")]
    if host == "plain":
        store.conversation(scope="ana").record(convert_to_openai_messages(thread), None)
    elif host == "with_memory":
        lc.with_memory(LangChainModel(Script("")), store).invoke(thread, ANA)
    elif host == "middleware":
        agent(store, Script("")).invoke({"messages": thread}, ANA)
    else:
        given = convert_to_openai_messages([*thread, AIMessage("")])
        said = [ChatMessage(role=m.pop("role"), content=m.pop("content"), additional_kwargs=m) for m in given]
        li.TieredChatMemory(store, scope="ana").put_messages(said)
    assert stored(store) == turn(asked, answer)


@pytest.mark.parametrize("kind", ["agent", "graph"])
def test_what_a_harness_writes_in_the_users_role_is_not_theirs(kind, store):
    def injected(text):
        return HumanMessage(text, additional_kwargs={"lc_source": "anything"})

    app = checkpointed(kind, store, Script("Started.", "It is done."))
    app.invoke({"messages": [HumanMessage("Run it."), injected("A skill.")]}, ANA)
    app.invoke({"messages": [injected("The task has finished.")]}, ANA)
    assert stored(store) == [*turn("Run it.", "Started."), ("assistant", "It is done.")]
