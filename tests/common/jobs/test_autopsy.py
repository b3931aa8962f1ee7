from nostray.common.jobs.autopsy import abridged, combine, likely_cause, ranges
from nostray.common.protocol.autopsy import AutopsyResult, Standstill


def task(what, *ranks, **more):
    text = f"Autopsy: idle.\nLikely cause: it is {what}.\nStacks:\n  {what}"
    standstills = [Standstill(what=what, count=len(ranks) or 1, ranks=list(ranks))]
    return AutopsyResult(text=text, cause=f"it is {what}", standstills=standstills, **more)


def test_the_odd_host_comes_first_and_a_thousand_others_take_one_section():
    parts = [(f"n{rank}", task("in a" if rank == 700 else "in b", rank)) for rank in range(1000)]
    text = combine(parts).text
    others = "n0, n1, n2, n3, n4, n5 and 993 more"
    cause = f"rank 700 on n700 is in a, while ranks 0-699,701-999 on {others} are in b."
    assert likely_cause(text) == cause
    assert [line[:20] for line in text.split("\n") if line.startswith("On ")] == [
        "On n700:",
        "On n0, and likewise ",
    ]


def test_a_deadlock_on_one_host_is_the_cause_of_all():
    parts = [("n1", task("in a", 0)), ("n2", task("in a cycle", 1, 2, is_deadlock=True))]
    assert combine(parts).cause == "on n2, it is in a cycle"


def test_launchers_do_not_count_beside_ranks():
    assert combine([("n1", task("polling")), ("n2", task("in a", 0, 1))]).cause.startswith("ranks")


def test_ranks_that_are_all_in_different_places_give_no_cause():
    whole = combine([(f"n{rank}", task(f"in f{rank}", rank)) for rank in range(5)])
    assert (whole.cause, likely_cause(whole.text)) == ("", "")


def test_only_the_first_of_like_tasks_keeps_its_text():
    kept = abridged([task("in a", 0), task("in a", 1), task("in b", 2)])
    assert [bool(each.text) for each in kept] == [True, False, True]
    assert abridged(kept) == kept


def test_a_jobs_output_is_not_taken_for_the_cause():
    assert likely_cause("Autopsy: x.\nNo likely cause: y.\n  | Likely cause: z.") == ""


def test_ranges():
    assert ranges([8, 0, 1, 2, 2]) == "0-2,8"
