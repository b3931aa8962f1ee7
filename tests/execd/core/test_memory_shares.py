from hypothesis import given
from hypothesis import strategies as st

from nostray.common.protocol.tasks import MemoryShare
from nostray.execd.core.memory_shares import Holding, furthest_beyond, oom_score_adj, share_of
from tests.execd.harness import dispatch

TOTAL = 600 << 20


def test_a_share_is_the_request_or_else_the_slots_part():
    order = dispatch(1)
    grant = order.grants[0]
    order = order.replace(grants=[grant.replace(slots=2)])
    assert share_of(order, grant.peer.host, 6, TOTAL).size == TOTAL // 3
    asked = share_of(order.replace(reserved_memory=5), grant.peer.host, 6, TOTAL)
    assert (asked.size, asked.requested) == (5, True)


def test_the_victim_is_not_the_largest_but_the_furthest_beyond_its_share():
    def holding(run, size, used):
        return Holding(run, MemoryShare(size=size, total=TOTAL), used)

    within, large, small = holding("a", 400, 400), holding("b", 200, 250), holding("c", 50, 150)
    assert furthest_beyond([within, large, small]) is small
    assert furthest_beyond([within]) is None


@given(st.integers(1, TOTAL))
def test_the_kernel_prefers_any_job_that_asked_for_nothing_to_one_within_its_request(request):
    def points(share, size):
        return size + oom_score_adj(share) * TOTAL / 1000

    asked = MemoryShare(size=request, total=TOTAL, requested=True)
    assert points(asked, request) < points(MemoryShare(size=TOTAL, total=TOTAL), 4096)
