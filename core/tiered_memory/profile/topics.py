"""Which memories and facts are about a topic, such as "my medication"."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

from tiered_memory.entry import Entry, Vectors
from tiered_memory.profile.known import Telling, tellings_in
from tiered_memory.reading.reader import Reader
from tiered_memory.reading.subjects import TOPICS
from tiered_memory.text.terms import terms_of

_PATIENCE: Final = 40  # texts in a row that are on something else, after which the further ones are too
_MEANT: Final = 0.4  # less than even: what is taken wrongly can be restored, but what is left is not seen
_SPELT_OUT: Final = 0.05  # the chance that will do for a text which has all of the topic's words
_SUBJECT: Final = 0.1  # as much cosine as a shared subject is worth, in choosing what to read first


class Found(NamedTuple):
    entries: list[Entry]
    facts: set[str]


class _Text(NamedTuple):
    words: str
    nearness: float
    entry: Entry
    telling: Telling | None


def about(
    topic: str,
    vector: Vectors,
    entries: Sequence[Entry],
    vectors_of: Callable[[Entry], Vectors],
    reader: Reader,
) -> Found:
    """The reader judges the nearest texts for as long as it finds any. Replies are many, so they go last."""
    wanted, texts = terms_of(topic), []
    subjects = reader.subjects(topic)
    for entry in entries:
        cosines = (vectors_of(entry) @ vector).tolist()
        passages = zip(entry.spans, cosines, strict=False)
        texts += [_Text(entry.text[start:end], near, entry, None) for (start, end), near in passages]
        for telling in tellings_in(entry):
            shared = sum(subjects.get(subject, 0) * chance for subject, chance in telling.said.subjects)
            texts.append(_Text(telling.text, max(cosines) + _SUBJECT * shared, entry, telling))
    found, verdicts = Found([], set()), dict[str, float]()
    headings = {name for name in TOPICS if terms_of(name) == wanted}  # "my health" takes all under it
    texts.sort(key=lambda text: -text.nearness)
    for of_replies in False, True:
        misses = 0
        for text in (text for text in texts if (text.entry.voice == "assistant") == of_replies):
            is_filed = text.telling is not None and text.telling.topic in headings
            is_spelt_out = bool(wanted) and (is_filed or wanted <= terms_of(text.words))
            if not is_spelt_out and misses >= _PATIENCE:
                continue
            if text.words not in verdicts:
                verdicts[text.words] = reader.concerns(topic, text.words)
                misses = 0 if verdicts[text.words] >= _MEANT else misses + 1
            if verdicts[text.words] >= (_SPELT_OUT if is_spelt_out else _MEANT):
                found.entries.append(text.entry)
                found.facts.update([text.telling.fact] if text.telling else ())
    return found
