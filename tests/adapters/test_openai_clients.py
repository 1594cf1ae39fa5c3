"""The frameworks' real OpenAI clients, against a stand-in server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.llms.openai import OpenAI

import langchain_tiered_memory as lc
import llama_index_tiered_memory as li
from tests.adapters.checks import FACT, QUESTION, block_in, know, stored, turn


def track(parcel: str) -> str:
    """Find a parcel."""
    return f"Parcel {parcel} is in Porto."


class StandIn(BaseHTTPRequestHandler):
    """Calls `track` when it is offered and the user has just spoken. Otherwise it says "Noted."."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        message, reason = {"role": "assistant", "content": "Noted."}, "stop"
        if request.get("tools") and request["messages"][-1]["role"] == "user":
            function = {"name": "track", "arguments": '{"parcel": "7"}'}
            call = {
                "index": 0,
                "id": f"call_{len(self.server.requests)}",
                "type": "function",
                "function": function,
            }
            message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        streaming = request.get("stream")
        choice = {"index": 0, "finish_reason": reason, "delta" if streaming else "message": message}
        body = json.dumps(
            {"id": f"r{len(self.server.requests)}", "created": 0, "model": "m", "choices": [choice]}
        )
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streaming else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streaming else body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(store, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    know(store)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_sent(request, roles):
    assert [message["role"] for message in request["messages"]] == roles
    assert FACT in block_in(request["messages"][0]["content"])
    assert json.dumps(request).count(FACT) == 1


async def test_langchain_model_and_agent(api, store):
    model = ChatOpenAI(model="gpt-4o-mini", base_url=api.url, api_key="unused", max_retries=0)
    chat = lc.with_memory(model, store, scope="ana")
    chat.invoke("Hello.")
    assert "".join([chunk.text async for chunk in chat.astream(QUESTION, temperature=0.5)]) == "Noted."
    assert_sent(api.requests[-1], ["system", "user", "assistant", "user"])
    assert api.requests[-1]["temperature"] == 0.5

    tools = [track, *lc.memory_tools(store)]
    agent = create_agent(model, tools, middleware=[lc.TieredMemoryMiddleware(store, scope="ana")])
    agent.invoke({"messages": QUESTION})
    assert_sent(api.requests[-1], ["system", "user", "assistant", "tool"])
    offered = [list(tool["function"]["parameters"]["properties"]) for tool in api.requests[-1]["tools"]]
    assert offered == [["parcel"], ["text"], ["query"], ["id"]]
    assert stored(store, tier="episodic") == turn("Hello.") + turn(QUESTION) * 2
    assert stored(store, tier="working") == [("tool:track", track("7"))]


async def test_llama_index_engine_and_agent(api, store):
    llm = OpenAI(model="gpt-4o-mini", api_base=api.url, api_key="unused", max_retries=0)
    memory = li.TieredChatMemory(store, scope="ana")
    SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat(QUESTION)
    assert_sent(api.requests[-1], ["system", "user"])

    agent = FunctionAgent(llm=llm, tools=[track, *li.memory_tools(store, scope="ana")])
    for _ in range(2):
        await agent.run(user_msg=QUESTION, memory=memory)
    with_tool = ["user", "assistant", "tool", "assistant"]
    assert_sent(api.requests[-1], ["system", "user", "assistant", *with_tool, *with_tool[:3]])
    call, result = api.requests[-1]["messages"][4:6]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]
    assert json.dumps(api.requests[-2]).count(track("7")) == 1
    assert stored(store, tier="episodic") == turn(QUESTION) * 3
