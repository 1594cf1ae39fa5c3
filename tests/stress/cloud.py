"""What distributed Chroma and Chroma Cloud may do, and a local server never does."""

import json

import httpx

ROWS, ID_BYTES, DOCUMENT_BYTES, KEYS, VALUE_BYTES, PREDICATES = 300, 128, 16_384, 32, 4_096, 8


class OverQuota(BaseException):
    """It is not an Exception, so that the code under test does not catch it."""


def as_cloud(request, send, chance, most=ROWS):
    """The answer to a request, whose rows come in a new order each time, and are cut to `most`."""
    verb = request.url.path.rpartition("/")[2]
    if verb not in ("add", "update", "delete", "get"):
        return send(request)
    body = json.loads(request.content)
    check_quotas(body)
    if verb != "get":
        return send(request)
    headers = {"Content-Type": "application/json"}
    response = send(httpx.Request("POST", request.url, headers=headers, json=body | {"limit": None}))
    if response.status_code != 200:
        return response
    answer = json.loads(response.read())
    order = chance.sample(range(len(answer["ids"])), len(answer["ids"]))[: min(body["limit"] or most, most)]
    columns = [name for name in ("ids", "embeddings", "metadatas", "documents") if answer[name]]
    return httpx.Response(200, json=answer | {name: [answer[name][at] for at in order] for name in columns})


def check_quotas(body):
    ids, fields = body.get("ids") or [], [row or {} for row in body.get("metadatas") or []]
    for name, sizes, most in [
        ("rows", [len(ids), body.get("limit") or 0], ROWS),
        ("offset", [body.get("offset") or 0], 0),  # which means nothing when rows have no order
        ("id", map(size, ids), ID_BYTES),
        ("document", map(size, body.get("documents") or []), DOCUMENT_BYTES),
        ("keys", map(len, fields), KEYS),
        ("value", (size(value) for row in fields for value in row.values()), VALUE_BYTES),
        ("predicates", [predicates(body.get("where"))], PREDICATES),
    ]:
        if (largest := max(sizes, default=0)) > most:
            raise OverQuota(f"{name}: {largest} is more than {most}")


def size(value):
    return len(str(value).encode())


def predicates(where):
    """At their strictest, where each value of a set counts."""
    if isinstance(where, dict | list):
        return sum(map(predicates, where.values() if isinstance(where, dict) else where))
    return int(where is not None)
