import json
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import free_port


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


def test_serve_shares_a_folder_until_it_is_stopped(cli, serve, folder, monkeypatch):
    process, url = serve
    cli("remember", "Through the folder")
    cli("compact")
    cli.store = url
    monkeypatch.setenv("TIERED_MEMORY_TOKEN", (folder / "tiered-memory.token").read_text())
    assert "tiered-memory compact" in cli.error("compact")
    cli("remember", "Through the URL")
    process.send_signal(signal.SIGTERM)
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
