"""Fits every number in core/tiered_memory/facts/fitted, from the model-written examples beside this file.

    python -m training.facts

It takes a few minutes, most of them to embed the examples, and prints each word model's accuracy on examples
that it had not seen.
"""

import json
import random
import zlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tiered_memory.facts import fitting, wording
from tiered_memory.facts.classifiers import EXAMPLES, fit_for, understands
from tiered_memory.facts.fitting import CLASSES, UNUSED, Examples
from tiered_memory.facts.sentences import own_sentences
from tiered_memory.models.embedder import DEFAULT_MODEL, as_embedder

FOLDER = Path(__file__).with_name("examples")
SHIPPED = {
    "default": DEFAULT_MODEL,
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
ABOUT_ANSWERS = ("how the assistant should write", "units, spelling and formats")
# These turn up in the examples, but are far more common in other languages.
NOT_ENGLISH = set(
    ["de", "la", "el", "en", "es", "le", "les", "un", "que", "con", "die", "der", "das", "den", "hat", "war", "bin", "mir", "du", "je", "se", "si", "mi", "y", "e", "o", "soy"]
)
FOLDS = 5
COMMON_WORDS = 350
WORD_PENALTY = 0.03
SUBSET = {"facet": 9, "needs": 7, "other": 70, "pairs": 90}  # of each class, for fitting at first use


@dataclass
class Corpus:
    labels: dict[str, dict[str, int]] = field(default_factory=dict)  # by text, then by model
    pairs: list[tuple[str, str, bool]] = field(default_factory=list)

    def add(self, texts, **labels):
        for text in texts:
            numbered = {
                model: CLASSES[model].index(label) if model in CLASSES else label
                for model, label in labels.items()
            }
            self.labels[text] = {**numbered, **self.labels.get(text, {})}  # the first label holds


def lines(name):
    return [line for line in (FOLDER / f"{name}.txt").read_text("utf-8").splitlines() if line.strip()]


def records(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def sentences(texts):
    """Messages as noticing reads them: a sentence at a time, with no quotations."""
    return [sentence.text for text in texts for sentence in own_sentences(text)]


def single(texts):
    return [found[0] for text in texts if len(found := sentences([text])) == 1]


def read_corpus():
    corpus = Corpus()
    facets = [records(f"facets/{file.stem}") for file in sorted((FOLDER / "facets").glob("*.json"))]
    instructions = [text for topic in records("instructions") for text in topic["examples"]]
    corpus.add(single(instructions), statement="instruction")
    corpus.add(single(lines("session_rules")), statement="session_rule")
    corpus.add(single(lines("withdrawals")), statement="withdrawal", forget="no")
    corpus.add(sentences(lines("one_off_orders")), statement="order")
    corpus.add(sentences(lines("not_facts") + lines("chatter")), statement="nothing")
    for change in records("changes"):
        corpus.add([change["old"]], statement="fact", change="no")
        corpus.add([change["new"]], statement="fact", **{"change": "yes"} if change["replaces"] else {})
        corpus.pairs.append((change["old"], change["new"], change["replaces"]))
    corpus.add(lines("facts"), statement="fact")
    for number, facet in enumerate(facets):
        corpus.add(facet["facts"], facet=number, needs=number)
        if facet["facet"] not in ABOUT_ANSWERS:  # those lie between facts and instructions
            corpus.add(facet["facts"], statement="fact", change="no")
        corpus.add(facet["requests"], needs=number, request="personal")
        corpus.add(single(facet["requests"]), statement="nothing")
    for name, label in {
        "about_me": "about_user",
        "past_replies": "past_reply",
        "follow_ups": "follow_up",
        "small_talk": "small_talk",
        "impersonal": "impersonal",
    }.items():
        corpus.add(lines(name), request=label)
        corpus.add(
            single(text for text in lines(name) if text.endswith("?") or name != "follow_ups"),
            statement="nothing",
        )
    corpus.add([request["text"] for request in records("forget")], forget="yes", statement="nothing")
    corpus.add(lines("not_forget"), forget="no")

    # Most later facts replace nothing, even on the same subject.
    chance = random.Random(0)
    said = [text for facet in facets for text in facet["facts"]]
    for old, new, replaces in list(corpus.pairs):
        if replaces:
            corpus.pairs += (old, chance.choice(said), False), (chance.choice(said), new, False)
    return corpus


def fit_words(corpus):
    """Writes the word models, and returns each example's logits from models that had not seen it."""
    texts = list(corpus.labels)
    counts = Counter(word for text in texts for word in set(wording.tokens(text)))
    common = frozenset(sorted(counts, key=lambda word: (-counts[word], word))[:COMMON_WORDS])
    found = [wording.features(text, common) for text in texts]
    names = sorted(
        name for name, count in Counter(name for own in found for name in own).items() if count > 1
    )
    numbers = {name: number for number, name in enumerate(names, 1)}
    rows = [sorted(numbers[name] for name in own if name in numbers) for own in found]
    folds = np.array([zlib.crc32(text.encode()) % FOLDS for text in texts])
    weights, logits = {}, {}
    for model, classes in CLASSES.items():
        labels = column(corpus, texts, model)
        used = labels != UNUSED
        weights[model] = regress_words(rows, labels, used, len(names) + 1).astype(np.float16)
        logits[model] = np.zeros((len(texts), len(classes)), np.float32)
        for fold in range(FOLDS):
            fitted = regress_words(rows, labels, used & (folds != fold), len(names) + 1)
            logits[model][folds == fold] = Sparse(rows, folds == fold, len(names) + 1).forward(fitted)
        print(
            f"{model}: {used.sum()} examples, {(logits[model].argmax(1) == labels)[used].mean():.3f} from words"
        )
    packed = {"common": sorted(common), "features": names}
    np.savez_compressed(
        wording.FITTED / "wording.npz",
        **{name: wording.pack_lines(words) for name, words in packed.items()},
        **weights,
    )
    return logits


def write_english():
    """Reading the examples needs this list, so it is made first, from their raw text."""
    files = sorted(file for file in FOLDER.rglob("*.*") if file.suffix in (".txt", ".json"))
    words = {word for file in files for word in wording.tokens(file.read_text("utf-8")) if word.isascii()}
    english = sorted(word for word in words - NOT_ENGLISH if word.isalpha())
    np.savez_compressed(wording.FITTED / "english.npz", words=wording.pack_lines(english))


class Sparse:
    """The chosen texts as a matrix of their features, each with the bias in column 0."""

    def __init__(self, rows, chosen, size):
        rows = [row for row, keep in zip(rows, chosen, strict=True) if keep]
        self.columns = np.concatenate([[0, *row] for row in rows])
        self.values = np.concatenate([[1.0, *[wording.scale(len(row))] * len(row)] for row in rows])
        self.owners = np.repeat(np.arange(len(rows)), [len(row) + 1 for row in rows])
        self.size = size

    def forward(self, weights):
        return self._sum(self.owners, weights, self.columns, 0)

    def backward(self, errors):
        return self._sum(self.columns, errors, self.owners, self.size)

    def _sum(self, into, matrix, taken, size):
        return np.stack([np.bincount(into, c[taken] * self.values, size) for c in matrix.T], 1).astype(
            np.float32
        )


def regress_words(rows, labels, chosen, size):
    matrix = Sparse(rows, chosen, size)
    return fitting.descend(matrix.forward, matrix.backward, size, labels[chosen], WORD_PENALTY)


def column(corpus, texts, model):
    return np.array([corpus.labels[text].get(model, UNUSED) for text in texts])


def examples(corpus, logits, texts):
    places = {text: place for place, text in enumerate(corpus.labels)}
    rows = {text: row for row, text in enumerate(texts)}
    pairs = [(rows[old], rows[new], yes) for old, new, yes in corpus.pairs if old in rows and new in rows]
    return Examples(
        texts,
        {model: column(corpus, texts, model) for model in (*CLASSES, "facet", "needs")},
        {model: array[[places[text] for text in texts]] for model, array in logits.items()},
        np.array(pairs, np.int32),
    )


def subset(corpus):
    """A few of each class: what a user's own embedder is asked to embed."""
    chance = random.Random(0)
    groups = {}
    for text, labels in corpus.labels.items():
        if "needs" in labels:
            model = "facet" if "facet" in labels else "needs"
            groups.setdefault((model, labels[model]), []).append(text)
        else:
            groups.setdefault(
                ("other", *(labels.get(model) for model in ("statement", "request", "forget"))), []
            ).append(text)
    chosen = set()
    for (name, *_), texts in groups.items():
        share = min(SUBSET[name], len(texts) // 3) + len(texts) // 12 * (name == "other")
        chosen.update(chance.sample(texts, share))
    for old, new, _ in chance.sample([pair for pair in corpus.pairs if pair[2]], SUBSET["pairs"]):
        chosen.update((old, new))
    return sorted(chosen)


def main(load=as_embedder, shipped=SHIPPED):
    wording.FITTED.mkdir(exist_ok=True)
    write_english()
    corpus = read_corpus()
    logits = fit_words(corpus)
    few = examples(corpus, logits, subset(corpus))
    np.savez_compressed(EXAMPLES, **few.pack())
    print(f"{len(corpus.labels)} examples, of which {len(few.texts)} are shipped for other embedders")
    for name, model in shipped.items():
        embedder = load(model)
        fitted = fit_for(
            embedder, examples(corpus, logits, list(corpus.labels)), multilingual=understands(embedder)[1]
        )
        halved = {
            key: array.astype(np.float16) if array.ndim == 2 else array for key, array in fitted.items()
        }
        np.savez_compressed(wording.FITTED / f"for-{name}.npz", **halved)
        print(f"fitted for {model}")


if __name__ == "__main__":
    main()
