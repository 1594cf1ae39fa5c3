"""Cutting a long memory into passages, each with its own vector. This is part of the stored format."""

from collections.abc import Sequence, Set

import regex

from tiered_memory.entry import Span
from tiered_memory.text.terms import terms_of

# In UTF-8 bytes, which track a model's tokens across scripts far better than characters do.
PASSAGE_BYTES = 500

# A full stop may number a list, and one with no space after it is inside a name or a number.
_NOT_NUMBERING = r"(?<!(?:^|[\n:.])[ \t*#]{0,8}\d{1,3})"
_SENTENCE_END = rf"\n|{_NOT_NUMBERING}\.[\"'”’)*]*\s|[!?…؟।][\"'”’)*]*\s|[。！？][」』”）]?"
_LAST_CUTS = [
    regex.compile(cut, regex.REVERSE) for cut in (_SENTENCE_END, r"[\s，、；]", r"(?=[^\p{M}\u200d])")
]
_SENTENCE_ENDS = regex.compile(_SENTENCE_END)
_VISIBLE = regex.compile(r"\S")


def split(text: str, start: int = 0) -> tuple[Span, ...]:
    """Runs of whole sentences, cut between words if one is too long. What precedes `start` is kept apart."""
    spans = list(split(text[:start])) if start else []
    while visible := _VISIBLE.search(text, start):
        start = visible.start()
        end = _passage_end(text, start)
        spans.append((start, start + len(text[start:end].rstrip())))
        start = end
    return tuple(spans) or ((0, min(len(text), PASSAGE_BYTES)),)


def _passage_end(text: str, start: int) -> int:
    window = text[start : start + PASSAGE_BYTES].encode(errors="replace")[:PASSAGE_BYTES]
    size = len(window.decode(errors="ignore"))
    if start + size < len(text):
        for last_cut in _LAST_CUTS:
            if cut := last_cut.search(text, start + size // 4, start + size):
                return cut.end()
    return start + size


def sentences(text: str, span: Span) -> list[Span]:
    """The sentences within `span`, which together cover it."""
    start, end = span
    cuts = [cut.end() for cut in _SENTENCE_ENDS.finditer(text, start, end) if cut.end() < end]
    return list(zip([start, *cuts], [*cuts, end], strict=True))


def around(text: str, wanted: Set[str]) -> str:
    """The sentence with the most of these terms."""
    parts = (text[start:end] for span in split(text) for start, end in sentences(text, span))
    return max(parts, key=lambda part: len(terms_of(part) & wanted)).strip()


def is_name(speaker: str | None) -> bool:
    """Whether the speaker is somebody whom a question could name, and not a role in a chat."""
    return bool(speaker) and speaker not in ("user", "assistant")


def passage_texts(text: str, speaker: str | None, spans: Sequence[Span]) -> list[str]:
    """What is embedded for each span."""
    prefix = f"{speaker}: " if is_name(speaker) else ""
    return [prefix + text[start:end] for start, end in spans]
