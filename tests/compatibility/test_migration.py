"""From format 1, whatever happens on the way."""

import io
import json
import os
import random
import subprocess
from contextlib import suppress
from functools import partial
from itertools import count
from subprocess import PIPE

import chromadb
import pytest

from benchmarks.workload import LAST, releases
from tests.compatibility.archives import assert_whole, unpack
from tests.stress.network import Network
from tests.support import killed_at_each_write, new_database, python, texts
from tiered_memory import ALL_SCOPES, StorageError
from tiered_memory.facts import noticing


@pytest.fixture
def old(tmp_path, clock):
    return unpack(1, tmp_path, clock)


@pytest.fixture
def open_served(open_memory, server):
    numbers = count()
    return lambda database, **options: open_memory(
        server.url, database=database, headers={"X-Worker": str(next(numbers))}, verify=False, **options
    )


@pytest.fixture(scope="module")
def last_release():
    """The environment in which a process imports it."""
    with releases() as sources:
        if LAST not in sources:
            pytest.skip("needs the project's history")
        yield os.environ | {"PYTHONPATH": str(sources[LAST])}


def upload(folder, server):
    """The same store, row for row, in a new database on the server."""
    database = new_database(server.url)
    client = chromadb.HttpClient("127.0.0.1", server.port, database=database)
    with chromadb.PersistentClient(folder) as source:
        for collection in source.list_collections():
            rows = collection.get(include=["embeddings", "metadatas", "documents"])
            target = client.create_collection(collection.name, embedding_function=None)
            target.add(rows["ids"], rows["embeddings"], rows["metadatas"], rows["documents"])
    return database


def test_a_migration_killed_at_any_write_is_finished_by_the_next_process(old, open_memory):
    copies = killed_at_each_write(old / "store", "pass", "TieredMemory(folder, embedder=bag_of_words)")
    assert len(copies) > 15
    for copy in copies:
        with open_memory(copy) as memory, open_memory(copy, namespace="tenant") as tenant:
            assert_whole(memory, old)
            assert_whole(tenant, old, "tenant")


@pytest.mark.parametrize("fault_rate", [0, 0.1])
@pytest.mark.parametrize("seed", range(2))
def test_workers_that_migrate_a_server_at_once_lose_nothing(old, server, open_served, seed, fault_rate):
    def start(name):
        with suppress(*[StorageError] * bool(fault_rate)):
            open_served(database, embedder=None, namespace="new").remember(name, tier="semantic")
            acknowledged.append(name)

    database, acknowledged = upload(old / "store", server), []
    with Network(server.url, random.Random(seed)) as network:
        network.run({name: partial(start, name) for name in ("one", "two", "three")}, fault_rate)
    assert_whole(open_served(database), old)
    assert_whole(open_served(database, namespace="tenant"), old, "tenant")
    assert set(acknowledged) <= set(texts(open_served(database, namespace="new").records()))


def test_a_write_of_the_last_release_is_carried_over_or_fails(last_release, server, open_served):
    """Its worker is stopped before each request of a write in turn, while the store is migrated."""
    code = """
        import itertools
        from tiered_memory.store.connection import Connection
        def stopping(*args):
            if next(requests) == step:
                print("stopped"), input()
            return run(*args)
        run = Connection.run
        for step in itertools.count():
            memory = TieredMemory(sys.argv[1], database=input(), embedder=bag_of_words, verify=False)
            memory.remember("before", tier="semantic")
            requests, Connection.run = itertools.count(), stopping
            for text in "during", "after":
                try:
                    print(memory.remember(text, tier="semantic").text)
                except StorageError as error:
                    print(error)
            Connection.run = run
    """
    command = python(code, server.url)
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, env=last_release) as old:
        for step in count():
            print(database := new_database(server.url), file=old.stdin, flush=True)
            if (line := old.stdout.readline()) != "stopped\n":
                break
            memory = open_served(database)
            print(file=old.stdin, flush=True)
            during, after = old.stdout.readline().strip(), old.stdout.readline().strip()
            assert "Upgrade llm-tiered-memory" in after or "dimension" in after
            assert {"before", *{during} & {"during"}} <= set(texts(memory.records())), step
        old.kill()
    assert line == "during\n" and step >= 4


def test_facts_are_noticed_in_what_the_last_release_stored(last_release, open_memory, folder):
    code = """
        with TieredMemory(sys.argv[1]) as memory:
            memory.conversation(scope="ana").record("I'm allergic to shellfish. Any film tips?", "Try Up.")
            memory.export_jsonl(sys.stdout, scope="ana")
    """
    export = subprocess.check_output(python(code, folder), text=True, env=last_release)
    assert json.loads(export.splitlines()[0])["format"] == 1
    (imported := open_memory(embedder=None)).import_jsonl(io.StringIO(export))
    for memory in open_memory(folder, embedder=None), imported:
        assert texts(memory.profile(scope="ana")) == ["I'm allergic to shellfish."]
        assert len(list(memory.records(scope=ALL_SCOPES))) == 2


def test_a_new_version_of_noticing_looks_again_once(open_memory, folder, monkeypatch):
    def profile():
        looked.clear()
        with open_memory(folder, embedder=None) as memory:
            return texts(memory.profile()), len(looked)

    notice, looked = noticing.notice, []
    with monkeypatch.context() as blind, open_memory(folder, embedder=None) as memory:
        blind.setattr(noticing, "_candidates", lambda entry, embedder: [])
        memory.conversation().record("I'm allergic to shellfish.", "Noted.")
    monkeypatch.setattr(noticing, "notice", lambda some, *rest: looked.extend(some) or notice(some, *rest))
    assert profile() == ([], 0)
    monkeypatch.setattr(noticing, "VERSION", noticing.VERSION + 1)
    assert profile() == (["I'm allergic to shellfish."], 1)
    assert profile() == (["I'm allergic to shellfish."], 0)
