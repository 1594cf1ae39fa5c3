"""TieredChatMemory in the classic chains."""

import pytest
from langchain_classic.base_memory import BaseMemory
from langchain_classic.chains import ConversationalRetrievalChain, ConversationChain, LLMChain
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.retrievers import BaseRetriever

from langchain_tiered_memory import TieredChatMemory
from tests.adapters.bots import HANDBOOK, langchain_parts
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn
from tests.adapters.models import LangChainModel, Script
from tiered_memory import InvalidInputError


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(HANDBOOK)]


def test_one_variable_holds_the_turns_and_then_the_block(store):
    know(store)
    memory = TieredChatMemory(store=store, scope="ana", human_prefix="Ana")
    assert isinstance(memory, BaseMemory)
    memory.save_context({"input": "Hello."}, {"response": "Hi."})
    [text] = memory.load_memory_variables({"input": QUESTION}).values()
    assert FACT in block_in(text)
    assert text == f"Ana: Hello.\nAI: Hi.\n{block_in(text)}"
    assert memory.load_memory_variables({}) == {"history": "Ana: Hello.\nAI: Hi."}


def test_llm_chain_with_messages_and_several_inputs(store, script):
    know(store)
    prompt = ChatPromptTemplate([MessagesPlaceholder("past"), ("user", "{tone}: {said}")])
    memory = TieredChatMemory(store, scope="ana", memory_key="past", input_key="said", return_messages=True)
    chain = LLMChain(llm=LangChainModel(script), prompt=prompt, memory=memory)
    chain.invoke({"said": "Hello.", "tone": "Dry"})
    chain.invoke({"said": QUESTION, "tone": "Dry"})
    assert script.roles == ["human", "ai", "human", "ai", "human"]
    assert FACT in script.prompts[-1][2][1]
    assert stored(store, tier="episodic") == turn("Hello.") + turn(QUESTION)


def test_unclear_inputs_and_outputs_are_errors_that_name_the_way_out(store):
    memory = TieredChatMemory(store, scope="ana")
    with pytest.raises(InvalidInputError, match="input_key="):
        memory.load_memory_variables({"a": "1", "b": "2"})
    with pytest.raises(InvalidInputError, match="output_key="):
        memory.save_context({"input": "Hello."}, {"a": "1", "b": [Document("2")]})


def test_content_in_parts_keeps_its_text(store):
    TieredChatMemory(store, scope="ana").save_context({"input": langchain_parts(FACT)}, {"text": "Noted."})
    assert stored(store) == turn(FACT)


@pytest.mark.parametrize("has_slot", [False, True])
def test_the_retrieval_chain_answers_with_memory_only_if_its_prompt_has_chat_history(store, has_slot):
    know(store)
    script = Script("What is safe?", "Not prawns.")
    prompt = PromptTemplate.from_template("{chat_history}\n" * has_slot + "{context}\n{question}")
    chain = ConversationalRetrievalChain.from_llm(
        LangChainModel(script),
        Handbook(),
        memory=TieredChatMemory(store, scope="ana", memory_key="chat_history", return_messages=True),
        combine_docs_chain_kwargs={"prompt": prompt},
        return_source_documents=True,
    )
    chain.invoke(QUESTION)
    assert FACT in script.prompts[0][0][1]
    assert HANDBOOK in script.prompt
    assert (FACT in script.prompt) == has_slot
    assert stored(store, tier="episodic") == turn(QUESTION, "Not prawns.")


def test_one_memory_serves_the_users_that_the_inputs_name(store, script):
    memory = TieredChatMemory(store, scope_key="user")
    chain = ConversationChain(llm=LangChainModel(script), memory=memory)
    chain.invoke({"input": FACT, "user": "ana"})
    chain.invoke({"input": QUESTION, "user": "ben"})
    assert FACT not in script.prompt
    chain.invoke({"input": QUESTION, "user": "ana"})
    assert FACT in script.prompt

    with pytest.raises(InvalidInputError, match="'user'"):
        chain.invoke({"input": QUESTION})
    with pytest.raises(InvalidInputError, match="end_session"):
        memory.clear()
    memory.end_session(scope="ana")
    assert memory.load_memory_variables({"user": "ana"}) == {"history": ""}


async def test_clear_ends_the_session_and_wipes_nothing(store):
    memory = TieredChatMemory(store, scope="ana")
    await memory.asave_context({"input": FACT}, {"response": "Noted."})
    await memory.aclear()
    assert await memory.aload_memory_variables({}) == {"history": ""}
    assert stored(store) == turn(FACT)


def test_code_written_for_the_buffer_memory_reads_and_adds_messages(store):
    know(store)
    memory = TieredChatMemory(store, scope="ana")
    memory.chat_memory.add_user_message(QUESTION)
    assert memory.buffer == f"Human: {QUESTION}"
    memory.chat_memory.add_ai_message("Yes.")
    memory.save_context({"input": "Thanks."}, {"response": "Welcome."})
    assert memory.buffer == f"Human: {QUESTION}\nAI: Yes.\nHuman: Thanks.\nAI: Welcome."
    assert [message.type for message in memory.chat_memory.messages] == ["human", "ai"] * 2
    memory.return_messages = True
    assert memory.buffer == memory.chat_memory.messages
    memory.chat_memory.clear()
    assert memory.buffer == []
    assert stored(store, tier="episodic") == turn(QUESTION, "Yes.") + turn("Thanks.", "Welcome.")
