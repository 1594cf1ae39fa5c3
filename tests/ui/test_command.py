"""`tiered-memory ui`, as a process of its own, and in a real browser."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import url2pathname

import httpx
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from tests.support import ROOT, bag_of_words, eventually
from tests.ui import story
from tests.ui.browsing import BROWSER, SCREENS, chromium
from tiered_memory import TieredMemory
from tiered_memory.cli import main


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "memory"
    with TieredMemory(folder, embedder=bag_of_words, reader=story.Reader()) as memory:
        memory.conversation(scope="acme/ana").record(*story.CHATS[2])
    return folder


@pytest.fixture(autouse=True)
def quick_embedder(monkeypatch):
    monkeypatch.setenv("TIERED_MEMORY_EMBEDDER", "tests.support:bag_of_words")


@pytest.fixture
def url(store):
    command = [sys.executable, "-m", "tiered_memory", "ui", store, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            yield httpx.URL(json.loads(process.stdout.readline())["url"])
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0 or os.name == "nt"


def test_the_printed_url_lets_one_browser_in_and_other_commands_can_use_the_folder(store, url):
    assert url.host == "127.0.0.1"
    with httpx.Client(base_url=url.copy_with(query=None), trust_env=False, timeout=60) as client:
        assert client.get("/").status_code == 403
        assert client.get("/", params={"token": "wröng"}).status_code == 403
        assert client.get(url, headers={"host": "other.example"}).status_code == 403
        assert "acme/ana" in client.get(url).text
        assert httpx.get(url, trust_env=False).status_code == 403
        assert url.params["token"] not in str(client.cookies)
        assert client.get(url, headers={"origin": "http://other.example"}).status_code == 403
        assert "vegetarian" in client.get("/scopes/acme~2Fana/memories").text
        assert main(["remember", str(store), "Likes tea.", "--scope", "bob"]) == 0
        assert "bob" in client.get(url).text


def test_the_browser_is_given_a_private_file_and_no_token(store, monkeypatch):
    def listen(app, port, announce):
        announce("http://127.0.0.1")
        eventually(lambda: opened)
        file = Path(url2pathname(opened[0].removeprefix("file://")))
        assert "token" not in opened[0] and not file.parent.stat().st_mode & 0o077
        [url] = re.findall('url=(.*)"', file.read_text())
        assert "acme/ana" in TestClient(app).get(url).text

    opened = []
    monkeypatch.setenv("TIERED_MEMORY_TRACEBACK", "1")
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.setattr("tiered_memory.cli.listening.listen", listen)
    assert main(["ui", str(store)]) == 0


def test_a_folder_with_no_store_and_a_missing_extra_are_errors(tmp_path, capsys, monkeypatch):
    assert main(["ui", str(tmp_path / "none")]) == 1 and not (tmp_path / "none").exists()
    assert "Give the folder that your application" in " ".join(capsys.readouterr().err.split())
    monkeypatch.setitem(sys.modules, "tiered_memory.cli.listening", None)
    assert main(["ui", str(tmp_path)]) == 1
    assert 'pip install "llm-tiered-memory[ui]"' in capsys.readouterr().err


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_the_page_works_by_keyboard_on_a_phone_in_the_dark(url):
    with chromium() as browser:
        page = browser.new_page(viewport=SCREENS["phone"], color_scheme="dark")
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: message.type != "info" and complaints.append(message.text))

        def enter(label):
            for _ in range(40):
                page.keyboard.press("Tab")
                if page.evaluate("document.activeElement.innerText") == label:
                    with page.expect_navigation():
                        return page.keyboard.press("Enter")
            raise AssertionError(f"Tab never reaches {label}.")

        page.goto(str(url))
        assert page.reload().status == 200  # though the token in its address is spent
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 21)"
        for label in "acme/ana", "No longer true", "Forget", "Forget what is ticked":
            enter(label)
        expect(page.get_by_role("status")).to_have_text("Forgotten.")
        enter("Memories")
        expect(page.locator(".row > .text")).to_have_text("Is parmesan made with rennet?")

    assert complaints == []
    assert {httpx.URL(address).netloc for address in requested} == {url.netloc}
