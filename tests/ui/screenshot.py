"""Draws docs/page.png: python -m tests.ui.screenshot

For the same look, install Debian's fonts-inter and fonts-sil-charis.
"""

from tests.support import ROOT, Clock, bag_of_words
from tests.ui import story
from tests.ui.browsing import chromium, serving
from tiered_memory import TieredMemory, ui

if __name__ == "__main__":
    with TieredMemory(embedder=bag_of_words, reader=story.Reader(), clock=(clock := Clock())) as memory:
        story.tell(memory, clock)
        with serving(ui.app(memory, scope=lambda request: "ana")) as url, chromium() as browser:
            page = browser.new_page(viewport={"width": 1080, "height": 600}, device_scale_factor=1.5)
            page.goto(url)
            page.screenshot(path=ROOT / "docs" / "page.png", full_page=True)
