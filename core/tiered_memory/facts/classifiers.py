"""One embedder's fitted models: shipped, read from the cache, or fitted on first need."""

import contextlib
import functools
import os
import tempfile
import threading
import time
import warnings
import weakref
import zipfile
import zlib
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np
import platformdirs

from tiered_memory.entry import Vectors
from tiered_memory.errors import ModelError
from tiered_memory.facts import fitting
from tiered_memory.facts.fitting import CLASSES, Arrays, Examples, softmax
from tiered_memory.facts.wording import FITTED, cues, is_foreign, wording
from tiered_memory.models.embedder import Embedder, same_embedder

EXAMPLES = FITTED / "examples.npz"
_RETRY_SECONDS = 600
_ROUGH_SLOPE = 3.0  # with no fitted models, the log odds between unrelated vectors and equal ones

# Each row says one thing three ways with no word in common: twice in English, then in another language.
_PROBES = (
    ("My dog is sick.", "Our puppy feels unwell.", "Моя собака заболела."),
    ("I bought a car.", "We purchased an automobile.", "我买了一辆汽车。"),
    ("She teaches children.", "He educates young pupils.", "Sie unterrichtet Kinder."),
    ("It rains heavily.", "Such wet, stormy weather.", "Llueve muchísimo."),
    ("Dinner was delicious.", "That meal tasted great.", "Ужин был очень вкусным."),
    ("Money is tight.", "They cannot afford much.", "手头很紧，钱不够用。"),
    ("He plays guitar.", "This musician strums chords.", "彼はギターを弾きます。"),
    ("The flight left late.", "Our plane got delayed.", "Рейс задержали."),
)


@dataclass(frozen=True, slots=True, eq=False)
class Classifiers:
    """With no `fitted` arrays, only a text's words are read."""

    fitted: Arrays | None = None

    @property
    def multilingual(self) -> bool:
        return self.fitted is not None and bool(self.fitted["multilingual"])

    def classify(self, model: str, text: str, vector: Vectors) -> dict[str, float]:
        """The probability of each of the model's classes."""
        if self.fitted is not None and self.multilingual and is_foreign(text):
            logits = (
                fitting.inputs(self._centred(vector[None]), [cues(text)])[0] @ self.fitted[f"{model}_alone"]
            )
        else:
            logits = wording().logits(model, text)
            if self.fitted is not None:
                row = fitting.inputs(self._centred(vector[None]), [cues(text)], logits[None])[0]
                logits = row @ self.fitted[f"{model}_with_words"]
        return dict(zip(CLASSES[model], softmax(logits).tolist(), strict=True))

    def facets(self, vectors: Vectors) -> Vectors:
        """What each fact is about, as a unit vector over the facets: diet, home, work and so on."""
        if self.fitted is None:
            return np.zeros((len(vectors), 1), np.float32)
        return np.sqrt(softmax(self._centred(vectors) @ self.fitted["facet"]))

    def needs(self, vectors: Vectors) -> Vectors:
        """Which facets would help to answer each request."""
        if self.fitted is None:
            return self.facets(vectors)
        needed: Vectors = softmax(self._centred(vectors) @ self.fitted["needs"]) @ self.fitted["related"]
        return np.sqrt(needed)

    def lift(self, facets: Vectors, needs: Vectors) -> Vectors:
        """For each fact, the logarithm of how much likelier than chance it is to be on a needed facet."""
        if self.fitted is None or not needs.any():
            return np.zeros(len(facets), np.float32)
        lift: Vectors = np.log(len(needs) * np.square(facets) @ np.square(needs) + 0.05)
        return lift

    def replacing(self, vectors: Vectors, facets: Vectors) -> tuple[Vectors, float]:
        """For each pair of facts, the log odds that one replaces the other, and what words of change add."""
        if self.fitted is None:
            return _ROUGH_SLOPE * (vectors.dot(vectors.T) - 1), _ROUGH_SLOPE / 3
        units = self._centred(vectors)
        units /= np.sqrt(np.vecdot(units, units))[:, None]
        # In the order of `fitting.pair_inputs`.
        meaning, subject, change, base = np.diff(self.fitted["replaces"])[:, 0].tolist()
        return meaning * units.dot(units.T) + subject * facets.dot(facets.T) + base, change

    def _centred(self, vectors: Vectors) -> Vectors:
        assert self.fitted is not None
        centred: Vectors = np.divide(vectors - self.fitted["centre"], self.fitted["spread"], dtype=np.float32)
        return centred


WORDS_ONLY = Classifiers()


class _Source:
    """Where one embedder's classifiers come from. One thread fits them while the others wait."""

    def __init__(self, fingerprint: Vectors) -> None:
        self.shipped = next((found for own, found in _shipped() if same_embedder(own, fingerprint)), None)
        self._fitted: Classifiers | None = None
        self._retry_at = 0.0
        self._lock = threading.Lock()

    def fitted(self, embedder: Embedder) -> Classifiers:
        with self._lock:
            if self._fitted is None and time.monotonic() >= self._retry_at:
                try:
                    self._fitted = _cached(embedder) or _fit(embedder)
                except ModelError as error:  # a rate limit must not cost the user their turn
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                    warnings.warn(
                        f"Facts are noticed from English words alone for the next {_RETRY_SECONDS // 60} "
                        f"minutes, because the examples could not be embedded. {error}",
                        stacklevel=2,
                    )
            return self._fitted or WORDS_ONLY


_sources: weakref.WeakKeyDictionary[Embedder, _Source] = weakref.WeakKeyDictionary()


def classifiers(embedder: Embedder, *, fit: bool) -> Classifiers:
    """Without `fit`, an embedder for which nothing is shipped gets the word models alone."""
    source = _sources.get(embedder) or _sources.setdefault(embedder, _Source(embedder.fingerprint()))
    return source.shipped or (source.fitted(embedder) if fit else WORDS_ONLY)


def understands(embedder: Embedder) -> tuple[bool, bool]:
    """Whether it sees meaning beyond shared words, as a test's stand-in does not, and across languages."""
    english, reworded, translated = np.split(
        embedder.documents([text for column in zip(*_PROBES, strict=True) for text in column]), 3
    )
    matched = (
        int(((other @ english.T).argmax(1) == np.arange(len(_PROBES))).sum())
        for other in (reworded, translated)
    )
    return next(matched) >= 6, next(matched) >= 7


def _fit(embedder: Embedder) -> Classifiers:
    meaning, multilingual = understands(embedder)
    if not meaning:
        return WORDS_ONLY
    examples = Examples.unpack(_load(EXAMPLES))
    fitted = fit_for(embedder, examples, multilingual=multilingual)
    with contextlib.suppress(OSError):  # on a read-only disk, each process fits for itself
        folder = _cache_folder()
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as file:
            np.savez(file, allow_pickle=False, **fitted)
        os.replace(
            file.name, folder / f"{blake2b(fitted['fingerprint'].tobytes(), digest_size=8).hexdigest()}.npz"
        )
    return Classifiers(fitted)


def fit_for(embedder: Embedder, examples: Examples, *, multilingual: bool) -> Arrays:
    vectors = embedder.documents(examples.texts)
    # Some models embed a query differently, but only one a call. A few show how far the rest would move.
    requests = np.flatnonzero(examples.labels["request"] != fitting.UNUSED)
    sample = requests[:: len(requests) // 8][:8]
    shift = np.mean([embedder.query(examples.texts[row]) - vectors[row] for row in sample], axis=0)
    fitted = fitting.fit(examples, vectors, shift)
    return {**fitted, "fingerprint": embedder.fingerprint(), "multilingual": np.array(multilingual)}


def _cached(embedder: Embedder) -> Classifiers | None:
    """A hosted model's vectors vary a little between calls, so the files are compared and not looked up."""
    with contextlib.suppress(OSError):
        for file in sorted(_cache_folder().glob("*.npz")):
            with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
                fitted = _load(file)
                if same_embedder(fitted["fingerprint"], embedder.fingerprint()):
                    return Classifiers(fitted)
    return None


def _cache_folder() -> Path:
    """Named after the examples, so that a release with new ones fits again."""
    root = os.environ.get("TIERED_MEMORY_CACHE") or platformdirs.user_cache_dir("tiered-memory")
    return Path(root, f"facts-{blake2b(EXAMPLES.read_bytes(), digest_size=8).hexdigest()}")


@functools.cache
def _shipped() -> list[tuple[Vectors, Classifiers]]:
    found = [_load(file) for file in sorted(FITTED.glob("for-*.npz"))]
    return [(fitted["fingerprint"], Classifiers(fitted)) for fitted in found]


def _load(path: Path) -> Arrays:
    with path.open("rb") as file, np.load(file) as arrays:
        return {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in arrays.items()
        }
