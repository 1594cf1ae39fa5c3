"""What one worker's bad luck, or slowness, means for the others."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from unittest.mock import patch

import chromadb
import httpx
import numpy as np
import pytest

from tests.stress.cloud import as_cloud
from tests.stress.network import Network
from tests.support import bag_of_words, eventually, new_database, texts
from tiered_memory import ALL_SCOPES, EmbedderMismatchError, Settings, StorageError
from tiered_memory.engine import operations
from tiered_memory.notes import as_note
from tiered_memory.store.control import Control
from tiered_memory.store.rebuild import Rebuild


@contextmanager
def intercepted(handle):
    """`handle` is given each request of this thread, and a function that sends it."""
    send, ours = httpx.HTTPTransport.handle_request, threading.current_thread()

    def intercept(transport, request):
        def sending(instead=request):
            return send(transport, instead)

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


@pytest.mark.parametrize("last_turn", ["here", "on another worker"])
def test_a_turn_takes_four_requests_on_one_collection(worker, last_turn):
    chat, other, paths = worker().conversation(scope="ana", session="s"), worker(), []
    chat.record("Hello.", "Hello.")
    (chat if last_turn == "here" else other.conversation(scope="ana", session="s")).record("Tea?", "Green.")
    with intercepted(lambda request, send: paths.append(request.url.path) or send()):
        chat.context("Which?")
        assert chat.history()[-1]["content"] == "Green."
        chat.record("Which?", "Sencha.")
    collections, verbs = zip(*(path.split("/")[-2:] for path in paths), strict=True)
    assert (verbs, len(set(collections))) == (("get", "get", "add", "get"), 1)


@pytest.mark.parametrize("rival", ["worker", "thread", "scratch"])
def test_a_plan_is_made_again_if_any_other_commit_gets_in_first(worker, rival):
    def plan(snapshot):
        if not runs:
            elsewhere(other.remember, "unrelated", tier="working" if rival == "scratch" else "semantic")
        runs.append(count := len(list(snapshot.memories())))
        return [operations.Remember(as_note({"text": f"saw {count}"}))]

    memory, runs = worker(), []
    other, engine = worker() if rival == "worker" else memory, memory._engine()
    assert texts(engine.commit(engine.address(None), plan)) == ["saw 1"]
    assert (runs, texts(memory.records())) == ([0, 1], ["unrelated", "saw 1"])


def test_a_write_that_loses_its_number_does_not_send_its_texts_again(worker):
    def note(request, send):
        sent.extend(json.loads(request.content or "{}").get("documents") or [])
        return send()

    slow, other, sent = worker(), worker(), []
    slow.remember("first")
    other.remember("second")
    with intercepted(note):
        slow.remember(["third", "fourth"])
    assert sent.count("third") == 1
    assert texts(worker().records()) == texts(slow.records()) == ["first", "second", "third", "fourth"]


def test_a_worker_that_is_far_behind_does_not_take_a_freed_number_for_its_own(worker, server):
    database = new_database(server.url)
    stale, busy = worker(database=database), worker(database=database)
    stale.remember("first")
    for number in range(40):
        busy.remember(f"value {number}", id="one", metadata={"number": number})
    busy.consolidate()
    stale.remember("last")
    assert texts(worker(database=database).records()) == ["first", "value 39", "last"]
    collections = chromadb.HttpClient("127.0.0.1", server.port, database=database).list_collections()
    assert max(collection.count() for collection in collections) < 42 + 10  # the commits have gone


def test_a_slow_plan_gets_its_turn_beside_a_worker_that_never_rests(worker):
    def plan(snapshot):
        time.sleep(0.5)
        return [operations.Remember(as_note({"text": "slow"}))]

    def write_until_done():
        for number in range(1_000):
            if not done:
                busy.remember(f"note {number}")
                time.sleep(0.3)

    with Network(random.Random(0)) as network:
        engine, busy, done = worker()._engine(), worker(), []
        network.run(
            {"slow": lambda: done.extend(engine.commit(engine.address(None), plan)), "busy": write_until_done}
        )
    assert "slow" in (stored := texts(busy.records())) and len(stored) < 50


def test_a_compaction_that_dies_at_any_request_holds_up_no_worker(worker, server, monkeypatch):
    def die(request, send):
        if next(requests) >= step:
            raise httpx.ConnectError("killed", request=request)
        return send()

    monkeypatch.setattr("tiered_memory.store.remote.Remote.can_scrub", True)
    monkeypatch.setattr("tiered_memory.store.rebuild._SHORTEST_FREEZE", 0.1)
    place = {"database": new_database(server.url), "settings": Settings(shards=1)}
    writer, has_finished = worker(**place), False
    for step in count(0, 3):
        writer.remember(f"note {step}")
        if has_finished:
            break
        compactor, requests = worker(**place), count()
        with suppress(StorageError), intercepted(die):
            compactor.compact()
            has_finished = True
    assert step > 20
    assert texts(worker(**place).records()) == [f"note {number}" for number in range(0, step + 1, 3)]


def test_threads_lose_nothing_while_their_folder_is_compacted(open_memory, folder, monkeypatch):
    def catch_up_then_write(rebuild):
        catch_up(rebuild)
        writes.append(threads.submit(memory.remember, f"note {len(writes)}", scope=len(writes) % 2))
        # Under the freeze, the write lands in the old generation and waits there.
        eventually(lambda: writes[-1].done() or waiting)

    def thawed(control, **options):
        waiting.extend([True] * bool(control.manifest.frozen))
        return wait(control, **options)

    memory, writes, waiting = open_memory(folder, settings=Settings(shards=1)), [], []
    catch_up, wait = Rebuild._catch_up, Control.thawed
    monkeypatch.setattr(Rebuild, "_catch_up", catch_up_then_write)
    monkeypatch.setattr(Control, "thawed", thawed)
    with ThreadPoolExecutor(4) as threads:
        memory.compact()
    memory.close()
    assert waiting
    assert {*texts(open_memory(folder).records(scope=ALL_SCOPES))} == {one.result().text for one in writes}


def test_the_largest_memories_keep_to_clouds_quotas_and_are_read_in_any_order(worker):
    chance, scope = random.Random(0), "𝄞" * 1_024
    large = {"text": "茶 " * 5_000 + " " * 40_000 + "end", "metadata": {"long": "茶" * 100_000}}
    facts = [f"fact {n}" for n in range(350)]
    with intercepted(lambda request, send: as_cloud(request, send, chance, most=70)):
        stored = worker().remember([large, *facts], scope=scope)
        assert list(worker().records(scope=scope)) == stored
        assert worker().clear(scope=ALL_SCOPES) == 351
        assert worker().stats() == {}


def test_a_store_that_was_restored_under_a_worker_takes_none_of_its_writes(worker, server):
    (memory := worker(database=(database := new_database(server.url)))).remember("first", scope="ana")
    collections = chromadb.HttpClient("127.0.0.1", server.port, database=database).list_collections()
    [shard] = [collection for collection in collections if collection.name != "tiered-memory"]
    backup = shard.get()["ids"]
    memory.remember("second", scope="ana")
    shard.delete([id for id in shard.get()["ids"] if id not in backup])
    with pytest.raises(StorageError, match="restored"):
        memory.remember("third", scope="ana")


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
    assert step >= 2  # it adds its commit, and reads whether that won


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
