"""What the timed benchmarks share: texts of any number, the last release, and processes to run in."""

import io
import multiprocessing
import random
import re
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import cycle, islice
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import tiered_memory
from benchmarks import datasets
from benchmarks.common import CachedEmbedder, Item
from tiered_memory.entry import Vectors

OURS, LAST = "llm-tiered-memory", "The last release"
LAST_RELEASE = "9bfab6c"
ROOT = Path(__file__).parent.parent
PEER_HITS = 12  # about as many as fit in our default budget of 500 tokens

_CHATS = "everyday", "everyday_unseen", "task_chats"
_SMALL_TALK = ROOT / "training" / "examples" / "sentences" / "nothing.txt"
_SESSION = 10  # exchanges
_COPY = re.compile(r" #\d+$")


@cache
def exchanges() -> list[tuple[str, str]]:
    """The messages and answers of our own chats, in a fixed random order."""
    said = [item["text"] for scope in _scopes() for item in scope["items"]]
    pairs = list(zip(said[::2], said[1::2], strict=True))
    return random.Random(0).sample(pairs, len(pairs))


def questions() -> list[str]:
    return list(dict.fromkeys(question["q"] for scope in _scopes() for question in scope["questions"]))


def turns(count: int, start: int = 0) -> list[Item]:
    """A long history: our chats, among as many messages again that tell nothing, and then numbered copies."""
    lines = _SMALL_TALK.read_text(encoding="utf-8").splitlines()
    chance, first_day = random.Random(0), datetime(2024, 1, 1, tzinfo=UTC)
    filler = [(line, chance.choice(exchanges())[1]) for line in chance.sample(lines, len(exchanges()))]
    texts = [text for both in zip(exchanges(), filler, strict=True) for pair in both for text in pair]
    return [
        {
            "id": str(number),
            "text": f"{text} #{number}",
            "speaker": ("user", "assistant")[number % 2],
            "session": str(number // (2 * _SESSION)),
            "at": (first_day + timedelta(minutes=number)).isoformat(),
        }
        for number, text in islice(enumerate(cycle(texts)), start, start + count)
    ]


def _scopes() -> list[Item]:
    return [scope for name in _CHATS for scope in datasets.load(name, datasets.OWN)]


class CopyEmbedder(CachedEmbedder):
    """Gives a numbered copy its original's vector plus noise, so that a large store is quick to build."""

    def __call__(self, texts: Sequence[str]) -> Vectors:
        if not self.caching:
            return super().__call__(texts)
        vectors = super().__call__([_COPY.sub("", text) for text in texts])
        for vector, text in zip(vectors, texts, strict=True):
            if _COPY.search(text):
                vector += np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.02, len(vector))
        return vectors


@contextmanager
def releases() -> Iterator[dict[str, Path]]:
    """The source of this release and, in a git checkout that has it, of the last."""
    sources = {OURS: _source()}
    try:
        archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "core"], cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        print(f"The last release is left out, since git cannot give commit {LAST_RELEASE}.", file=sys.stderr)
        yield sources
        return
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield sources | {LAST: Path(folder, "core")}


def processes(count: int, source: Path | None = None) -> Pool:
    """New processes, which import `tiered_memory` from `source`."""
    with patch("sys.path", [str(source), *sys.path] if source else sys.path):
        pool = multiprocessing.get_context("spawn").Pool(count)
    if source and pool.apply(_source) != source:
        raise RuntimeError(f"The new processes did not take tiered_memory from {source}.")
    return pool


def _source() -> Path:
    return Path(tiered_memory.__file__).parent.parent


def in_new_process(work: Callable[..., Any], *args: Any, source: Path | None = None) -> Any:
    with processes(1, source) as pool:
        return pool.apply(work, args)


def timed(call: Callable[..., object], *args: Any, **keywords: Any) -> float:
    started = time.perf_counter()
    call(*args, **keywords)
    return time.perf_counter() - started


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
