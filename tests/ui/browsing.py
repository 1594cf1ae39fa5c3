"""A real browser, and a server on loopback for it to visit."""

import re
import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import sync_playwright

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SCREENS = {"phone": {"width": 340, "height": 640}, "desktop": {"width": 1200, "height": 800}}
OUR_WORDS = re.compile(r"\b(tier|scope|semantic|episodic|withheld|promote|token|error)", re.IGNORECASE)

# Gives the page's text, and what is wrong with its layout.
INSPECT = """() => {
    const faults = [], root = document.documentElement;
    if (root.scrollWidth > root.clientWidth) faults.push("It scrolls sideways.");
    for (const control of document.querySelectorAll("a, button, input, select, textarea, summary")) {
        const box = (control.type == "checkbox" ? control.labels[0] : control).getBoundingClientRect();
        if (box.width && Math.min(box.width, box.height) < 44) faults.push("Too small: " + control.outerHTML);
    }
    for (const name of document.querySelectorAll("bdi"))
        if (name.innerText == "Assistant" && name.getClientRects().length > 1) faults.push("Broken name.");
    return [document.body.innerText, faults];
}"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@contextmanager
def serving(app):
    """Gives the URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Visitor:
    """Every page that it reaches must load, fit the screen, suit a finger, and spare a user our words."""

    def __init__(self, page, root, *, is_developer=False):
        self.page, self.root, self.is_developer, self.text = page, root, is_developer, ""

    def open(self, address=""):
        return self._arrive(self.page.goto(self.root + address))

    def back(self):
        return self._arrive(self.page.go_back())

    def reload(self):
        return self._arrive(self.page.reload())

    def control(self, label, beside=None):
        within = self.page.locator("li, #waiting .card").filter(has_text=beside) if beside else self.page
        return within.locator(f':is(a, button):text-is("{label}")')

    def press(self, label, beside=None):
        return self.after(self.control(label, beside).click)

    def send(self, label, text):
        """Types in a field, and presses its form's button."""
        (field := self.page.get_by_label(label)).fill(text)
        return self.after(self.page.locator("form", has=field).locator("button").click)

    def untick(self, text):
        self.page.get_by_role("checkbox", name=text).uncheck()

    def download(self, label):
        with self.page.expect_download() as download:
            self.control(label).click()
        return download.value.path().read_text("utf-8")

    def all(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def after(self, action):
        with self.page.expect_navigation() as navigation:
            action()
        return self._arrive(navigation.value)

    def _arrive(self, response):
        text, faults = self.page.evaluate(INSPECT)
        self.text = " ".join(text.split())
        assert response.status == 200 and response.request.method == "GET", self.text
        assert not faults and (self.is_developer or not OUR_WORDS.findall(text)), (faults, self.text)
        return self
