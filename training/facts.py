"""Fits every number in core/tiered_memory/facts/fitted, from the model-written examples beside this file.

    python -m training.facts

It takes a few minutes, most of them to embed the examples. It prints the accuracy of each word model on
examples that the model had not seen.
"""

import random
from collections import Counter, defaultdict

import numpy as np
from scipy import sparse

from tiered_memory.facts import fitting, wording
from tiered_memory.facts.classifiers import EXAMPLES, fit_for, understands
from tiered_memory.facts.fitting import CLASSES, UNUSED, Examples
from tiered_memory.models.embedder import DEFAULT_MODEL, as_embedder
from training.corpus import FOLDS, english_words, read_corpus, related_facets

SHIPPED = {
    "default": DEFAULT_MODEL,
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
COMMON_WORDS = 350
WORD_PENALTY = 0.1
# How many examples another embedder is asked to embed: of each facet, of each other class, and of changes.
FACTS, REQUESTS, OTHERS, CHANGES = 8, 6, 35, 50


def fit_words(corpus):
    """Writes the word models, and returns each text's logits from models that had not seen it."""
    texts = list(corpus.labels)
    counts = Counter(word for text in corpus.written for word in set(wording.tokens(text)))
    common = frozenset(sorted(counts, key=lambda word: (-counts[word], word))[:COMMON_WORDS])
    seen = Counter()
    for text in corpus.written:
        seen.update(wording.features(wording.tokens(text), common, lasts=wording.is_lasting(text)))
    names = sorted(name for name, count in seen.items() if count > 1)
    reader = wording.Wording.of(common, names, {})
    rows = [reader.row(text) for text in texts]
    starts = np.cumsum([0, *(len(columns) for columns, _ in rows)])
    columns, values = (np.concatenate(part) for part in zip(*rows, strict=True))
    matrix = sparse.csr_array((values, columns, starts), (len(texts), wording.FORMS + len(names)))
    folds = np.array([corpus.folds[text] for text in texts])

    def regress(labels, chosen):
        part = matrix[chosen]
        return fitting.descend(part.dot, part.T.dot, part.shape[1], labels[chosen], WORD_PENALTY)

    weights, logits = {}, {}
    for model, classes in CLASSES.items():
        labels = corpus.column(model, texts)
        used = labels != UNUSED
        weights[model] = regress(labels, used).astype(np.float16)
        logits[model] = np.zeros((len(texts), len(classes)), np.float32)
        for fold in range(FOLDS):
            logits[model][folds == fold] = matrix[folds == fold] @ regress(labels, used & (folds != fold))
        right = (logits[model].argmax(1) == labels)[used].mean()
        print(f"{model}: {right:.3f} of {used.sum()} examples are told by their words")
    words = {"common": wording.pack_lines(sorted(common)), "features": wording.pack_lines(names)}
    np.savez_compressed(wording.FITTED / "wording.npz", **words, **weights)
    return logits


def examples(corpus, logits, texts):
    places = {text: place for place, text in enumerate(corpus.labels)}
    rows = {text: row for row, text in enumerate(texts)}
    pairs = [(rows[old], rows[new], yes) for old, new, yes in corpus.pairs if old in rows and new in rows]
    return Examples(
        texts,
        {model: corpus.column(model, texts) for model in (*CLASSES, "facet", "needs")},
        {model: array[[places[text] for text in texts]] for model, array in logits.items()},
        np.array(pairs, np.int32),
        related_facets(),
    )


def subset(corpus):
    """A few examples of each class, to be fitted on at first use."""
    chance = random.Random(0)
    groups = defaultdict(list)
    for text in corpus.written:
        labels = corpus.labels[text]
        if "needs" in labels:
            groups[FACTS if "facet" in labels else REQUESTS, labels["needs"]].append(text)
        else:
            groups[OTHERS, *map(labels.get, ("statement", "request", "forget"))].append(text)
    chosen = set()
    for (count, *_), texts in groups.items():
        chosen.update(chance.sample(texts, min(max(count, len(texts) // 12), len(texts) // 3)))
    for old, new, _ in chance.sample([pair for pair in corpus.pairs if pair[2]], CHANGES):
        chosen.update((old, new))
    return sorted(chosen)


def main(load=as_embedder, shipped=SHIPPED):
    # First, because reading the examples asks which words are English.
    np.savez_compressed(wording.FITTED / "english.npz", words=wording.pack_lines(english_words()))
    corpus = read_corpus()
    logits = fit_words(corpus)
    few = examples(corpus, logits, subset(corpus))
    np.savez_compressed(EXAMPLES, **few.pack())
    print(f"{len(corpus.written)} examples, of which {len(few.texts)} are shipped for other embedders")
    every = examples(corpus, logits, corpus.embedded)
    for name, model in shipped.items():
        embedder = load(model)
        fitted = fit_for(embedder, every, multilingual=understands(embedder)[1])
        small = {key: array.astype(np.float16) if array.ndim == 2 else array for key, array in fitted.items()}
        np.savez_compressed(wording.FITTED / f"for-{name}.npz", **small)
        print(f"fitted for {model}")


if __name__ == "__main__":
    main()
