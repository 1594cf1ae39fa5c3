"""What was forgotten or changed leaves a history that a checkpointer, a buffer or the caller keeps."""

from functools import wraps

import pytest
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters.bots import CHATS, HANDBOOK, Handbook, bare_model, classic_chain, lcel_chain
from tests.adapters.checks import FACT, know, stored, turn
from tests.adapters.models import Call, LangChainModel, LlamaIndexModel, Script
from tests.profile import sentences
from tests.profile.scripted import ScriptedReader
from tiered_memory.conversation.obeying import FORGOTTEN
from tiered_memory.engine.operations import Rewrite

ANA = {"configurable": {"scope": "ana", "thread_id": "one"}}
EXAMPLE = turn("An example.", "Its answer.")
ASKED, ANSWER = "I take lithium. I row.", "Lithium needs care."


def look_up() -> str:
    """Look it up."""
    return "A leaflet on lithium."


def agent(store, script, saver=None):
    tools, memory = [look_up, *lc.memory_tools(store)], [lc.TieredMemoryMiddleware(store)]
    app = create_agent(
        LangChainModel(script), tools, middleware=memory, checkpointer=saver or InMemorySaver()
    )
    return lambda message: app.invoke({"messages": message}, ANA)


def graph(store, script, saver=None):
    model = lc.with_memory(LangChainModel(script), store)
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([look_up, *lc.memory_tools(store)]))
    graph.add_node("chat", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_edge(START, "chat").add_conditional_edges("chat", tools_condition).add_edge("tools", "chat")
    app = graph.compile(saver or InMemorySaver())
    return lambda message: app.invoke({"messages": message}, ANA)


def keeping(send):
    """For an application that keeps the messages itself, after an example that was never stored."""

    @wraps(send)
    def host(store, script):
        kept = list(EXAMPLE)

        def ask(message):
            answer = send(store, script, kept, message)
            kept.extend(turn(message, answer))

        return ask

    return host


@keeping
def plain(store, script, kept, message):
    chat = store.conversation(scope="ana", session="one")
    given = [{"role": role, "content": text} for role, text in [*kept, ("user", message)]]
    chat.record(given, answer := script.answer([tuple(each.values()) for each in chat.messages(given)]))
    return answer


@keeping
def history_key(store, script, kept, message):
    prompt = ChatPromptTemplate([("placeholder", "{past}"), ("user", "{input}")])
    chain = lc.with_memory(prompt | LangChainModel(script), store, history_key="past")
    return chain.with_config(ANA).invoke({"input": message, "past": kept}).text


@keeping
def chat_history(store, script, kept, message):
    memory = li.TieredChatMemory(store, scope="ana", session="one")
    engine = SimpleChatEngine.from_defaults(llm=LlamaIndexModel(script), memory=memory)
    return engine.chat(message, [ChatMessage(role=role, content=text) for role, text in kept]).response


def stock_memory(store, script):
    memory = Memory.from_defaults(memory_blocks=[li.TieredMemoryBlock(store, scope="ana")])
    return ContextChatEngine.from_defaults(
        Handbook(HANDBOOK), llm=LlamaIndexModel(script), memory=memory
    ).chat


def cut(store, question, answer):
    engine = store._engine()
    engine.commit(engine.address("ana"), [Rewrite(question.id, "I row."), Rewrite(answer.id, "Take care.")])


CHANGES = {
    "deleted": (lambda store, *both: store.forget([each.id for each in both], scope="ana"), ""),
    "withheld": (lambda store, *both: [store.update(e.id, scope="ana", withheld=True) for e in both], ""),
    "cut": (cut, "I row.\nTake care.\n"),
    "reply deleted": (
        lambda store, _, answer: store.forget(answer.id, scope="ana"),
        f"{ASKED}\n[no answer]\n",
    ),
}


def sent(script):
    return script.prompt.replace("[no text]\n[no answer]\n", "")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("host", [agent, graph, plain, history_key, chat_history, stock_memory])
def test_a_turn_is_sent_as_it_is_now_stored(host, change, store):
    script = Script("Hi.", *[Call("look_up", {})] * (host in (agent, graph)), ANSWER)
    ask, (alter, left) = host(store, script), CHANGES[change]
    for message in ("Hello.", ASKED, "Thanks."):
        ask(message)
    assert ANSWER in script.prompt
    store.clear("working", scope="ana")
    alter(store, *list(store.records(scope="ana"))[2:4])
    ask("Bye.")
    assert f"Hello.\nHi.\n{left}Thanks.\nNoted.\nBye." in sent(script)
    assert ("An example." in script.prompt) == (host in (plain, history_key, chat_history))
    assert ANSWER not in script.prompt + str(list(store.records(scope="ana")) * (change != "withheld"))


def with_scope(bot):
    return wraps(bot)(lambda store, script: bot(store, script, scope="ana").ask)


@pytest.mark.parametrize("asked", [sentences.FORGET_MEDICATION, sentences.FORGET_THAT], ids=["topic", "that"])
@pytest.mark.parametrize(
    "host",
    [
        agent,
        graph,
        history_key,
        chat_history,
        stock_memory,
        *map(with_scope, [*CHATS, bare_model, classic_chain, lcel_chain]),
    ],
)
def test_a_request_to_forget_is_sent_with_a_notice_and_without_what_it_takes(host, asked, open_store, script):
    ask = host(open_store(reader=ScriptedReader()), script)
    for message in sentences.DOG, sentences.DRUG, asked:
        ask(message)
    assert FORGOTTEN in script.prompt and "beagle" in script.prompt and "sertraline" not in script.prompt
    ask("Thanks.")
    assert "beagle" in script.prompt
    assert not any(text in script.prompt for text in (FORGOTTEN, asked, "sertraline"))


@pytest.mark.parametrize("host", [agent, graph])
def test_a_checkpoint_knows_what_was_deleted_after_a_restart(host, open_memory, folder, script):
    saver = InMemorySaver()
    with open_memory(folder) as store:
        host(store, script, saver)(FACT)
    with open_memory(folder) as store:
        store.clear(scope="ana")
        host(store, script, saver)("Hello.")
    assert script.prompt == "Hello."


def test_a_store_in_ram_that_starts_again_has_forgotten_nothing(open_memory, script):
    saver = InMemorySaver()
    for message in (FACT, "Hello."):
        agent(open_memory(), script, saver)(message)
    assert script.prompt == f"{FACT}\nNoted.\nHello."


def test_a_withheld_turn_is_known_by_its_words_after_a_restart(open_memory, folder):
    with open_memory(folder) as store:
        for record in store.conversation(scope="ana", session="one").record(ASKED, ANSWER):
            store.update(record.id, scope="ana", withheld=True)
    given = [{"role": role, "content": text} for role, text in [*turn(ASKED, ANSWER), ("user", "Bye.")]]
    assert open_memory(folder).conversation(scope="ana", session="one").messages(given) == given[2:]


def test_a_turn_that_the_caller_keeps_as_we_sent_it_is_still_known(store):
    chat, bye = store.conversation(scope="ana"), {"role": "user", "content": "Bye."}
    cut(store, *chat.record(ASKED, ANSWER))
    sent = chat.messages([*({"role": role, "content": text} for role, text in turn(ASKED, ANSWER)), bye])
    store.clear(scope="ana")
    assert (len(sent), chat.messages(sent)) == (3, [bye])


def test_recording_a_turn_again_never_undoes_a_cut(store):
    chat = store.conversation(scope="ana")
    cut(store, *chat.record(ASKED, ANSWER, id=7))
    chat.record(ASKED, ANSWER, id=7)
    assert stored(store) == turn("I row.", "Take care.")


def test_a_caller_may_go_back_to_an_earlier_answer(store):
    chat, asked = store.conversation(scope="ana"), {"role": "user", "content": "Name a city."}
    for answer in ("Porto.", "Oslo."):
        chat.record([asked], answer)
    given = [asked, {"role": "assistant", "content": "Porto."}, {"role": "user", "content": "Why?"}]
    assert chat.messages(given) == given
    assert stored(store) == turn("Name a city.", "Porto.")


@pytest.mark.parametrize("host", [agent, graph])
def test_what_a_memory_tool_found_is_not_sent_in_later_turns(host, store):
    know(store)
    script = Script(Call("search_memory", {"query": FACT}), Call("look_up", {}))
    ask = host(store, script)
    ask("Search.")
    assert FACT in script.prompts[-1][2][1]
    store.clear("semantic", scope="ana")
    ask("Thanks.")
    assert (FACT in script.prompt, script.sides) == (False, "uatau")


@pytest.mark.parametrize("on_forget", ["withhold", "delete"])
def test_a_request_to_forget_takes_itself_and_its_topic_out_of_a_thread(on_forget, real_store, script):
    memory = lc.TieredMemoryMiddleware(real_store, on_forget=on_forget)
    app = create_agent(LangChainModel(script), middleware=[memory], checkpointer=InMemorySaver())
    for message in ("I take sertraline for my anxiety.", "Please forget that I take sertraline.", "Hello."):
        app.invoke({"messages": message}, ANA)
    assert "sertraline" not in script.prompt


@pytest.mark.parametrize("host", [agent, graph, plain, chat_history, stock_memory])
def test_a_secret_reaches_only_its_own_turns_model(host, store):
    script = Script("You mean hunter22.")
    ask = host(store, script)
    ask("Connect to redis://ana:hunter22@db")
    assert "hunter22" in script.prompt
    ask("Connect to it again.")
    assert ("hunter22" in script.prompt, script.prompt.count("[secret]")) == (False, 2)
