"""Users' requests on their way to the master."""

from nostray.common.protocol.master_execd import Reply, Request, Roster
from nostray.execd.core.master_session import MasterSession
from tests.master.harness import ALICE


def test_large_requests_go_one_at_a_time_and_small_ones_pass_them():
    session = MasterSession("ours", "", lambda: 0.0, lambda *_: None, None, lambda _: None)

    def sent_after(*records):
        session.receive(list(records))
        session.read_some()
        return [it.id for it in session.take_outbox(False) if isinstance(it, Request)]

    roster = Roster(cluster="ours", as_of=0, new_session=True)
    sent_after(roster)
    *large, small = (session.ask(ALICE, bytes(size), print) for size in [2 << 20] * 3 + [9])
    assert sent_after() == sent_after(roster) == [large[0], small]
    assert sent_after(Reply(id=small, body=b"")) == []
    assert sent_after(Reply(id=large[0], body=b"")) == [large[1]]
    session.cancel(large[1])
    assert sent_after() == [large[2]]
