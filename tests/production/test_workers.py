"""What one worker's bad luck, or slowness, means for the others."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from unittest.mock import patch

import httpx
import numpy as np
import pytest

from tests.support import bag_of_words, new_database, texts
from tiered_memory import EmbedderMismatchError, Settings, StorageError


@contextmanager
def intercepted(handle):
    """`handle` is given each request of this thread, and a function that sends it."""
    send, ours = httpx.HTTPTransport.handle_request, threading.current_thread()

    def intercept(transport, request):
        sending = partial(send, transport, request)
        return handle(request, sending) if threading.current_thread() is ours else sending()

    with patch.object(httpx.HTTPTransport, "handle_request", intercept):
        yield


def elsewhere(call, *args, **keywords):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *args, **keywords).result(60)


def interrupted(call, step, interruption):
    """Runs `interruption` after that request of `call`. False if the call had no such request."""

    def handle(request, send):
        (response := send()).read()
        if next(requests) == step:
            elsewhere(interruption)
        return response

    requests = count()
    with intercepted(handle):
        call()
    return next(requests) > step


def test_a_turn_takes_four_requests_on_one_collection(worker):
    chat, paths = worker().conversation(scope="ana"), []
    chat.record("I like green tea.", "Noted.")
    with intercepted(lambda request, send: paths.append(request.url.path) or send()):
        chat.context("Which tea?"), chat.history(), chat.record("Which tea?", "Green.")
    collections, verbs = zip(*(path.split("/")[-2:] for path in paths), strict=True)
    assert (verbs, len(set(collections))) == (("get", "get", "add", "get"), 1)


def test_a_worker_that_stalls_after_any_request_undoes_nothing(worker):
    def meanwhile():
        other.update("home", scope=step, importance=0.9)
        other.forget("secret", scope=step)

    slow, other = worker(), worker()
    for step in count():
        slow.remember([{"id": "home", "text": "Porto"}, {"id": "secret", "text": "PIN"}], scope=step)
        if not interrupted(partial(slow.update, "home", scope=step, text="Lisbon"), step, meanwhile):
            break
        for memory in slow, other, worker():
            assert [(r.text, r.importance) for r in memory.records(scope=step)] == [("Lisbon", 0.9)]
            assert texts(memory.recall("PIN", scope=step, threshold=-1)) == ["Lisbon"]
    assert step >= 3


@pytest.mark.parametrize("filters", [{}, {"tier": "semantic"}])
def test_a_clear_takes_a_memory_that_was_added_while_it_planned(worker, filters):
    def meanwhile():
        other.remember("Has a dog.", scope=step)
        seen.extend(texts(other.records(scope=step)))

    slow, other = worker(), worker()
    for step in count():
        seen = []
        slow.remember("Lives in Porto.", scope=step)
        if not interrupted(partial(slow.clear, scope=step, **filters), step, meanwhile):
            break
        # Whoever saw both saw the scope before it was cleared.
        assert texts(other.records(scope=step)) == ([] if len(seen) == 2 else ["Has a dog."])
    assert step >= 3


def test_a_clear_ends_although_another_worker_writes_before_each_request(worker):
    def write_first(request, send):
        elsewhere(writer.remember, f"note {next(numbers)}")
        return send()

    writer, eraser, numbers = worker(), worker(), count()
    writer.remember("Lives in Porto.")
    with intercepted(write_first):
        eraser.clear(tier="semantic")
    assert "Lives in Porto." not in texts(writer.records())


def test_a_delete_whose_reply_is_lost_holds_for_every_worker(worker):
    def lose_reply(request, send):
        (response := send()).read()
        if request.url.path.endswith("/add"):
            raise httpx.ReadTimeout("too late", request=request)
        return response

    one, other = worker(), worker()
    one.remember("green tea", id=1)
    assert other.recall("tea")
    with intercepted(lose_reply), pytest.raises(StorageError, match="timeout"):
        one.forget(1)
    one.forget(1)
    assert one.recall("tea") == other.recall("tea") == []


def test_scopes_ends_although_another_worker_forgets_before_each_request(worker, server):
    def forget_first(request, send):
        elsewhere(writer.forget, next(forgotten), scope="ana")
        return send()

    database, forgotten = new_database(server.url), count()
    writer, reader = worker(database=database), worker(database=database)
    writer.remember([{"text": f"fact {n}", "id": n} for n in range(100)], scope="ana")
    with intercepted(forget_first):
        assert reader.scopes() == ["ana"]
    assert next(forgotten) < 30


@pytest.mark.parametrize("rival", ["thread", "worker", "thread on a folder"])
@pytest.mark.parametrize("first", ["remember", "reembed"])
def test_a_write_during_reembed_has_the_new_vector_or_is_refused(
    worker, server, open_memory, folder, rival, first
):
    def embedder(sign, cue, interruption):
        def embed(batch):
            if cue in batch and pending.pop(cue, None):
                elsewhere(interruption)
            return sign * bag_of_words(batch)

        return embed

    def remember():
        with suppress(StorageError, EmbedderMismatchError):
            acknowledged.append(writer.remember("during", tier="semantic").text)

    # Each call starts the other from within its embedder.
    old, new = embedder(1, "during", lambda: owner.reembed(new)), embedder(-1, "before", remember)
    opener = partial(worker, database=new_database(server.url))
    if rival == "thread on a folder":
        opener = partial(open_memory, folder)
    owner, acknowledged = opener(embedder=old), ["before"]
    writer, pending = opener(embedder=old) if rival == "worker" else owner, {}
    owner.remember("before", tier="semantic")
    pending["during" if first == "remember" else "before"] = True
    remember() if first == "remember" else owner.reembed(new)

    records = list(opener(embedder=new).records(embedding=True))
    assert not pending and texts(records) == acknowledged
    assert all(np.dot(record.embedding, bag_of_words([record.text])[0]) < 0 for record in records)


def test_a_rate_limit_is_waited_out_within_the_timeout(worker):
    def limit(refusals, request, send):
        if next(refusals, False):
            return httpx.Response(429, json={"error": "RateLimitError", "message": "Rate limit exceeded"})
        return send()

    memory = worker(settings=Settings(timeout=1))
    with intercepted(partial(limit, iter([True, True, False, True, False, True]))):
        memory.remember("green tea")
    assert texts(memory.records()) == ["green tea"]
    with intercepted(partial(limit, count(1))), pytest.raises(StorageError, match="Rate limit"):
        memory.recall("tea")


def test_metadata_in_any_script_keeps_within_clouds_4_kb_a_value(worker):
    def measure(request, send):
        rows = json.loads(request.content or "{}").get("metadatas") or []
        sizes.extend(len(str(value).encode()) for row in rows for value in row.values())
        return send()

    metadata, sizes = {"short": "茶" * 700, "long": "茶" * 5_000}, []
    with intercepted(measure):
        worker().remember("green tea", id=1, metadata=metadata)
    assert 2_100 < max(sizes) <= 4_096
    assert worker().get(1).metadata == metadata


def test_a_slow_reranker_holds_up_no_other_call(open_memory):
    def reranker(query, found):
        if query == "tea":
            elsewhere(memory.remember, "black coffee")
            assert texts(elsewhere(memory.recall, "coffee", k=1)) == ["black coffee"]
            elsewhere(memory.forget, 1)
        return [1.0] * len(found)

    memory = open_memory(reranker=reranker, default_tier="semantic")
    memory.remember([{"text": "green tea", "id": 1}, {"text": "mint tea"}])
    assert sorted(texts(memory.recall("tea"))) == ["green tea", "mint tea"]
    assert texts(memory.records()) == ["mint tea", "black coffee"]
