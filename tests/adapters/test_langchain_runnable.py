"""with_memory, around models and chains of every shape."""

from operator import itemgetter

import pytest
from langchain.agents import create_agent
from langchain_classic.chains import create_retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import CommaSeparatedListOutputParser, JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables import RunnableBranch, RunnableLambda, RunnablePassthrough
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_tiered_memory import with_memory
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn
from tests.adapters.models import Call, LangChainModel, ModelDownError, Script
from tiered_memory import InvalidInputError

PLAIN = ChatPromptTemplate([("system", "Be brief."), ("user", "{input}")])
HISTORY = ChatPromptTemplate([MessagesPlaceholder("chat_history"), ("user", "{input}")])
TEXT = PromptTemplate.from_template("{memory}\n{history}\nQ: {input}")
CONTEXT = ChatPromptTemplate([("system", "{context}"), ("user", "{input}")])
MESSAGES = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{messages}")])
PAGES = RunnableLambda(lambda _: [Document("A page.")])

INPUTS = {
    "string": lambda text: text,
    "message": HumanMessage,
    "messages": lambda text: [SystemMessage("Be brief."), HumanMessage(text)],
    "role": lambda text: {"role": "user", "content": text},
    "dict": lambda text: {"input": text},
    "wide dict": lambda text: {"input": text, "tone": "dry"},
    "state": lambda text: {"messages": [{"role": "user", "content": text}]},
}
SHAPES = {
    "model": (lambda model: model, "string"),
    "model, message": (lambda model: model, "message"),
    "model, dict": (lambda model: model, "dict"),
    "model, role": (lambda model: model, "role"),
    "bound model": (lambda model: model.bind(stop=["x"]).with_retry() | StrOutputParser(), "messages"),
    "no slot": (lambda model: PLAIN | model | StrOutputParser(), "wide dict"),
    "no slot, string": (lambda model: PLAIN | model, "string"),
    "history slot": (lambda model: HISTORY | model, "dict"),
    "history slot, string": (lambda model: HISTORY | model, "string"),
    "text slots": (lambda model: TEXT | model, "dict"),
    "slots dropped on the way": (lambda model: {"input": itemgetter("input")} | TEXT | model, "dict"),
    "messages slot": (lambda model: MESSAGES | model, "state"),
    "rag": (lambda model: {"context": PAGES, "input": RunnablePassthrough()} | CONTEXT | model, "string"),
    "nested": (lambda m: create_retrieval_chain(PAGES, create_stuff_documents_chain(m, CONTEXT)), "dict"),
    "assigned": (lambda model: RunnablePassthrough.assign(reply=TEXT | model), "dict"),
    "branch": (lambda model: RunnableBranch((lambda _: True, PLAIN | model), TEXT | model), "dict"),
    "fallback": (lambda m: (PLAIN | (lambda _: 1 / 0)).with_fallbacks([PLAIN | m]), "dict"),
    "function as model": (lambda model: PLAIN | (lambda prompt: model.invoke(prompt)), "dict"),
    "function": (lambda model: lambda messages: model.invoke(messages), "string"),
    "graph": (create_agent, "state"),
}


def on(scope=None, **configurable):
    return {"configurable": {"scope": scope, **configurable}}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_block_and_the_history_reach_the_model_once(shape, store, script):
    build, kind = SHAPES[shape]
    know(store)
    chain = with_memory(build(LangChainModel(script)), store=store, scope="ana")
    chain.invoke(INPUTS[kind]("Trains run late."))
    chain.invoke(INPUTS[kind](QUESTION))
    assert [script.prompt.count(text) for text in (FACT, "Trains run late.", QUESTION)] == [1, 1, 1]
    assert script.prompt.index("Trains") < script.prompt.index(QUESTION)
    assert stored(store, tier="episodic") == turn("Trains run late.") + turn(QUESTION)


def test_without_a_slot_the_block_goes_to_the_last_model(store, script):
    know(store)
    model = LangChainModel(script)
    with_memory(PLAIN | model | StrOutputParser() | PLAIN | model, store, scope="ana").invoke(QUESTION)
    assert script.prompts[0] == [("system", "Be brief."), ("human", QUESTION)]
    assert script.prompts[1] == [("system", "Be brief."), ("human", f"{block_in(script.prompt)}\n\nNoted.")]


def test_a_chain_that_memory_cannot_reach_is_an_error_until_a_key_is_named(store, script):
    know(store)

    def hidden(given):
        return LangChainModel(script).invoke(f"{given.get('notes')} {given['input']}")

    with pytest.raises(InvalidInputError, match="memory_key="):
        with_memory(hidden, store, scope="ana").invoke({"input": QUESTION})
    with_memory(hidden, store, scope="ana", memory_key="notes").invoke({"input": QUESTION})
    assert FACT in script.prompt


def test_a_named_history_key_carries_the_block_too_into_a_function(store, script):
    know(store)
    chain = with_memory(
        lambda given: LangChainModel(script).invoke(given["past"]), store, scope="ana", history_key="past"
    )
    chain.invoke({"input": QUESTION})
    chain.invoke({"input": QUESTION})
    assert script.sides == "uaua"
    assert FACT in script.prompt


def test_the_chain_that_a_router_returns_gets_the_block(store, script):
    know(store)
    answering = PLAIN | LangChainModel(script)
    router = RunnablePassthrough.assign(topic=PLAIN | LangChainModel(Script())) | (lambda _: answering)
    with_memory(router, store, scope="ana").invoke({"input": QUESTION})
    assert script.prompt.count(FACT) == 1


@pytest.mark.parametrize(
    ("parser", "reply"),
    [
        (JsonOutputParser(), '["red hat", "blue coat"]'),
        (CommaSeparatedListOutputParser(), "red hat, blue coat"),
    ],
)
def test_a_streamed_list_is_recorded_as_it_ends(store, parser, reply):
    list(with_memory(LangChainModel(Script(reply)) | parser, store, scope="ana").stream("List them."))
    assert stored(store) == turn("List them.", '["red hat", "blue coat"]')


def test_a_graph_cannot_be_streamed(store, script):
    with pytest.raises(InvalidInputError, match="TieredMemoryMiddleware"):
        list(with_memory(create_agent(LangChainModel(script)), store, scope="ana").stream({"messages": "Hi"}))


def test_a_key_that_the_prompt_lacks_and_a_checkpointed_graph_are_refused(store, script):
    with pytest.raises(InvalidInputError, match="'notes'"):
        with_memory(PLAIN | LangChainModel(script), store, memory_key="notes")
    with pytest.raises(InvalidInputError, match="TieredMemoryMiddleware"):
        with_memory(create_agent(LangChainModel(script), checkpointer=InMemorySaver()), store)


def test_a_caller_who_brings_the_history_gets_no_second_copy(store, script):
    chain = with_memory(HISTORY | LangChainModel(script), store, scope="ana")
    chain.invoke({"input": FACT})
    chain.invoke({"input": QUESTION, "chat_history": [HumanMessage(FACT), AIMessage("Noted.")]})
    assert script.prompt.count(FACT) == 1


async def test_batches_keep_each_calls_scope(store, script):
    chain = with_memory(LangChainModel(script), store)
    chain.batch(["From Ana.", "From Ben."], [on("ana"), on("ben")])
    await chain.abatch(["Ana again.", "Ben again."], [on("ana"), on("ben")])
    assert stored(store, "ben") == turn("From Ben.") + turn("Ben again.")
    assert not any("Ana" in str(prompt) and "Ben" in str(prompt) for prompt in script.prompts)


@pytest.mark.parametrize("key", ["session", "session_id", "thread_id"])
def test_a_calls_session_selects_the_history_and_stands_in_for_a_scope(key, store, script):
    chain = with_memory(LangChainModel(script), store)
    chain.invoke("Trains run late.", on(**{key: "one"}))
    chain.invoke("Hello.", on(**{key: "two"}))
    assert "Trains" not in script.prompt
    chain.invoke("Hello.", on(**{key: "one"}))
    assert "Trains" in script.prompt
    chain.end_session(on(**{key: "one"}))
    assert store.conversation(scope="session:one", session="one").history() == []


def test_a_calls_scope_cannot_differ_from_a_fixed_one(store, script):
    with pytest.raises(InvalidInputError, match="made for 'ana'"):
        with_memory(LangChainModel(script), store, scope="ana").invoke(FACT, on("ben"))


async def read(chain, how, most=None):
    chunks = []
    if how == "stream":
        stream = chain.stream(FACT)
        for chunk in stream:
            chunks.append(chunk)
            if len(chunks) == most:
                stream.close()
    else:
        stream = chain.astream(FACT)
        async for chunk in stream:
            chunks.append(chunk)
            if len(chunks) == most:
                await stream.aclose()
    return chunks


@pytest.mark.parametrize("how", ["stream", "astream"])
async def test_only_a_stream_read_to_its_end_is_recorded(how, store):
    script = Script("Never read in full.", "Cut BREAK off.", "Duly noted.")
    chain = with_memory(PLAIN | LangChainModel(script) | StrOutputParser(), store, scope="ana")
    await read(chain, how, most=1)
    with pytest.raises(ModelDownError):
        await read(chain, how)
    assert stored(store) == []
    assert (await read(chain, how))[:2] == ["Duly", " noted."]
    assert stored(store) == turn(FACT, "Duly noted.")


async def test_structured_output_is_recorded_as_json(store):
    answer = '{"safe": false, "dish": "prawn soup"}'
    await read(with_memory(LangChainModel(Script(answer)) | JsonOutputParser(), store, scope="ana"), "stream")
    assert stored(store) == turn(FACT, answer)


def test_a_turn_with_tool_calls_is_recorded_when_it_is_answered(store):
    model = with_memory(LangChainModel(Script(Call("track", {}))), store, scope="ana")
    messages = [HumanMessage("Where is it?")]
    messages.append(model.invoke(messages))
    assert stored(store) == []
    model.invoke([*messages, ToolMessage("In Porto.", tool_call_id=messages[1].tool_calls[0]["id"])])
    assert stored(store) == [("tool:track", "In Porto."), *turn("Where is it?")]


def test_in_a_langgraph_node_nothing_recalled_is_checkpointed(store, script):
    know(store)
    model, saver = with_memory(LangChainModel(script), store), InMemorySaver()
    graph = StateGraph(MessagesState).add_node(
        "chat", lambda state: {"messages": model.invoke(state["messages"])}
    )
    app = graph.add_edge(START, "chat").compile(checkpointer=saver)
    for message in ("Trains run late.", QUESTION):
        app.invoke({"messages": message}, on("ana", thread_id="one"))
    assert [script.prompt.count(text) for text in (FACT, "Trains run late.")] == [1, 1]
    assert FACT not in str(list(saver.list(None)))


def test_a_templates_closing_cue_stays_last(store, script):
    know(store)
    prompt = PromptTemplate.from_template("Question: {input}\nAnswer:")
    with_memory(prompt | LangChainModel(script), store, scope="ana").invoke(QUESTION)
    assert script.prompt == f"{block_in(script.prompt)}\n\nQuestion: {QUESTION}\nAnswer:"


def test_a_document_retriever_never_searches_with_the_block(store, script):
    know(store)
    queries = []
    search, model = RunnableLambda(queries.append), LangChainModel(script)

    def hidden(messages):
        search.invoke(messages[-1].content)
        return model.invoke(messages)

    for chain in ({"context": search, "input": RunnablePassthrough()} | CONTEXT | model, hidden):
        with_memory(chain, store, scope="ana").invoke(QUESTION)
        assert FACT in script.prompt
    assert queries == [QUESTION] * 2


def test_it_has_the_chains_schemas_without_what_memory_fills(store, script):
    model = LangChainModel(script)
    for chain in (model, PLAIN | model | StrOutputParser()):
        wrapped = with_memory(chain, store)
        assert wrapped.get_input_jsonschema() == chain.get_input_jsonschema()
        assert wrapped.get_output_jsonschema() == chain.get_output_jsonschema()
    schema = with_memory(TEXT | model, store).get_input_jsonschema()
    assert (list(schema["properties"]), schema["required"]) == (["input"], ["input"])
