import json
import re
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from subprocess import PIPE

import chromadb
import httpx
import pytest
from filelock import FileLock

from tests.compatibility.archives import assert_whole, unpack
from tests.support import files_holding, python, run_python, texts
from tiered_memory import ALL_SCOPES, Erasure, Settings, StorageError
from tiered_memory.store.lock import FolderLock

AS_ON_WINDOWS = "from tests.support import refuse_to_remove_open_files as refuse; refuse()"


@pytest.fixture
def serve(folder):
    def serve():
        code = f"{AS_ON_WINDOWS}; from tiered_memory.cli import main; sys.exit(main())"
        process = stack.enter_context(subprocess.Popen(python(code, "serve", folder, "--json"), stdout=PIPE))
        stack.callback(process.kill)
        process.url = json.loads(process.stdout.readline())["url"]
        return process

    with ExitStack() as stack:
        yield serve


def test_a_served_folder_is_shared_repaired_and_survives_a_restart(serve, open_memory, folder):
    with open_memory(folder) as memory:
        memory.remember([f"fact {n}" for n in range(600)], tier="semantic")
    for file in folder.glob("*/index_metadata.pickle"):
        file.write_bytes(b"")

    server, memory = serve(), open_memory(folder)
    assert texts(memory.recall("fact 7", k=1)) == ["fact 7"]
    code = "TieredMemory(sys.argv[1], embedder=bag_of_words).remember('green tea', tier='semantic')"
    assert run_python(code, folder).returncode == 0
    assert texts(memory.recall("green tea", k=1)) == ["green tea"]

    server.kill(), server.wait()
    with pytest.raises(StorageError, match="tiered-memory serve"):
        memory.recall("tea")
    memory.close()

    # After a crash, a worker leaves the folder for the server, and waits for that.
    with pytest.raises(StorageError, match="is not running"):
        open_memory(folder, settings=Settings(timeout=0.1))
    with ThreadPoolExecutor(1) as thread:
        early, server = thread.submit(open_memory, folder, settings=Settings(timeout=120)), serve()
    early.result().remember("after the crash")

    # After a clean stop, it does so only while others are attached.
    server.terminate(), server.wait()
    code = "TieredMemory(sys.argv[1], settings=Settings(timeout=0.1))"
    assert "is not running" in run_python(code, folder).stderr
    early.result().close()
    assert len(list(open_memory(folder).records())) == 602


def test_a_crashed_servers_port_is_not_given_out_while_the_next_one_starts(serve, folder):
    (server := serve()).kill(), server.wait()
    with FileLock(folder / "tiered-memory.lock"):
        assert FolderLock(folder).server_port() is None


def test_only_someone_who_can_read_the_folder_can_use_its_server(serve, open_memory, folder):
    url, memory = serve().url, open_memory(folder)
    memory.remember("green tea")
    assert [path.name for path in (folder, *folder.glob("*.token")) if path.stat().st_mode & 0o077] == []
    for headers in {}, {"Authorization": "Bearer guess"}, {"X-Chroma-Token": ""}:
        with pytest.raises(StorageError, match=r"tiered-memory\.token"):
            open_memory(url, headers=headers)
    assert httpx.post(f"{url}/api/v2/scrub", trust_env=False).status_code == 401
    headers = {"Authorization": f"Bearer {(folder / 'tiered-memory.token').read_text()}"}
    open_memory(url, headers=headers).remember("by its URL")
    open_memory(chromadb.HttpClient(url, headers=headers)).remember("by a client")
    assert texts(memory.records()) == ["green tea", "by its URL", "by a client"]


@pytest.mark.parametrize("format", [1, 2])
def test_a_served_folder_is_migrated_by_its_first_worker(serve, open_memory, folder, tmp_path, clock, format):
    (unpack(format, tmp_path, clock) / "store").rename(folder)
    serve()
    assert_whole(open_memory(folder), tmp_path)


def test_the_environment_cannot_divert_a_served_folder(serve, open_memory, folder, monkeypatch):
    serve()
    for name in "NO_PROXY", "no_proxy":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CHROMA_SERVER_SSL_ENABLED", "true")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in "HTTP_PROXY", "http_proxy", "ALL_PROXY":
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with open_memory(folder, default_tier="semantic") as memory:
            memory.remember("green tea")
            assert texts(memory.recall("tea")) == ["green tea"]
        assert select.select([proxy], [], [], 0)[0] == []


def test_a_user_is_erased_from_a_served_folder_while_others_write(serve, open_memory, folder):
    code = """
        import itertools, select
        with TieredMemory(sys.argv[1], embedder=bag_of_words, default_tier="semantic") as memory:
            for number in itertools.count():
                print(memory.remember(f"note {number}", scope="ana").text)
                if select.select([sys.stdin], [], [], 0.05)[0]:
                    break
    """
    serve()
    memory = open_memory(folder, default_tier="semantic", settings=Settings(shards=2))
    memory.remember([f"swordfish {n}" for n in range(1_000)], scope="ben@example.com")
    with subprocess.Popen(python(code, folder), stdin=PIPE, stdout=PIPE, text=True) as writer:
        first = writer.stdout.readline()
        assert files_holding(folder, "swordfish")
        assert memory.erase(scope="ben@example.com") == Erasure(1_000, True, [])
        writer.stdin.close()
        acknowledged = (first + writer.stdout.read()).splitlines()
    assert writer.returncode == 0
    assert texts(memory.records(scope=ALL_SCOPES)) == acknowledged
    assert files_holding(folder, "swordfish") == files_holding(folder, "ben@example.com") == []


def test_a_child_cannot_hang_on_a_folder_that_its_parent_has_closed(folder):
    code = """
        import signal
        TieredMemory(sys.argv[1], embedder=bag_of_words).close()
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                TieredMemory(sys.argv[1], embedder=bag_of_words)
            except StorageError as error:
                print(error)
            os._exit(0)
        print("exit", os.waitpid(child, 0)[1])
    """
    assert re.search(r"forked.*spawn.*\nexit 0", run_python(code, folder).stdout)


def test_a_fork_waits_for_another_threads_matrix_product():
    code = """
        import functools, signal, threading
        signal.alarm(100)
        memory = TieredMemory(embedder=functools.partial(bag_of_words, size=2_048))
        memory.remember([f"note {number}" for number in range(600)])  # enough for BLAS to use its threads
        def recall():
            while True:
                memory.recall("note 3"), has_recalled.set()
        has_recalled = threading.Event()
        threading.Thread(target=recall, daemon=True).start()
        has_recalled.wait()
        for number in range(60):
            time.sleep(number % 5 / 1_000)
            os.waitpid(os.fork() or os._exit(0), 0)
        has_recalled.clear(), has_recalled.wait(), os._exit(0)
    """
    assert run_python(code).returncode == 0


def test_use_after_fork_works_on_a_server_and_raises_elsewhere(server, folder):
    code = """
        import signal
        places = None, *sys.argv[1:]
        stores = [TieredMemory(place, embedder=bag_of_words, namespace="fork") for place in places]
        for memory in stores:
            memory.remember("parent", tier="semantic")
            memory.remember("scratch", tier="working", importance=0.6)
        if not (child := os.fork()):
            signal.alarm(60)
            for memory in stores:
                try:
                    print(memory.remember("child", tier="semantic").text)
                except StorageError as error:
                    print(type(error).__name__)
                memory.close()
            sys.exit()
        print("exit", os.waitpid(child, 0)[1])
        for memory in stores:
            print(*sorted(f"{r.text}:{r.tier}" for r in memory.records()))
        if not (child := os.fork()):  # the first child must not have freed the folder
            try:
                TieredMemory(sys.argv[1])
            except StoreLockedError:
                print("still locked")
            sys.exit()
        os.waitpid(child, 0)
    """
    assert run_python(code, folder, server.url).stdout.splitlines() == [
        "StorageError",
        "StoreLockedError",
        "child",
        "exit 0",
        "parent:semantic scratch:working",
        "parent:semantic scratch:working",
        "child:semantic parent:semantic scratch:working",
        "still locked",
    ]
