import math

from hypothesis import given
from hypothesis import strategies as st

from trtkit.debugging.search import needed, pruned


@given(st.sets(st.integers(0, 4095), max_size=6))
def test_the_questions_grow_with_the_logarithm(culprits):
    asked = []

    def enough(items):
        asked.append(items)
        return culprits <= set(items)

    assert needed(range(4096), enough) == sorted(culprits)
    assert len(asked) <= len(culprits) * (math.log2(4096) + 1) + 1


@given(st.sets(st.frozensets(st.integers(0, 4))))
def test_no_single_item_can_go_even_where_more_is_worse(passing):
    passing = passing | {frozenset(range(5))}
    kept = frozenset(pruned(range(5), lambda items: frozenset(items) in passing, run=2))
    assert kept in passing
    assert not any(kept - {item} in passing for item in kept)
