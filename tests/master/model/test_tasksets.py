from hypothesis import given
from hypothesis import strategies as st

from nostray.master.model.tasksets import TaskSet

sets = st.sets(st.integers(0, 20))


@given(sets, sets, sets)
def test_ranges_behave_as_sets_do(first, second, third):
    a, b, c = map(TaskSet.of, (first, second, third))
    assert a | b == TaskSet.of(first | second)
    assert a - b == TaskSet.of(first - second)
    assert a & b == TaskSet.of(first & second)
    assert (len(a), {n for n in range(22) if n in a}) == (len(first), first)
    assert a.first_outside([b, c]) == min(first - second - third, default=None)
