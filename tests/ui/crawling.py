"""Following the page's links and sending its forms, with no browser."""

import html
import re


def links(response, attribute="href"):
    found = re.findall(rf'<(?:a|form) [^>]*{attribute}="([^"]*)"', response.text)
    return [response.url.join(html.unescape(address)).copy_with(fragment=None) for address in found]


def crawl(client, start):
    """Every page that links lead to, by whichever way comes first."""
    found, waiting = {}, [client.base_url.join(start)]
    while waiting:
        if (key := (address := waiting.pop()).copy_remove_param("back")) not in found:
            found[key] = response = client.get(address)
            waiting += links(response)
    return list(found.values())


def confirmed(client, preview):
    """With every box left ticked."""
    response = client.get(preview)
    fields = re.findall(r'<input type="\w+" name="(\w+)"(?: value="([^"]*)")?', response.text)
    return client.post(links(response, "action")[0], data=dict(fields))
