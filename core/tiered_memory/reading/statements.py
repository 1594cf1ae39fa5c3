"""From the scores of a message's tokens to its statements."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final, TypeAlias, cast

import numpy as np
import regex
from numpy.typing import NDArray

from tiered_memory.entry import Kind, Span, Statement, Vectors
from tiered_memory.reading import network as net
from tiered_memory.reading.subjects import SUBJECTS
from tiered_memory.text.passages import sentences
from tiered_memory.text.terms import QUESTION_MARKS, UNSPACED

Runs: TypeAlias = list[tuple[int, slice]]

# Kinds that the network may waver between within one statement, and how sure of them it must be on average.
_FAMILIES: Final = {
    ("fact", "temporary"): 0.55,
    ("instruction", "withdrawal", "session_rule"): 0.78,
    ("forget", "forget_last", "forget_all"): 0.95,  # no mistake costs more
    ("secret",): 0.5,
}
_MEMBERS: Final = np.array([[kind in family for family in _FAMILIES] for kind in net.KINDS], np.float32)
_MARKED: Final = 0.3  # the chance from which a token is part of a statement
_FAINT: Final = 0.03
_SECRET: Final = len(_FAMILIES) - 1
_GAP: Final = 8  # tokens
_SURELY_OPENS: Final = 2.0  # log odds
_REACH: Final = 28  # characters by which a statement is widened to the edge of its clause
_FAR_REACH: Final = 80  # or to the end of one that is no question
_BRIEF: Final = 16  # characters, within which an answer always needs its question
_LONGEST_QUESTION: Final = 200
_CLAUSE_EDGE: Final = regex.compile(r"[.,;:!?…](?!\w)|[\n—()。，；！？、،؟।]| [-–] ")
_STOP: Final = regex.compile(r"[.!?\n。！？؟।]")
_LETTERS: Final = regex.compile(rf"[[\w'’-]--[{UNSPACED}]]*", regex.V1)
_LETTERS_BEFORE: Final = regex.compile(_LETTERS.pattern, regex.V1 | regex.REVERSE)
_LOOSE: Final = " \t\r\n,;:、，；—–-"


def statements(text: str, before: str, spans: Sequence[Span], scores: Vectors) -> Iterator[Statement]:
    kinds = net.softmax(scores[:, net.KIND])
    runs = _runs(text, spans, families := kinds @ _MEMBERS, scores[:, net.OPENS][:, 0])
    runs = _without_scraps(text, spans, runs, scores[:, net.PART].argmax(1) > 0)
    done = 0
    for number, (family, run) in enumerate(runs):
        (members, bar), chances = list(_FAMILIES.items())[family], kinds[run].mean(0)
        kind = max(members, key=lambda kind: chances[net.KINDS.index(kind)])
        # Its edges are always in doubt, so its surer half speaks for it. Each family's bar becomes one half.
        sureness = np.sort(families[run, family])[(run.stop - run.start) // 2 :].mean()
        confidence = round(float(np.interp(sureness, (0, bar, 1), (0, 0.5, 1))), 2)
        following = spans[runs[number + 1][1].start][0] if runs[number + 1 :] else len(text)
        wide = run if kind == "secret" else _fringed(text, spans, run, families[:, family], (done, following))
        start, end = _whole_words(text, spans[wide.start][0], spans[wide.stop - 1][1])
        start = max(start, done)
        if kind != "secret":
            start, end = _clause(text, start, end, done, following)
        if any(map(str.isalnum, text[start:end])):
            said, done = Statement(start, end, cast(Kind, kind.replace("temporary", "fact")), confidence), end
            said = said if kind == "secret" else _with_parts(said, text, spans[run], scores[run, net.PART])
            yield _detailed(said, text, before, kind, scores[run].mean(0))


def _runs(text: str, spans: Sequence[Span], families: Vectors, opens: Vectors) -> Runs:
    """The runs of tokens that are marked, each with its family. Within a clause, a short gap ends none."""
    runs: Runs = []
    for at in (families.sum(1) >= _MARKED).nonzero()[0].tolist():
        family, start = int(families[at].argmax()), at
        if runs and (gap := at - (last := runs[-1][1]).stop) <= _GAP:
            is_other = _SECRET in (family, runs[-1][0]) and (family != runs[-1][0] or gap)
            is_parted = _CLAUSE_EDGE.search(text, spans[last.stop - 1][0], spans[at][1])
            # Without punctuation it takes more to start another statement, and one word is none.
            is_new = opens[at] > (0 if is_parted else _SURELY_OPENS) and at - last.start > 1
            if not (is_other or is_new or (gap > _GAP // 2 and is_parted)):
                start = runs.pop()[1].start
        runs.append((int(families[start : at + 1].sum(0).argmax()), slice(start, at + 1)))
    return runs


def _without_scraps(text: str, spans: Sequence[Span], runs: Runs, is_key: NDArray[np.bool_]) -> Runs:
    """A run with no key word, such as "from now on", is part of its neighbour in the sentence."""
    joined = runs[:1]
    for family, run in runs[1:]:
        last_family, last = joined[-1]
        is_parted = _STOP.search(text, spans[last.stop - 1][0], spans[run.start][0])
        is_near = run.start - last.stop <= _GAP and not is_parted
        if family == last_family != _SECRET and is_near and not (is_key[last].any() and is_key[run].any()):
            run = slice(joined.pop()[1].start, run.stop)
        joined.append((family, run))
    return joined


def _fringed(text: str, spans: Sequence[Span], run: slice, chances: Vectors, free: Span) -> slice:
    """With the tokens around it in its sentence that are faintly marked. A request is not even that."""

    def belongs(at: int) -> bool:
        is_free = 0 <= at < len(spans) and free[0] <= spans[at][0] and spans[at][1] <= free[1]
        return is_free and chances[at] >= _FAINT and not _STOP.search(text, *spans[at])

    start, stop = run.start, run.stop
    while belongs(start - 1):
        start -= 1
    while belongs(stop) and not _STOP.search(text, *spans[stop - 1]):
        stop += 1
    return slice(start, stop)


def _whole_words(text: str, start: int, end: int) -> Span:
    start += len(text[start:end]) - len(text[start:end].lstrip())
    before, after = _LETTERS_BEFORE.match(text, 0, start), _LETTERS.match(text, end)
    assert before and after
    is_inside = text[start : start + 1].isalnum(), text[end - 1 : end].isalnum()
    return before.start() if is_inside[0] else start, after.end() if is_inside[1] else end


def _clause(text: str, start: int, end: int, least: int, most: int) -> Span:
    """Widened to the edges of its clause where they are near, so that no "not" or "if" is left behind."""
    edges = [edge.end() for edge in _CLAUSE_EDGE.finditer(text, max(start - _REACH, least), start + 1)]
    edges = [0] * (start <= _REACH and not least) + [edge for edge in edges if edge <= start]
    start = edges[-1] if edges else start
    edge = _CLAUSE_EDGE.search(text, max(end - 1, start), min(end + _FAR_REACH, most) + 1)
    if edge and edge.start() < most and (edge.start() <= end + _REACH or edge[0] not in QUESTION_MARKS):
        end = edge.end() if edge[0] in ".!。！।" else max(edge.start(), end)
    elif most == len(text) <= end + _REACH:
        end = most
    words = text[start:end]
    return start + len(words) - len(words.lstrip(_LOOSE + ".")), start + len(words.rstrip(_LOOSE))


def _with_parts(said: Statement, text: str, spans: Sequence[Span], scores: Vectors) -> Statement:
    if said.kind == "forget":  # the stretch that most surely names one thing
        sums = np.cumsum([0, *(0.5 - net.softmax(scores)[:, 0])])
        stop = int((sums - np.minimum.accumulate(sums)).argmax())
        named = [_whole_words(text, spans[int(sums[:stop].argmin())][0], spans[stop - 1][1])] if stop else []
        return said._replace(keys=tuple(text[start:end] for start, end in named))
    found: dict[str, list[str]] = {part: [] for part in net.PARTS}
    for part, run in groupby(zip(scores.argmax(1).tolist(), spans, strict=True), lambda pair: pair[0]):
        own = [span for _, span in run]
        found[net.PARTS[part]].append(text[slice(*_whole_words(text, own[0][0], own[-1][1]))])
    role, name = (next(iter(found[part]), "") for part in ("role", "name"))
    return said._replace(keys=tuple(dict.fromkeys(found["key"])), role=role, name=name)


def _detailed(said: Statement, text: str, before: str, kind: str, scores: Vectors) -> Statement:
    is_brief = len(text) <= _BRIEF and " " not in text.strip()
    if said.kind in ("fact", "instruction") and (is_brief or scores[net.NEEDS_QUESTION][0] > 0):
        said = said._replace(question=question_in(before))
    if said.kind != "fact":
        return said
    chances = dict(zip(SUBJECTS, net.softmax(scores[net.SUBJECT]).tolist(), strict=True))
    days = round(math.exp(scores[net.LOG_DAYS][0]), 1) if kind == "temporary" else None
    return said._replace(subjects=tuple(chances.items()), days=days)


def question_in(before: str) -> str:
    """The last that was asked, or else the last sentence of what may be a request."""
    before = before[-5 * _LONGEST_QUESTION :]
    parts = [before[start:end].strip() for start, end in sentences(before, (0, len(before)))]
    asked = [part for part in parts if part.rstrip("*_ ").endswith(QUESTION_MARKS)] or parts
    return asked[-1][-_LONGEST_QUESTION:]
