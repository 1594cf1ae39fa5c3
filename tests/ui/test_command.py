"""`tiered-memory ui`, as a process of its own, and in a real browser."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import url2pathname

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from tests.support import ROOT, eventually
from tiered_memory import TieredMemory
from tiered_memory.cli import main

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=alert(1)> & <b>bold</b> " + "unbroken" * 30


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page") / "memory"
    with TieredMemory(folder) as memory:
        chat = memory.conversation(scope="acme/ana")
        chat.record("I'm vegetarian. Is parmesan made with rennet?", "Traditionally it is.")
        chat.record("What does this markup do?", MARKUP)
    return folder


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
    monkeypatch.setitem(sys.modules, "tiered_memory.cli.listening", None)
    assert main(["ui", str(tmp_path)]) == 1
    assert 'pip install "llm-tiered-memory[ui]"' in capsys.readouterr().err


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on PATH")
def test_the_page_works_by_keyboard_on_a_phone_in_the_dark(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        page = browser.new_page(viewport={"width": 340, "height": 640}, color_scheme="dark")
        requested, complaints = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: message.type != "info" and complaints.append(message.text))

        def tab_to(label):
            for _ in range(40):
                page.keyboard.press("Tab")
                if (
                    page.evaluate(
                        "(document.activeElement.labels?.[0] ?? document.activeElement).innerText"
                    ).strip()
                    == label
                ):
                    return
            raise AssertionError(f"Tab never reaches {label}.")

        def enter(label=None):
            if label:
                tab_to(label)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            assert page.evaluate("document.documentElement.scrollWidth") == 340

        page.goto(str(url))
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 21)"
        enter("acme/ana")
        tab_to("Correct")
        page.keyboard.press("Enter")
        expect(page.get_by_role("textbox")).to_be_focused()
        page.keyboard.press("ControlOrMeta+A")
        page.keyboard.type("I'm vegan.")
        enter("Save")
        expect(page.get_by_role("status")).to_have_text("Corrected.")
        expect(page.locator(":target .statement")).to_have_text("I'm vegan.")

        enter("Memories")
        expect(page.locator(".row > .text", has_text="bold")).to_have_text(MARKUP)
        enter("Try a message")
        tab_to("A message from this user")
        page.keyboard.type("Am I vegan?")
        enter()
        expect(page.locator("pre")).to_contain_text("I'm vegan.")

        enter("Manage")
        tab_to("Download")
        with page.expect_download() as download:
            page.keyboard.press("Enter")
        assert "I'm vegan." in download.value.path().read_text("utf-8")
        tab_to("Topic")
        page.keyboard.type("markup")
        enter()
        enter("Forget 2 memories")
        expect(page.get_by_role("status")).to_have_text("Forgotten.")

    assert complaints == []
    assert {httpx.URL(address).netloc for address in requested} == {url.netloc}
