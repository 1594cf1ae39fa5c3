import json

import pytest

from tests.compatibility.surface import SNAPSHOT, arguments, breaks, surface


def test_programs_written_for_earlier_releases_keep_working():
    assert breaks(json.loads(SNAPSHOT.read_text()), surface()) == []


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda query, *, k=5, more=None: 0, False),
        (lambda query, *, k=6: 0, True),
        (lambda text, *, k=5: 0, True),
        (lambda query: 0, True),
        (lambda scope, query, *, k=5: 0, True),
        (lambda query, *, more, k=5: 0, True),
    ],
)
def test_a_break_is_told_from_an_addition(changed, is_break):
    assert bool(breaks({"f": arguments(lambda query, *, k=5: 0)}, {"f": arguments(changed)})) == is_break
