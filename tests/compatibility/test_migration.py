"""From formats 1 and 2, whatever happens on the way."""

import io
import json
import random
import subprocess
from contextlib import suppress
from functools import partial
from itertools import count
from subprocess import PIPE

import chromadb
import pytest

from tests.compatibility.archives import RELEASES, assert_whole, unpack
from tests.profile.scripted import ScriptedReader
from tests.profile.sentences import ALLERGY
from tests.stress.network import Network
from tests.support import killed_at_each_write, new_database, python, texts
from tiered_memory import ALL_SCOPES, StorageError


@pytest.fixture(params=RELEASES)
def old(request, tmp_path, clock):
    return unpack(request.param, tmp_path, clock)


@pytest.fixture
def open_served(open_memory, server):
    numbers = count()
    return lambda database, **options: open_memory(
        server.url, database=database, headers={"X-Worker": str(next(numbers))}, verify=False, **options
    )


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
    copies = killed_at_each_write(old / "store", "pass", "TieredMemory(folder, embedder=bag_of_words)", 4)
    assert len(copies) > 6
    for copy in copies:
        with open_memory(copy) as memory, open_memory(copy, namespace="tenant") as tenant:
            assert_whole(memory, old)
            assert_whole(tenant, old, "tenant")


@pytest.mark.parametrize("fault_rate", [0, 0.05])
def test_workers_that_migrate_a_server_at_once_lose_nothing(old, server, open_served, fault_rate):
    def start(name):
        with suppress(*[StorageError] * bool(fault_rate)):
            open_served(database, embedder=None, namespace="new").remember(name, tier="semantic")
            acknowledged.append(name)

    database, acknowledged = upload(old / "store", server), []
    with Network(random.Random(0), longest_answer=32) as network:
        network.run({name: partial(start, name) for name in ("one", "two", "three")}, fault_rate)
    assert_whole(open_served(database), old)
    assert_whole(open_served(database, namespace="tenant"), old, "tenant")
    assert set(acknowledged) <= set(texts(open_served(database, namespace="new").records()))


@pytest.mark.parametrize("format", RELEASES)
def test_a_write_of_an_earlier_release_is_carried_over_or_fails(release, format, server, open_served):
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
    with subprocess.Popen(
        command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, env=release(format)
    ) as old:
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
    assert line == "during\n" and step >= 2


def test_what_racing_workers_left_in_format_2_is_read_as_they_read_it(release, server, open_served):
    """With checkpoints, sealed pages, void commits, and counts that only the log holds."""
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from tiered_memory.store import log
        log.PAGE_COMMITS = 7
        def work(name):
            options = dict(database=sys.argv[2], headers={"name": name}, embedder=bag_of_words, verify=False)
            with TieredMemory(sys.argv[1], default_tier="semantic", **options) as memory:
                for number in range(12):
                    memory.remember(f"{name} {number}", id=number % 3), memory.remember("said again")
                    memory.recall("said again"), memory.forget(number % 5)
                    memory.consolidate() if number == 4 else None
                memory._engine().store.backend.is_long = lambda *_: False
            return options
        options, *_ = ThreadPoolExecutor().map(work, "abc")
        TieredMemory(sys.argv[1], **options).export_jsonl(sys.stdout)
    """
    command = python(code, server.url, database := new_database(server.url))
    before = subprocess.check_output(command, text=True, env=release(2))
    open_served(database).export_jsonl(after := io.StringIO())
    assert '"reinforcements": 35' in before
    new = {"holds": [], "mentions": None}
    for line, earlier in zip(after.getvalue().splitlines(), before.splitlines(), strict=True):
        history = [version | new for version in json.loads(earlier)["history"]]
        assert json.loads(line) == json.loads(earlier) | new | {"format": 3, "history": history}


def test_facts_are_noticed_in_what_the_first_release_stored(release, open_memory, folder):
    code = """
        with TieredMemory(sys.argv[1]) as memory:
            memory.conversation(scope="ana").record("I'm allergic to penicillin. Any film tips?", "Try Up.")
            memory.export_jsonl(sys.stdout, scope="ana")
    """
    export = subprocess.check_output(python(code, folder), text=True, env=release(1))
    assert json.loads(export.splitlines()[0])["format"] == 1
    (imported := open_memory(reader=ScriptedReader())).import_jsonl(io.StringIO(export))
    for memory in open_memory(folder, embedder=None, reader=ScriptedReader()), imported:
        assert texts(memory.profile(scope="ana")) == [ALLERGY]
        assert len(list(memory.records(scope=ALL_SCOPES))) == 2
