"""Stand-ins for the providers' HTTP APIs, on loopback. Each refuses what its provider's rules forbid."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from tests.adapters.models import Call

CLAUDE = "claude-sonnet-5-5"


class RefusedError(Exception):
    pass


def require(condition, rule):
    if not condition:
        raise RefusedError(rule)


def fingerprint(value):
    return base64.b64encode(sha256(json.dumps(value, sort_keys=True).encode()).digest()).decode()


class Provider:
    def __init__(self, script):
        self.script, self.requests = script, []

    def reply(self, request):
        self.requests.append(request)
        return self.script.answer([("request", json.dumps(request))]), f"call_{len(self.requests)}"


class OpenAI(Provider):
    """Chat completions, of GPT-5.6, or else as served with a strict template such as Qwen's or Gemma's."""

    def answer(self, request):
        messages = request["messages"]
        sides = "".join(message["role"][0] for message in messages)
        is_newer = request["model"] >= "gpt-5.6"
        require(is_newer or re.fullmatch("s?(u(at+)*a)*u(at+)*", sides), f"roles must alternate: {sides}")
        require(all(m.get("content") or m.get("tool_calls") for m in messages), "no empty message")
        marked = [m["role"] for m in messages if "prompt_cache_breakpoint" in json.dumps(m)]
        require(is_newer or not marked, "this model takes no breakpoint")
        require("assistant" not in marked, "no breakpoint on an answer")
        calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        require(
            calls == [m["tool_call_id"] for m in messages if m["role"] == "tool"], "a result for each call"
        )
        reply, id = self.reply(request)
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, Call):
            function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
            message |= {
                "content": None,
                "tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}],
            }
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "delta" if request.get("stream") else "message": message,
        }
        return {"id": id, "created": 0, "model": request["model"], "choices": [choice]}


class Anthropic(Provider):
    """Messages, from a model that always thinks, and binds its thinking to what came before."""

    def answer(self, request):
        messages = request["messages"]
        require(messages[0]["role"] == messages[-1]["role"] == "user", "the user speaks first and last")
        blocks = [("tool", tool) for tool in request.get("tools") or ()]
        for role, content in [
            ("system", request.get("system") or []),
            *((m["role"], m["content"]) for m in messages),
        ]:
            require(content or role == "system", "no empty message")
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            blocks += [(role, part) for part in parts]
        plain = [(role, {k: v for k, v in part.items() if k != "cache_control"}) for role, part in blocks]
        for at, (_, part) in enumerate(plain):
            require(part.get("type") != "text" or part["text"].strip(), "no empty text")
            if part.get("type") == "thinking":
                require(
                    part["signature"] == fingerprint(plain[:at]), "thinking is bound to another conversation"
                )
        calls = [part["id"] for _, part in plain if part.get("type") == "tool_use"]
        require(
            calls == [part["tool_use_id"] for _, part in plain if "tool_use_id" in part],
            "a result for each call",
        )
        require(json.dumps(request).count('"cache_control"') <= 4, "at most four cache marks")

        reply, id = self.reply(request)
        said = {"type": "text", "text": reply}
        if isinstance(reply, Call):
            said = {"type": "tool_use", "id": id, "name": reply.tool, "input": reply.arguments}
        return {
            "id": id,
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [{"type": "thinking", "thinking": "Hmm.", "signature": fingerprint(plain)}, said],
            "stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def thinking_sent(self):
        """How many thinking blocks each request replayed."""
        return [json.dumps(request["messages"]).count('"signature"') for request in self.requests]


class Gemini(Provider):
    """generateContent, from a model that signs its function calls."""

    SIGNATURE = fingerprint("thought")

    def answer(self, request):
        contents = request["contents"]
        require(
            [each["role"] for each in contents] == [*["user", "model"] * (len(contents) // 2), "user"],
            "alternate",
        )
        kinds = [{key for part in each["parts"] for key in part if part[key]} for each in contents]
        require(all(kinds), "no empty message")
        for before, after in pairwise(kinds):
            require(
                ("functionCall" in before) == ("functionResponse" in after), "a response follows each call"
            )
        turn = max(at for at, each in enumerate(contents) if each["role"] == "user" and "text" in kinds[at])
        for part in (part for each in contents[turn:] for part in each["parts"] if "functionCall" in part):
            signature = part.get("thoughtSignature", "").replace("-", "+").replace("_", "/")
            require(signature == self.SIGNATURE, "this turn's calls keep their signatures")
        reply, _ = self.reply(request)
        said = {"text": reply}
        if isinstance(reply, Call):
            said = {
                "functionCall": {"name": reply.tool, "args": reply.arguments},
                "thoughtSignature": self.SIGNATURE,
            }
        content = {"role": "model", "parts": [{"text": "Hmm.", "thought": True}, said]}
        return {"candidates": [{"content": content, "finishReason": "STOP"}]}


def langchain_model(api, model="gpt-4o-mini", **options):
    options = {"base_url": api.url, "api_key": "unused", "max_retries": 0, **options}
    if isinstance(api, OpenAI):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=model, use_responses_api=False, **options)
    if isinstance(api, Anthropic):
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(model=CLAUDE, max_tokens=2_000, **options)
    from langchain_google_genai import ChatGoogleGenerativeAI

    return ChatGoogleGenerativeAI(model="gemini-3-pro-preview", vertexai=False, **options)


def llama_index_model(api, model="gpt-4o-mini", **options):
    if isinstance(api, OpenAI):
        from llama_index.llms.openai import OpenAI as Client

        return Client(model=model, api_base=api.url, api_key="unused", max_retries=0, **options)
    from llama_index.llms.anthropic import Anthropic as Client
    from llama_index.llms.anthropic import utils

    utils.MessageParam = dict  # this client calls the SDK's type, which the SDK has since made a union
    return Client(model=CLAUDE, base_url=api.url, api_key="unused", max_retries=0)


@contextmanager
def serving(provider):
    """Gives the provider a `url` for as long as it is served."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            try:
                status, body = 200, json.dumps(provider.answer(request))
            except RefusedError as error:
                status, body = 400, json.dumps({"error": {"code": 400, "message": str(error)}})
            streams = status == 200 and request.get("stream")
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {body}\n\ndata: [DONE]\n\n" if streams else body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        provider.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield provider
        finally:
            server.shutdown()
