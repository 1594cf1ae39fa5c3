"""Stand-ins and helpers that the tests share."""

import re
import shutil
import socket
import subprocess
import sys
import textwrap
import time
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import httpx
import numpy as np

import tiered_memory  # perhaps an earlier release, with fewer names

ROOT = Path(__file__).parent.parent
EVALUATION_DATA = ROOT.parent / "shared" / "data"


class Clock:
    def __init__(self, now=datetime(2025, 6, 2, 9, tzinfo=UTC)):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **duration):
        self.now += timedelta(**duration)


def bag_of_words(texts, size=128):
    """A quick embedder for tests of storage: texts that share words are similar."""
    vectors = np.full((len(texts), size), 1e-3, np.float32)
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % size] += 1
    return vectors


class ReadsNothing:
    """A quick reader for tests that do not depend on what a message means."""

    def read(self, message, before):
        return ()

    def compare(self, earlier, later):
        return tiered_memory.Comparison()

    def concerns(self, topic, text):
        return 0.0

    def needs(self, request):
        return tiered_memory.Needs()

    def subjects(self, note):
        return {}


def texts(memories):
    return [memory.text for memory in memories]


def eventually(condition):
    for _ in range(3_000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def python(code, *args, prelude=True):
    """The command that runs `code` in a new process, with our names imported."""
    imports = (
        f"import os, sys, time; sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.support import bag_of_words\nfrom tiered_memory import *\n"
    )
    return [sys.executable, "-uc", imports * prelude + textwrap.dedent(code), *map(str, args)]


def run_python(code, *args, **options):
    return subprocess.run(python(code, *args, **options), capture_output=True, text=True, timeout=120)


def files_holding(folder, text):
    return [file.name for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def killed_at_each_write(folder, opening, call, stride=1):
    """Copies of a folder, each as a process left it that was killed one write further into `call`.

    After the first few, it is `stride` writes further.
    """
    # One process forks a victim for each step, which is far quicker than starting one.
    code = f"""
        import itertools, shutil, signal
        from chromadb.api.rust import RustBindingsAPI as Api
        from tiered_memory.store.internals import Database
        def fatal(write):
            return lambda *a, **k: signal.raise_signal(9) if next(writes) == step else write(*a, **k)
        for step in itertools.chain(range(1, 7), itertools.count(7, int(sys.argv[2]))):
            shutil.copytree(sys.argv[1], folder := sys.argv[1] + "." + str(step))
            if not (child := os.fork()):
                {opening}
                writes = itertools.count()
                for name in "_add _update _delete _modify create_collection delete_collection".split():
                    setattr(Api, name, fatal(getattr(Api, name)))
                Database.scrub = fatal(Database.scrub)
                {call}
                os._exit(0)
            if os.waitpid(child, 0)[1] != signal.SIGKILL:
                break
    """
    assert run_python(code, folder, stride).stderr == ""
    return list(folder.parent.glob(f"{folder.name}.*"))


def refuse_to_remove_open_files():
    """As Windows does, for the files of this process. Only Linux can tell which those are."""

    def rmtree(folder, **options):
        held = (link.resolve() for link in Path("/proc/self/fd").glob("*"))
        if any(file.is_relative_to(folder) for file in held):
            raise PermissionError(13, "The file is being used by another process")
        remove(folder, **options)

    remove, shutil.rmtree = shutil.rmtree, rmtree


def new_database(url):
    """A store of its own, on a server that is shared."""
    address, name = f"{url}/api/v2/tenants/default_tenant/databases", uuid4().hex
    httpx.post(address, json={"name": name}, verify=False, trust_env=False).raise_for_status()
    return name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A real `chroma run` on loopback."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        chroma = Path(sys.executable).with_name("chroma")
        return [chroma, "run", "--path", self.folder, "--host", "127.0.0.1", "--port", str(self.port)]

    def start(self):
        self.process = subprocess.Popen(self.command(), stdout=subprocess.DEVNULL)
        for _ in range(1200):
            assert self.process.poll() is None, "the server did not start"
            try:
                httpx.get(f"{self.url}/api/v2/heartbeat", verify=False)
                return self
            except httpx.TransportError:
                time.sleep(0.05)
        self.kill()
        raise TimeoutError("the server did not answer")

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()
