import subprocess
from contextlib import ExitStack

import pytest

from tests.support import python, run_python, texts
from tiered_memory import StorageError


@pytest.fixture
def serve(folder):
    def serve():
        code = "from tiered_memory.store.server import serve; serve(sys.argv[1])"
        process = stack.enter_context(subprocess.Popen(python(code, folder), stdout=subprocess.PIPE))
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
