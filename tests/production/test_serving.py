import re
import select
import socket
import subprocess
from contextlib import ExitStack
from subprocess import PIPE

import pytest

from tests.support import files_holding, python, run_python, texts
from tiered_memory import ALL_SCOPES, Settings, StorageError


@pytest.fixture
def serve(folder):
    def serve():
        code = "from tiered_memory.store.server import serve; serve(sys.argv[1])"
        process = stack.enter_context(subprocess.Popen(python(code, folder), stdout=PIPE))
        stack.callback(process.kill)
        assert process.stdout.readline().startswith(b"http://127.0.0.1:")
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
    server = serve()
    memory.remember("after the restart", tier="semantic")
    memory.close()

    server.kill(), server.wait()
    assert len(list(open_memory(folder).records())) == 602


def test_a_second_object_waits_for_a_server_that_is_down(serve, open_memory, folder):
    server, first = serve(), open_memory(folder)
    first.remember("before", tier="semantic")
    server.kill(), server.wait()
    with pytest.raises(StorageError, match="is not running"):
        open_memory(folder)
    code = "TieredMemory(sys.argv[1], embedder=bag_of_words)"
    assert "is not running" in run_python(code, folder).stderr
    serve()
    open_memory(folder).remember("after", tier="semantic")
    assert texts(first.records()) == ["before", "after"]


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


def test_compact_erases_a_user_from_a_served_folder_while_others_write(serve, open_memory, folder):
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
        memory.clear(scope="ben@example.com")
        assert files_holding(folder, "swordfish")
        memory.compact()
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
            memory.remember("scratch", importance=0.6)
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
