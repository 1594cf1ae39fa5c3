import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import bag_of_words
from tiered_memory.entry import FOREVER, Entry
from tiered_memory.filters import Filter
from tiered_memory.recall.index import NONE, ScopeIndex
from tiered_memory.recall.postings import term_keys
from tiered_memory.records import Tier

WORDS = ["tea", "milk", "jam"]

steps = st.lists(
    st.tuples(
        st.integers(0, 30),  # which earlier index to change, so that some are changed twice
        st.dictionaries(st.integers(0, 7), st.lists(st.sampled_from(WORDS), max_size=3), max_size=4),
    ),
    max_size=12,
)


def turn(number, passages):
    """Its passages are single words. Even and odd numbers are two conversations."""
    text = " ".join(word.ljust(4) for word in passages)
    times = dict.fromkeys(("at", "created_at", "valid_from"), 0)
    spans = tuple((5 * place, 5 * place + 4) for place in range(len(passages)))
    said = {"speaker": f"Person {number % 3}", "session": str(number % 2), "vectors": bag_of_words(passages)}
    return Entry(
        id=str(number),
        seq=number,
        text=text,
        tier=Tier.EPISODIC,
        importance=0.5,
        spans=spans,
        **times,
        **said,
    )


@settings(max_examples=60)
@given(steps)
def test_a_changed_index_holds_what_was_put_and_leaves_the_old_one_alone(steps):
    made = [(ScopeIndex(), {})]
    for back, changes in steps:
        index, held = made[-1 - back % min(len(made), 2)]
        puts = [(turn(number, words), FOREVER) for number, words in changes.items() if words]
        removes = [(str(number), number) for number, words in changes.items() if not words]
        made.append(
            (index.changed(puts, removes), {n: words for n, words in (held | changes).items() if words})
        )
    for index, held in made:
        passages = [word for words in held.values() for word in words]
        assert index.select(Filter(), None, ()).sum() == index.passages == len(passages)
        assert index.postings.frequencies(term_keys(WORDS)).tolist() == [
            passages.count(word) for word in WORDS
        ]
        assert np.allclose(index.vector_sum, bag_of_words(passages).sum(0), atol=1e-4)
        for number, words in held.items():
            key = str(number), number
            assert np.array_equal(index.vectors(key), bag_of_words(words))
            assert index.rows_of(key).start in index.postings.find(term_keys(words[:1]))[1]
            row = index.columns.previous[index.rows_of(key).start]
            earlier = max(
                (other for other in held if other < number and other % 2 == number % 2), default=None
            )
            assert (None if row == NONE else index.entry_at(row).seq) == earlier
            thread = sorted(other for other in held if other % 2 == number % 2)
            place, rows = thread.index(number), index.rows_of(key)
            later = [index.rows_of((str(other), other)).start for other in thread[place + 1 :]]
            assert set(index.columns.place[rows]) == {place}
            assert set(index.columns.next[rows]) == {[*later, NONE][0]}
