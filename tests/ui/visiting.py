"""A visitor who reads pages and sends their forms, as a browser would."""

from html.parser import HTMLParser
from urllib.parse import parse_qs, urljoin, urlsplit


class Page(HTMLParser):
    """`text` is what can be read without opening a dialog. `forms` are (method, address, fields)."""

    def __init__(self, client, response):
        super().__init__()
        self.client, self.status, self.html = client, response.status_code, response.text
        self.url, self.text, self.tags = str(response.url), "", []
        self.links, self.forms, self._hidden = [], [], []
        self.feed(self.html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append(tag)
        if tag == "style" or "popover" in given or tag in self._hidden:
            self._hidden.append(tag)
        if tag == "a":
            self.links.append(["", urljoin(self.url, given["href"])])
        elif tag == "form":
            self.forms.append((given.get("method", "get"), urljoin(self.url, given["action"]), {}))
        elif tag == "input":
            self.forms[-1][2][given["name"]] = given.get("value", "")

    def handle_endtag(self, tag):
        if self._hidden[-1:] == [tag]:
            self._hidden.pop()

    def handle_data(self, data):
        if not self._hidden:
            self.text += data
        if self.links and not self.links[-1][0]:
            self.links[-1][0] = data.strip()

    def follow(self, label):
        return visit(self.client, next(address for text, address in self.links if text == label))

    def send(self, action, id=None, **typed):
        """Sends the page's own form for this action, and for this memory if it has several."""
        for method, address, fields in self.forms:
            parts = urlsplit(address)
            if parts.path.endswith(f"/{action}") and (id is None or parse_qs(parts.query)["id"] == [id]):
                place = "params" if method == "get" else "data"
                return Page(self.client, self.client.request(method, address, **{place: fields | typed}))
        raise AssertionError(f"The page has no form to {action}.")


def visit(client, address, **query):
    return Page(client, client.get(address, params=query or None))


def crawl(client, start):
    """Every page that links lead to."""
    found, waiting = {}, [start]
    while waiting:
        if (address := waiting.pop().partition("#")[0]) not in found:
            found[address] = page = visit(client, address)
            waiting += [link for _, link in page.links]
    return list(found.values())
