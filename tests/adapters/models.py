"""A scripted chat model, in each framework's type."""

import json
import re
from itertools import count
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import ToolSelection

_ids = count()


class Call(NamedTuple):
    tool: str
    arguments: dict


class ModelDownError(Exception):
    pass


class Script:
    """Gives its replies in order, then "Noted.". A reply is a text, a Call, an error or a function."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    def __deepcopy__(self, memo):
        return self

    def answer(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0) if self.replies else "Noted."
        if isinstance(reply, Exception):
            raise reply
        return reply(self.prompt) if callable(reply) else reply

    @property
    def prompt(self):
        """The last prompt as one text."""
        return "\n".join(text for _, text in self.prompts[-1])

    @property
    def roles(self):
        return [role for role, _ in self.prompts[-1]]

    @property
    def sides(self):
        """The last prompt's roles as letters, the same in every framework: s, u, a and t."""
        return "".join({"human": "u"}.get(role, role[0]) for role in self.roles)


def words(text):
    """The word BREAK is where the connection is lost."""
    for word in re.findall(r"\s*\S+", text):
        if word.strip() == "BREAK":
            raise ModelDownError
        yield word


class LangChainModel(BaseChatModel):
    script: Any

    def __init__(self, script):
        super().__init__(script=script)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        reply = self.script.answer([(message.type, message.text) for message in messages])
        if isinstance(reply, Call):
            call = {"name": reply.tool, "args": reply.arguments, "id": f"call_{next(_ids)}"}
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])
        return ChatResult(generations=[ChatGeneration(message=AIMessage(reply))])

    def _stream(self, messages, stop=None, run_manager=None, **_):
        whole = self._generate(messages).generations[0].message
        if whole.tool_calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=whole.tool_calls))
        for word in words(whole.text) if whole.text or whole.tool_calls else [""]:
            yield ChatGenerationChunk(message=AIMessageChunk(word))


class LlamaIndexModel(CustomLLM, FunctionCallingLLM):
    script: Any

    def __init__(self, script):
        super().__init__(script=script)

    @property
    def metadata(self):
        return LLMMetadata(context_window=100_000, is_chat_model=True, is_function_calling_model=True)

    def chat(self, messages, **_):
        reply = self.script.answer([(message.role.value, message.content or "") for message in messages])
        if messages[0].content and "Action Input:" in messages[0].content:
            reply = _as_react(reply)
        if isinstance(reply, Call):
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            calls = [{"id": f"call_{next(_ids)}", "function": function}]
            return ChatResponse(
                message=ChatMessage(role="assistant", additional_kwargs={"tool_calls": calls})
            )
        return ChatResponse(message=ChatMessage(role="assistant", content=reply))

    def stream_chat(self, messages, **_):
        whole, so_far = self.chat(messages), ""
        if not whole.message.content:
            yield whole
        for word in words(whole.message.content or ""):
            so_far += word
            yield ChatResponse(message=ChatMessage(role="assistant", content=so_far), delta=word)

    async def achat(self, messages, **_):
        return self.chat(messages)

    async def astream_chat(self, messages, **_):
        async def chunks():
            for chunk in self.stream_chat(messages):
                yield chunk

        return chunks()

    def complete(self, prompt, formatted=False, **_):
        return CompletionResponse(text=self.script.answer([("user", prompt)]))

    def stream_complete(self, prompt, formatted=False, **_):
        yield self.complete(prompt)

    def _prepare_chat_with_tools(self, tools, user_msg=None, chat_history=None, **_):
        return {"messages": chat_history}

    def get_tool_calls_from_response(self, response, **_):
        return [
            ToolSelection(
                tool_id=call["id"],
                tool_name=call["function"]["name"],
                tool_kwargs=json.loads(call["function"]["arguments"]),
            )
            for call in response.message.additional_kwargs.get("tool_calls", [])
        ]


def _as_react(reply):
    if isinstance(reply, Call):
        return f"Thought: I need a tool.\nAction: {reply.tool}\nAction Input: {json.dumps(reply.arguments)}"
    return f"Thought: I can answer now.\nAnswer: {reply}"
