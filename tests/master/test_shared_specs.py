"""A large spec goes to a host once, and again whenever the host may lack it."""

from nostray.common.protocol.master_execd import Dispatch, SharedSpec
from nostray.execd.core.master_session import MasterSession
from tests.master.harness import Site, tasks

SCRIPT = bytes(100_000)


def sent(host):
    records = host.take(Dispatch | SharedSpec)
    return records, "".join("S" if isinstance(it, SharedSpec) else "d" for it in records)


def test_a_spec_is_sent_once_while_the_run_that_it_came_with_lasts():
    site = Site(facts={"slots": 3, "takes_shared_specs": True})
    (host,) = site.hosts
    site.submit(script=SCRIPT, array=tasks(1, 9))
    records, kinds = sent(host)
    assert (kinds, records[0].spec.script, records[1].spec.script) == ("Sddd", SCRIPT, None)
    host.report()  # they were all lost
    assert sent(host)[1] == "SdSdSd"
    host.finish(records[1].run)
    assert sent(host)[1] == "d"
    host.finish(records[3].run)
    assert sent(host)[1] == "Sd"


def test_an_earlier_execd_gets_whole_dispatches():
    site = Site()
    site.submit(script=SCRIPT, array=tasks(1, 9))
    assert [it.spec.script for it in sent(site.hosts[0])[0]] == [SCRIPT, SCRIPT]


def test_execd_never_takes_the_stand_in_for_the_spec():
    site = Site(facts={"takes_shared_specs": True})
    site.submit(script=SCRIPT, array=tasks(1, 2))
    roster, (shared, first, second) = site.hosts[0].inbox[0], sent(site.hosts[0])[0]
    obeyed = []
    session = MasterSession(site.cluster, "", lambda: 0.0, lambda *_: None, None, obeyed.append)
    session.receive([roster, first, shared, first, second])
    session.read_some()
    assert [it.run for it in obeyed[1:]] == [first.run, second.run]
    assert obeyed[1].spec is obeyed[2].spec is shared.spec
