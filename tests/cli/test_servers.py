import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.support import free_port
from tiered_memory.cli.mcp_server import build


@pytest.fixture
def serve(program, folder):
    process = subprocess.Popen(
        [*program, "serve", folder, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    with process:
        try:
            announced = process.stdout.readline()
            assert announced, process.stderr.read()
            yield process, json.loads(announced)["url"]
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_serve_shares_a_folder_until_it_is_stopped(cli, serve, folder, stop):
    process, url = serve
    cli("remember", "Through the folder")
    assert "tiered-memory compact" in cli.error("compact")
    cli.store = url
    cli("remember", "Through the URL")
    process.send_signal(stop)
    assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
    cli.store = folder
    assert cli.texts("list") == ["Through the folder", "Through the URL"]


def test_ctrl_c_stops_a_server_that_is_still_starting(serve):
    process, _ = serve
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "")


def test_serve_refuses_a_url_and_a_port_out_of_range(cli):
    assert "port 99999" in cli.error("serve", "--port", 99999)
    cli.store = f"http://127.0.0.1:{free_port()}"
    assert "folder" in cli.error("serve")


def test_the_token_comes_from_the_environment_and_is_never_printed(cli, monkeypatch):
    seen = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers["Authorization"], self.headers["X-Chroma-Token"]))
            self.send_error(401, explain=self.headers["Authorization"])

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("TIERED_MEMORY_TOKEN", "open-sesame\n")
    cli("remember", "A folder needs no token")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cli.store = f"http://127.0.0.1:{server.server_port}"
        error = cli.error("stats")
        server.shutdown()
    assert seen[0] == ("Bearer open-sesame", "open-sesame") and "sesame" not in error


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


async def test_an_mcp_client_remembers_recalls_and_forgets_in_one_scope(cli, program, open_memory):
    with open_memory(cli.store) as memory:
        memory.remember("Bob drinks green tea", scope="bob", id="bobs", tier="semantic")
    arguments = [*program[1:], "mcp", str(cli.store), "--scope", "me"]
    launch = StdioServerParameters(command=program[0], args=arguments, env=dict(os.environ))
    async with Client(stdio_client(launch)) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {"remember", "recall", "forget"}
        assert [list(tool.input_schema["properties"]) for tool in tools] == [["text"], ["query"], ["id"]]
        await call(client, "remember", text="I drink green tea")
        await call(client, "remember", text="I play jazz piano", scope="bob")
        answer = await call(client, "recall", query="green tea", scope="bob")
        found = json.loads(answer.splitlines()[0])
        assert found["text"] == "I drink green tea" and "Bob" not in answer
        assert (await client.call_tool("forget", {"id": "bobs"})).is_error
        await call(client, "forget", id=found["id"])
    kept = [(memory["scope"], memory["tier"], memory["text"]) for memory in cli.json("list", "--all-scopes")]
    assert kept == [("bob", "semantic", "Bob drinks green tea"), ("me", "semantic", "I play jazz piano")]


async def test_mcp_recall_keeps_to_its_budget_and_errors_reach_the_model(open_memory):
    memory = open_memory()
    memory.remember([f"Green tea number {n}" for n in range(40)], scope="me", tier="semantic")
    async with Client(build(memory, "me", 120)) as client:
        answer = await call(client, "recall", query="Green tea number")
        assert "Green tea" in answer and memory.count_tokens(answer) <= 120
        refused = await client.call_tool("remember", {"text": " "})
        assert refused.is_error and "must not be empty" in refused.content[0].text


def test_mcp_fails_at_launch_on_a_bad_scope_or_without_its_extra(cli, monkeypatch):
    assert "--scope" in cli.error("mcp")
    assert "scope must not be empty" in cli.error("mcp", "--scope", " ")
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert 'pip install "llm-tiered-memory[mcp]"' in cli.error("mcp", "--scope", "me")
