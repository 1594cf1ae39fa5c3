import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import httpx2
import pytest
from filelock import FileLock
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import bag_of_words, eventually, texts
from tiered_memory import Settings, StoreLockedError, TieredMemory
from tiered_memory.cli import sharing
from tiered_memory.cli.mcp_server import build


class Editor:
    """An MCP client that launches the server, as an editor does, and can be told to quit or crash."""

    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def connect(self):
        client = {"name": "editor", "version": "1"}
        self._ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send(method="notifications/initialized")

    def __call__(self, tool, **arguments):
        result = self._ask("tools/call", name=tool, arguments=arguments)
        assert not result["isError"], result
        return result["content"][0]["text"]

    def close(self):
        self.process.kill()
        self.process.communicate()

    def _ask(self, method, **params):
        self._send(id=1, method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)


@pytest.fixture
def memory(open_memory):
    return open_memory(default_tier="semantic")


def connect(memory, budget=500, shared=()):
    return Client(build(lambda: nullcontext(memory), "me", budget, shared))


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


def rows(answer):
    return [json.loads(line) for line in answer.splitlines()]


def test_two_editors_share_one_configuration_and_either_may_quit_first(cli, program):
    command = [*program, "mcp", cli.store, "--scope", "me"]
    with closing(Editor(command)) as one, closing(Editor(command)) as two, ThreadPoolExecutor() as pool:
        editors = [one, two]
        for editor in editors:
            editor.connect()
        said = [[f"Editor {name} note {n}" for n in range(3)] for name in ("one", "two")]
        list(pool.map(lambda editor, notes: [editor("remember", text=note) for note in notes], editors, said))
        assert sorted(cli.texts("list", "-s", "me")) == said[0] + said[1]  # a command gets its turn too
        leaving, staying = editors  # alike by now: each has had the folder, and has given it up
        leaving("remember", text="I drink green tea")
        leaving.close()  # killed, with the folder open
        assert rows(staying("recall", query="I drink green tea"))[0]["text"] == "I drink green tea"
        assert staying.process.communicate(timeout=60)[0] == "" and staying.process.returncode == 0
    assert len(cli.json("list", "-s", "me")) == 7
    assert (cli.store / "tiered-memory.wanted").stat().st_mode & 0o077 == 0


def test_a_folder_that_an_application_holds_fails_calls_only_until_it_is_free(folder, monkeypatch):
    monkeypatch.setattr(sharing, "PATIENCE", 0.2)
    folder.mkdir()
    with FileLock(folder / "tiered-memory.lock"):
        store = sharing.SharedStore(lambda: TieredMemory(folder, embedder=bag_of_words), folder)
        with pytest.raises(StoreLockedError, match="tiered-memory serve"), store.use():
            pass
    monkeypatch.setattr(sharing, "_IDLE", 0.0)
    with closing(store), store.use() as memory:
        assert memory.stats() == {}


def test_an_idle_server_lets_its_folder_go(folder, monkeypatch):
    monkeypatch.setattr(sharing, "_IDLE", 0.0)
    with closing(sharing.SharedStore(lambda: TieredMemory(folder, embedder=bag_of_words), folder)) as store:
        with store.use() as memory:
            memory.remember("Tea", tier="semantic")
        eventually(lambda: store._memory is None)
        with store.use() as reopened:
            assert reopened is not memory and texts(reopened.records()) == ["Tea"]


async def test_http_answers_only_to_its_token_and_its_own_host(cli, program):
    command = [*program, "mcp", cli.store, "--scope", "me", "--http", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            announced = json.loads(process.stdout.readline())
            url, bearer = announced["url"], {"Authorization": f"Bearer {announced['token']}"}
            assert url.startswith("http://127.0.0.1:")
            async with (
                httpx2.AsyncClient(headers=bearer, trust_env=False) as http,
                Client(streamable_http_client(url, http_client=http)) as client,
            ):
                await call(client, "remember", text="I drink green tea")
            refused = {
                401: {"Authorization": "Bearer wrong"},
                403: bearer | {"Origin": "https://example.com"},
            }
            async with httpx2.AsyncClient(trust_env=False) as http:
                for status, headers in [(401, {}), *refused.items(), (421, bearer | {"Host": "example.com"})]:
                    assert (await http.post(url, headers=headers, json={})).status_code == status
            process.send_signal(signal.SIGTERM)
            assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 0
        finally:
            process.kill()
    assert cli.texts("list", "-s", "me") == ["I drink green tea"]


async def test_remember_can_pin_and_forget_takes_the_whole_exchange(memory):
    memory.conversation(scope="me").record(
        "Is green tea fine with my pills?", "Green tea is fine with those."
    )
    async with connect(memory) as client:
        await call(client, "forget", id=rows(await call(client, "recall", query="green tea pills"))[0]["id"])
        await call(client, "remember", text="Call me Sam", pin=True)
    assert [(record.text, record.pinned) for record in memory.records(scope="me")] == [("Call me Sam", True)]


async def test_answers_keep_to_the_budget_and_errors_reach_the_model(memory):
    facts = [f"Green tea number {n}" for n in range(12)]
    async with connect(memory, budget=150) as client:
        assert "Nothing is known" in await call(client, "profile")
        memory.remember(facts, scope="me")
        answer = await call(client, "recall", query="Green tea number")
        assert "Green tea" in answer and memory.count_tokens(answer) <= 150
        seen = []
        while len(seen) < len(facts):
            page = await call(client, "profile", skip=len(seen))
            seen += [row["text"] for row in rows(page) if "text" in row]
            assert memory.count_tokens(page) <= 150 and rows(page)[-1].get("more", 0) == len(facts) - len(
                seen
            )
        assert seen == facts[::-1]
        refused = await client.call_tool("remember", {"text": " "})
        assert refused.is_error and "must not be empty" in refused.content[0].text


def test_mcp_fails_at_launch_on_a_bad_option_or_without_its_extra(cli, monkeypatch):
    assert "--scope" in cli.error("mcp")
    assert "scope must not be empty" in cli.error("mcp", "--scope", " ")
    assert "Europe/Lisbon" in cli.error("mcp", "-s", "me", "--timezone", "Mars")
    assert "--http" in cli.error("mcp", "-s", "me", "--port", 8000)
    monkeypatch.setitem(os.environ, "TIERED_MEMORY_MCP_TOKEN", "short")
    assert "at least 16" in cli.error("mcp", "-s", "me", "--http")
    assert not cli.store.exists()
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert 'pip install "llm-tiered-memory[mcp]"' in cli.error("mcp", "--scope", "me")


async def test_the_profile_shows_no_secret_that_a_chat_stored_as_typed(open_memory, folder):
    with open_memory(folder, settings=Settings(redact_secrets=False)) as memory:
        async with connect(memory) as client:
            await client.call_tool("remember", {"text": "Pays with 4111 1111 1111 1111."})
        memory.remember("The firm's card is 5555 5555 5555 4444.", scope="me")
    async with connect(open_memory(folder)) as client:
        page = (await client.call_tool("profile", {})).content[0].text
    assert "Pays with [secret]." in page and "5555 4444" in page
