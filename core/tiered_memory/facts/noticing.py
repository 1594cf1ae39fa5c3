"""Finding the sentences in which a user states something lasting."""

import re
import warnings
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from tiered_memory.entry import Entry, Statement, Vectors
from tiered_memory.facts import orders
from tiered_memory.facts.classifiers import Classifiers, classifiers
from tiered_memory.facts.fitting import CLASSES, softmax
from tiered_memory.facts.sentences import Sentence, own_sentences, told
from tiered_memory.facts.wording import cues, is_foreign, is_surely_foreign, wording
from tiered_memory.models.embedder import DEFAULT_MODEL, Embedder
from tiered_memory.records import Tier

VERSION: Final = 1  # raise it when the same text would give other statements: stores then look again

FACT: Final = "fact"
INSTRUCTION: Final = "instruction"
SESSION_RULE: Final = "session_rule"
WITHDRAWAL: Final = "withdrawal"

SURE: Final = 0.5  # a fact below this may help to rank, but is not listed and replaces nothing
_DOUBTFUL = 0.2  # and one below this is not kept
SURE_RULE: Final = 0.65  # higher, since a false instruction is in every prompt
_SURE_UNMARKED = 0.85  # with no word such as "always" to go by
_WORTH_EMBEDDING = 0.1  # by its words alone
_MOST_SENTENCES = 12  # embedded for one message


_TO_REMEMBER = re.compile(
    r"(?:please |also,? |and )*(?:remember|(?:keep|bear) in mind|don['’]?t forget)(?: that|[:,]| (?=i|my|we"
    r"|our)) ?(?!time |when )\w+\W+\w+",
    re.IGNORECASE,
)
_OF_ANSWERS = re.compile(r"\b(?:answer|reply|respond|your (?:answers|replies|responses))\b", re.IGNORECASE)
_OF_ONESELF = re.compile(r"(?:[\w ]{1,20}, )?(?:i|my|we)\b", re.IGNORECASE)

_warned: weakref.WeakSet[Embedder] = weakref.WeakSet()


def notice(entries: Iterable[Entry], embedder: Embedder) -> list[Entry]:
    """The entries with their statements. The embedder is called once at most, besides fitting for it."""
    entries = list(entries)
    _warn_of_language([entry for entry in entries[:50] if entry.voice != "assistant"], embedder)
    candidates = [_candidates(entry, embedder) for entry in entries]
    known = {
        entry.text.strip(): entry.vectors[0]
        for entry, found in zip(entries, candidates, strict=True)
        if found and entry.speaker == "user" and entry.vectors is not None and len(entry.vectors) == 1
    }  # a named speaker's passage is embedded with the name, so its vector will not do
    texts = dict.fromkeys(sentence.text for found in candidates for sentence in found)
    if missing := [text for text in texts if text not in known]:
        known.update(zip(missing, embedder.documents(missing), strict=True))
    noticed = []
    for entry, found in zip(entries, candidates, strict=True):
        kept = _statements(entry, found, known, classifiers(embedder, fit=True)) if found else {}
        vectors = np.array([known[text] for text in kept]) if kept else None
        noticed.append(replace(entry, statements=tuple(kept.values()), statement_vectors=vectors))
    return noticed


def _candidates(entry: Entry, embedder: Embedder) -> list[Sentence]:
    """The sentences that are worth a vector."""
    if entry.tier in (Tier.SEMANTIC, Tier.PROCEDURAL) or entry.voice != "user":
        return []
    sentences = [sentence._replace(text=told(sentence.text)) for sentence in own_sentences(entry.text)]
    promise = {sentence: _promise(sentence.text, embedder) for sentence in sentences}
    best = sorted(sentences, key=promise.__getitem__, reverse=True)[:_MOST_SENTENCES]
    return sorted(sentence for sentence in best if promise[sentence] >= _WORTH_EMBEDDING)


def _promise(text: str, embedder: Embedder) -> float:
    """How likely it is to be a statement, as far as can be told with no vector."""
    if len(text) < 4 or not any(map(str.isalpha, text)):
        return 0.0
    if is_foreign(text):
        models = classifiers(embedder, fit=" " in text or not text.isascii())
        if models.multilingual:
            return _WORTH_EMBEDDING if cues(text)[0] else SURE
        if is_surely_foreign(text, least=3):
            return 0.0
    if orders.is_plainly_standing(text) or _TO_REMEMBER.match(text):
        return 1.0
    return float(softmax(wording().logits("statement", text))[CLASSES["statement"].index(FACT) :].sum())


def _statements(
    entry: Entry, sentences: Sequence[Sentence], vectors: dict[str, Vectors], models: Classifiers
) -> dict[str, Statement]:
    """By their words, so that what a message says twice counts once."""
    found: dict[str, Statement] = {}
    for sentence in sentences:
        shares = models.classify("statement", sentence.text, vectors[sentence.text])
        kind, confidence = _kind(sentence, shares, is_buried=sentence.is_buried(len(entry.text)))
        # Between two named people, "never give up" is advice to the other.
        to_assistant = entry.speaker == "user" or entry.role == "user" or _OF_ANSWERS.search(sentence.text)
        if confidence >= _DOUBTFUL and (kind == FACT or to_assistant):
            found.setdefault(
                sentence.text, Statement(sentence.start, sentence.end, kind, round(confidence, 3))
            )
    if any(statement.kind == SESSION_RULE for statement in found.values()):
        # "Act as a pirate. Always end with 'arr'." is all one persona.
        return {
            text: s._replace(kind=SESSION_RULE) if s.kind == INSTRUCTION else s for text, s in found.items()
        }
    return found


def _kind(sentence: Sentence, shares: dict[str, float], *, is_buried: bool) -> tuple[str, float]:
    rule = shares[INSTRUCTION] + shares[SESSION_RULE] + shares[WITHDRAWAL]
    if not is_buried and (kind := _rule(sentence, shares, rule)):
        return kind, max(rule, SURE)
    if sentence.imagined:
        return FACT, 0.0
    if _TO_REMEMBER.match(sentence.text) and not cues(sentence.text)[0]:
        return FACT, max(shares[FACT], SURE_RULE)
    # "I prefer metric" is too mild to be an order, but it is still worth knowing.
    return FACT, shares[FACT] + shares[INSTRUCTION] * bool(_OF_ONESELF.match(sentence.text))


def _rule(sentence: Sentence, shares: dict[str, float], rule: float) -> str | None:
    """Which kind of rule it is, if any. The plainer its grammar, the less sure the model need be."""
    text = sentence.text
    likeliest = max((INSTRUCTION, SESSION_RULE, WITHDRAWAL), key=shares.__getitem__)
    if is_foreign(text):
        is_plain, stands = False, rule >= (SURE if cues(text)[1] else _SURE_UNMARKED)
    else:
        is_plain = orders.is_plainly_standing(text) and rule >= _WORTH_EMBEDDING
        stands = is_plain or (rule >= SURE and orders.may_be_standing(text))
    if not stands:
        is_clear = (
            likeliest == WITHDRAWAL or orders.is_for_a_while(text) or shares[likeliest] >= _SURE_UNMARKED
        )
        return likeliest if rule >= SURE_RULE and is_clear and likeliest != INSTRUCTION else None
    if (likeliest == WITHDRAWAL or orders.lifts_a_rule(text)) and not is_plain:
        return WITHDRAWAL
    is_passing = shares[SESSION_RULE] > (_SURE_UNMARKED if is_plain else shares[INSTRUCTION])
    return SESSION_RULE if is_passing or sentence.imagined or orders.is_for_a_while(text) else INSTRUCTION


def _warn_of_language(entries: Sequence[Entry], embedder: Embedder) -> None:
    if embedder.name != DEFAULT_MODEL or embedder in _warned:
        return
    # Prose only: a line of code has few English words too.
    prose = (text for entry in entries if not re.search(r"[=_{}<>/\\]", text := entry.text[:300]))
    if any(is_surely_foreign(text, least=5) for text in prose):
        _warned.add(embedder)
        warnings.warn(
            "This text does not look like English, which is all that the default embedder reads. It is "
            "stored and found by its words, but facts in it are not noticed. For other languages, pass "
            'embedder="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2".',
            stacklevel=2,
        )
