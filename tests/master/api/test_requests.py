"""Submissions, controls, listings and events, with bad input and other users."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nostray.common.protocol.master_execd import (
    Answer,
    CancelRequest,
    Dispatch,
    Kill,
    Phase,
    Question,
    Reply,
    Request,
)
from nostray.common.protocol.qrsh import Enter, Visitor
from nostray.common.protocol.tasks import ProcessNote
from nostray.common.protocol.user_master import (
    AskHost,
    Control,
    DescribeMaster,
    Done,
    Failure,
    ListJobs,
    Locate,
    ReadAccounting,
    ReadEvents,
    Selector,
    Submit,
    Submitted,
)
from nostray.common.records import decode, encode
from nostray.master.model.resources import BUILT_IN
from tests.master.harness import BOB, BOSS, ROOT, Site, parallel, spec_with, tasks


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ({"resources": {"h_rt": "30m"}}, "write 00:30:00"),
        ({"resources": {"h_rt": "1:30"}}, "hours:minutes:seconds"),
        ({"resources": {"h_rt": ""}}, "hours:minutes:seconds"),
        ({"resources": {"h_vmem": "1GB"}}, "as in 1.5G"),
        ({"resources": {"h_vmem": "-1"}}, "as in 1.5G"),
        ({"resources": {"hvmem": "1G"}}, 'unknown resource "hvmem"; did you mean h_vmem'),
        ({"resources": {"done_when": "("}}, "regular expression"),
        ({"resources": {"h": "nowhere"}}, 'unknown host "nowhere"'),
        ({"queues": ["no.q"]}, 'unknown queue "no.q"'),
        ({"parallel": parallel("none", 1)}, 'environment "none" does not exist'),
        ({"parallel": parallel("mpi", 3, 2)}, "at least one slot"),
        ({"project": "x"}, 'project "x" does not exist'),
        ({"name": "1st"}, "digit"),
        ({"name": "a\x1b[2J"}, "control characters"),
        ({"name": "NONE"}, "keyword"),
        ({"priority": 1}, "must be a manager"),
        ({"max_running": 2}, "add -t"),
        ({"array": tasks(0, 3)}, "task ids run from 1"),
        ({"array": tasks(1, 1_000_001)}, "max_array_tasks"),
        ({"words": [b"a\0"]}, "NUL"),
        ({"environment": {b"A": b"\0"}}, "NUL"),
        ({"environment": {b"A=": b""}}, "environment variable"),
        ({"stdout": {"": b"\0"}}, "NUL"),
        ({"directory": b"here"}, "absolute"),
        ({"words": []}, "nothing to run"),
        ({"script": bytes(8 << 20) + b"x"}, "keep data in files"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(spec, text):
    site = Site()
    assert text in site.try_submit(**spec).text
    assert site.submit() == 1


def test_what_real_clients_ask_for_is_accepted():
    site = Site(facts={"memory": 8 << 30, "enforces": ["memory"]})
    resources = {"vf": "1024K", "h_vmem": ".5G", "mem_free": "1.0g", "arch": "*64*", "slots": "2"}
    resources |= {"ram_free": "1G", "tmem": "1G", "tscratch": "9T", "h_rt": "0:90:90"}
    big = {b"V%d" % n: b"x" * 130_000 for n in range(48)}
    assert site.try_submit(name="nf-a_(1),b.c", resources=resources, environment=big).warnings == []
    assert [(row.state, row.slots) for row in site.rows()] == [("r", 2)]


def test_root_runs_jobs_only_if_allowed():
    assert Site().try_submit(ROOT).problem == "denied"
    assert Site(allow_root=True).submit(ROOT) == 1


_values = st.one_of(st.text(max_size=8), st.text("0123456789.:eE-GKms", max_size=24))


@settings(max_examples=300, deadline=None)
@given(st.dictionaries(st.sampled_from(sorted(BUILT_IN)), _values, max_size=2), st.binary())
def test_no_value_or_body_upsets_the_master(resources, junk):
    site = Site()
    assert isinstance(site.try_submit(resources=resources), Submitted | Failure)
    site.handlers.send(Request(id=0, user=BOB, body=junk))
    assert isinstance(site.answer(0), Failure)
    assert not [line for line in site.log if line.warning]


@pytest.mark.parametrize(
    "request_",
    [
        Done(),
        Control(action="delete"),
        Control(action="explode", users=["*"]),
        Control(action="delete", users=["*"], signal=99),
        Control(action="delete", selectors=[Selector(job="1", tasks=tasks(1, 2, 0))]),
        ListJobs(cursor="x"),
        ReadAccounting(cursor="-1"),
        ReadEvents(cursor=0),
    ],
)
def test_a_senseless_request_is_invalid(request_):
    site = Site()
    site.submit()
    assert site.ask(request_).problem == "invalid"
    assert not [line for line in site.log if line.warning]


def test_a_fault_while_serving_undoes_the_request_and_spares_the_master(monkeypatch):
    site = Site()
    site.submit(hold=True)
    with monkeypatch.context() as patch:
        patch.setattr("nostray.master.model.state.State.enqueue", lambda _, job: 1 / (job.id - 2))
        assert "ZeroDivisionError" in site.try_submit().text
    site.handlers.report()
    assert site.states() == [(1, "hqw")]


def test_a_repeated_submission_gets_the_same_job_even_after_it_has_ended():
    site = Site()
    request = Submit(token="once", spec=spec_with())
    first = site.ask(request)
    site.hosts[0].finish(*site.hosts[0].admit())
    site.restart()
    assert (site.ask(request), site.states()) == (first, [])
    assert site.ask(request, BOB).job == 2


def test_a_dead_clients_job_is_deleted_by_its_token_even_if_the_submission_comes_later():
    site = Site(hosts=0)
    site.ask(Submit(token="early", spec=spec_with()))
    assert site.effects("delete", token="early", user=BOB) == []
    assert site.effects("delete", token="early") == ["done"]
    site.control("delete", token="late")
    assert isinstance(site.ask(Submit(token="late", spec=spec_with())), Failure)
    assert site.states() == []


def test_a_repeated_control_gets_its_first_outcome():
    site = Site(hosts=0)
    request = Control(action="delete", selectors=[Selector(job=str(site.submit()))], id="once")
    first = site.ask(request)
    site.restart()
    assert (site.ask(request), first.outcomes[0].effect) == (first, "done")


def test_deleting_tasks_of_an_array():
    site = Site()
    job = str(site.submit(array=tasks(1, 9)))
    some = [Selector(job=job, tasks=tasks(2, 8, 3)), Selector(job=job, tasks=tasks(50))]
    outcomes = site.control("delete", *some, 999).outcomes
    assert [(it.effect, it.job, it.tasks) for it in outcomes] == [
        ("done", job, [tasks(5), tasks(8)]),
        ("registered", job, [tasks(2)]),
        ("not-found", job, [tasks(50)]),
        ("not-found", "999", []),
    ]
    assert site.rows()[-1].tasks == [tasks(3, 4), tasks(6, 7), tasks(9)]


def test_deleting_by_host_with_a_signal_a_dry_run_and_an_escalation():
    site = Site(hosts=2, facts={"slots": 1})
    site.submit_many(3)
    second = site.hosts[1]
    assert site.effects("delete", hosts=["node2"], dry_run=True) == ["registered"]
    assert second.take(Kill) == []
    site.control("delete", hosts=["node2"], signal=15, grace=30.0)
    site.control("delete", 2)
    assert [(kill.signal, kill.grace) for kill in second.take(Kill)] == [(15, 30), (9, 0)]
    assert site.states() == [(1, "r"), (2, "dr"), (3, "qw")]


@pytest.mark.parametrize(
    ("notify", "orders", "standing"),
    [
        (False, [{}, {"grace": 5.0}], (9, 0)),
        (True, [{}, {"grace": 5.0}, {}], (15, 5)),
        (True, [{}, {"grace": 600.0}], (9, 0)),
        (True, [{}, {"grace": 0.0}, {}], (0, 0)),
        (True, [{"signal": 9}], (0, 0)),
    ],
)
def test_of_several_deletions_the_one_that_kills_soonest_stands(notify, orders, standing):
    site = Site()
    site.submit(notify=notify)
    for order in orders:
        site.control("delete", 1, **order)
    kill = site.hosts[0].take(Kill)[-1]
    assert (kill.signal, kill.grace) == standing


@pytest.mark.parametrize("action", ["delete", "hold", "release", "suspend", "resume"])
def test_only_the_owner_or_a_manager_controls_a_job(action):
    site = Site()
    job = site.submit(name="mine", session="s")
    assert site.effects(action, job, user=BOB) == ["denied"]
    assert site.effects(action, users=["*"], user=BOB) == ["denied"]
    assert site.effects(action, "mine", user=BOSS) == ["not-found"]
    assert site.effects(action, session="s", user=BOB) == []
    assert site.states() == [(job, "r")]
    assert site.effects(action, job, user=BOSS) != ["denied"]


def test_others_see_neither_environment_nor_autopsy():
    site = Site()
    job = site.submit(environment={b"SECRET": b"1"}, script=b"secret", interactive=True)
    (run,) = site.hosts[0].admit()
    site.hosts[0].say(run, Phase.RUNNING, autopsy="secret")
    assert b"secret" not in encode(site.detail(job, BOB)).lower()
    assert site.detail(job, BOSS).spec.environment == {b"SECRET": b"1"}
    assert site.detail(job).autopsies
    assert site.ask(Locate(job=job), BOB).problem == "denied"
    leftovers = [ProcessNote(pid=1, command="secret")]
    site.hosts[0].finish(run, "hung", autopsy="secret", leftovers=leftovers)
    for request in (ReadAccounting(), ReadEvents(cursor=0, jobs=[job])):
        assert b"secret" not in encode(site.ask(request, BOB))
    assert site.results()[0].autopsy == "secret"


def test_events_wake_a_waiter_and_survive_a_restart():
    site = Site()
    (host,) = site.hosts
    job = site.submit(array=tasks(1, 5), session="s")
    poll = site.post(ReadEvents(cursor=0, jobs=[job]))
    first, second = host.admit()
    assert site.answer(poll) is None
    host.finish(first, exit_code=4)
    events = site.answer(poll)
    assert ([it.result.exit_code for it in events.events], events.finished) == ([4], False)
    site.control("delete", job, force=True)
    site.restart()
    rest = site.ask(ReadEvents(cursor=events.cursor, session="s"))
    assert [(it.tasks, it.result and it.result.reason) for it in rest.events] == [
        ([tasks(4, 5)], None),
        ([tasks(second.array_index)], "deleted"),
        ([tasks(3)], "deleted"),
    ]
    assert (rest.finished, rest.trimmed) == (True, False)


def test_a_poll_leaves_memory_with_its_caller_or_its_connection():
    site = Site(hosts=0)
    request = ReadEvents(cursor=0, jobs=[site.submit()])
    first, _ = site.post(request), site.post(request)
    site.handlers.send(CancelRequest(id=first))
    assert site.ask(DescribeMaster()).sizes["waiting_requests"] == 1
    site.handlers.reconnect()
    site.handlers.report()
    assert site.ask(DescribeMaster()).sizes["waiting_requests"] == 0


def test_an_interactive_job_is_located_once_it_runs():
    site = Site()
    (host,) = site.hosts
    job = site.submit(interactive=True)
    poll = site.post(Locate(job=job))
    (dispatch,) = host.take(Dispatch)
    host.say(dispatch.run, Phase.READY)
    assert site.answer(poll) is None
    host.say(dispatch.run, Phase.RUNNING)
    assert site.answer(poll).head.address == "tcp://node1:1"
    host.finish(dispatch.run)
    assert site.ask(Locate(job=job)).problem == "not-found"


def test_a_question_reaches_its_host_and_only_that_host_can_answer_it():
    site = Site(hosts=2)
    first, second = site.hosts
    id = site.post(AskHost(host="node1", body=b"?"), BOSS)
    site.settle()
    (question,) = first.take(Question)
    assert (question.user, question.is_manager, question.body) == (BOSS, True, b"?")
    second.send(Answer(id=question.id, body=encode(Done(text="wrong"))))
    first.send(Answer(id=question.id, body=encode(Done(text="right"))))
    assert site.answer(id).text == "right"


def test_a_question_fails_in_bounded_time():
    site = Site()
    site.post(AskHost(host="node1", body=b"?"))
    site.wait(21)
    assert [decode(reply.body).problem for reply in site.handlers.take(Reply)] == ["unreachable"]
    site.restart(reconnect=False)
    assert site.ask(AskHost(host="node1", body=b"?")).problem == "unreachable"


def test_accounting_is_filtered_and_paged():
    site = Site(facts={"slots": 400})
    site.checking = False
    site.submit(name="big", array=tasks(1, 300))
    site.submit(BOB, name="small")
    site.control("delete", users=["*"], user=BOSS, force=True)

    def count(**filters):
        return len(site.pages(ReadAccounting(**filters), "records"))

    assert (count(), count(job="1"), count(job="b*"), count(job="small")) == (301, 300, 300, 1)
    assert (count(owner="bob"), count(job="1", tasks=tasks(2, 9, 2)), count(job="7")) == (1, 4, 0)


def test_a_session_can_be_listed_and_read_without_waiting():
    site = Site(hosts=0)
    mine = site.submit(session="s")
    site.submit(session="other")
    site.submit(BOB, session="s")
    assert [row.job for row in site.ask(ListJobs(session="s", users=["*"])).rows] == [mine]
    events = site.ask(ReadEvents(cursor=0, session="s", wait=False))
    assert (events.events, events.finished) == ([], False)


def test_a_job_cannot_be_entered_while_it_may_still_go_back_to_the_queue():
    site = Site(hosts=2)
    job = site.submit(parallel=parallel("mpi", 2))
    early, late = site.hosts
    (run,) = early.admit()
    enter = Enter(job=job, array_index=0, host=early.name, task="slave-exec-1")
    assert "has not started yet" in site.ask(enter).text
    assert not early.take(Visitor)
    late.admit()
    assert site.ask(enter).run == run
    assert [visitor.run for visitor in early.take(Visitor)] == [run]
