"""A private matter goes only to a request that needs it, or that asks for it."""

from typing import Final

import numpy as np

from tiered_memory.entry import Vectors
from tiered_memory.profile.known import tellings_in
from tiered_memory.reading.reader import SURE
from tiered_memory.reading.subjects import SUBJECTS, VITAL
from tiered_memory.recall.index import NONE, Mask, Numbers, ScopeIndex
from tiered_memory.recall.query import Question
from tiered_memory.text.terms import terms_of

# How likely a request must be to need the subject.
_BAR: Final = np.array([0.02 if subject in VITAL else 0.04 for subject in SUBJECTS], np.float32)
_BARS_FOR_OTHERS: Final = 0.5, 0.04  # any fact may hide a private matter, so the others must be needed too
_FOR_OTHERS: Final = 0.35
_PRIVATE, _PERHAPS_PRIVATE = 0.4, 0.1  # a child's illness is mostly read as being about the child
_CLOSE: Final = 3.0  # standard deviations above chance, at which a request is about the fact itself
_MUST: Final = np.array([0.25 if subject in VITAL else np.inf for subject in SUBJECTS], np.float32)


def need(index: ScopeIndex, rows: Numbers, question: Question) -> Vectors:
    """For each fact, the chance that the request needs its subject."""
    first, second = _needs(index, rows, question).T
    return first + second  # type: ignore[no-any-return]


def is_vital(index: ScopeIndex, rows: Numbers, question: Question) -> Mask:
    """Whether each is an allergy, a medicine or the like, which the request touches."""
    first, second = (_needs(index, rows, question) >= _MUST[index.columns.subjects.take(rows, 0)]).T
    found: Mask = (index.columns.confidence[rows] >= SURE) & (first | second)
    return found


def _needs(index: ScopeIndex, rows: Numbers, question: Question) -> Vectors:
    """For each fact's two subjects, the chance that it is the right one and that the request needs it."""
    return question.subjects[index.columns.subjects.take(rows, 0)] * index.columns.chances.take(rows, 0)


def without_private(index: ScopeIndex, allowed: Mask, question: Question, covered: Vectors) -> Mask:
    """Nor their passages, or the replies to those. `covered` is each row's share of the question's words."""
    columns, needs = index.columns, question.needs
    is_for_others = needs.for_others >= _FOR_OTHERS
    is_private = columns.private >= (0 if is_for_others else _PRIVATE)
    rows = (is_private & columns.fact & ~columns.pinned & columns.live).nonzero()[0]
    if not len(rows) or not needs.subjects or needs.about_user >= SURE:
        return allowed
    needed, shown = need(index, rows, question), allowed.copy()
    if is_for_others:
        bars = np.where(columns.private[rows] >= _PERHAPS_PRIVATE, *_BARS_FOR_OTHERS)
        rows = rows[(needed < bars) & (covered[rows] < 0.5)]
        rows = rows[[not (covered[row] and _is_named(index, row, question)) for row in rows.tolist()]]
        if needs.past_reply < SURE:  # any reply may repeat one
            shown &= ~columns.assistant
    else:
        rows = rows[(needed < _BAR[columns.subjects[rows, 0]]) & (covered[rows] == 0)]
        rows = rows[question.closeness(index.matrix.take(rows, 0)) < _CLOSE]
    holders = rows - columns.part[rows] + columns.holder[rows]
    replies = columns.next[holders]
    replies = replies[(replies != NONE) & columns.assistant[replies]]
    shown[np.concatenate([rows, holders, replies])] = False
    return shown


def _is_named(index: ScopeIndex, row: int, question: Question) -> bool:
    """Whether the question has a word that carries the fact's value."""
    entry = index.entry_at(row)
    span = entry.parts[index.columns.part[row]]
    keys = (key for telling in tellings_in(entry) if telling.span == span for key in telling.said.keys)
    return any(terms_of(key) & question.terms.keys() for key in keys)
