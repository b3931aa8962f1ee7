from hypothesis import given
from hypothesis import strategies as st

from nostray.common.jobs.memory_shares import FIRST_VICTIM, fence, furthest_beyond, oom_score_adj
from nostray.common.protocol.tasks import Limits, MemoryShare
from nostray.execd.core.memory_shares import share_of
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
    within = {"within": (400, 400)}
    assert furthest_beyond(within | {"large": (250, 200), "small": (150, 50)}) == "small"
    assert furthest_beyond(within) is None


@given(st.integers(1, TOTAL // 2), st.integers(0, TOTAL // 2))
def test_the_kernel_prefers_any_exposed_process_to_one_within_its_request(request, mapped):
    asked = MemoryShare(size=request, total=TOTAL, requested=True)
    assert request + mapped + oom_score_adj(asked, mapped) * TOTAL / 1000 <= TOTAL
    assert oom_score_adj(MemoryShare(size=TOTAL, total=TOTAL)) == FIRST_VICTIM


def test_a_share_tells_of_the_runs_limit_for_hooks_that_are_launched_with_none():
    order = dispatch(1).replace(reserved_memory=9, limits=Limits(memory=9))
    assert share_of(order, order.grants[0].peer.host, 6, TOTAL).limited


@given(st.integers(1, TOTAL), st.integers(0, TOTAL))
def test_a_fence_lies_beyond_the_request_and_if_that_leaves_room_within_the_host(request, others):
    limit = fence(MemoryShare(size=request, total=TOTAL, requested=True), others)
    assert limit > request
    assert limit + others < TOTAL or request + others > TOTAL * 0.98
