"""Where and when jobs run, and what bounds them there."""

import pytest

from nostray.common.protocol.master_execd import Dispatch
from nostray.common.protocol.user_master import Selector, Submit
from nostray.master.scheduling import scheduler
from tests.master.harness import BOSS, Site, parallel, settings_with, spec_with, tasks

GIB = 1 << 30


def started(site):
    return [row.job for row in site.rows() if row.run]


@pytest.mark.parametrize(
    ("request_", "slots"),
    [
        (parallel("mpi", 7), [3, 2, 2]),
        (parallel("mpi", 2), [1, 1]),
        (parallel("mpi", 2, 100), [4, 4, 4]),
        (parallel("fill", 7), [4, 3]),
        (parallel("sm*", 3), [3]),
        (parallel("smp", 2, 9), [4]),
        (parallel("pairs", 4), [2, 2]),
        (parallel("pairs", 3), []),
        (parallel("smp", 5), []),
    ],
)
def test_allocation_rules(request_, slots):
    site = Site(hosts=3, facts={"slots": 4})
    answer = site.try_submit(parallel=request_)
    assert list(site.rows()[0].hosts.values()) == slots
    assert bool(answer.warnings) == (not slots)


@pytest.mark.parametrize(("name", "slaves"), [("mpi", [2, 2]), ("fill", [1, 2]), ("pairs", [0, 0])])
def test_slave_slots_follow_the_parallel_environment(name, slaves):
    site = Site(hosts=2)
    site.submit(parallel=parallel(name, 4))
    assert [host.take(Dispatch)[0].slave_slots for host in site.hosts] == slaves


def test_priority_goes_before_age():
    site = Site(facts={"slots": 1})
    (host,) = site.hosts
    for priority in (0, -5, 0, 7):
        site.submit(BOSS, priority=priority, resources={"mf": str(priority + 10)})
    order = []
    while runs := host.admit():
        order.append(runs[0].job)
        host.finish(runs[0])
    assert order == [1, 4, 3, 2]


def test_a_wide_job_is_not_starved_by_a_stream_of_small_ones():
    site = Site(hosts=2)
    site.submit_many(4)
    wide = site.submit(parallel=parallel("mpi", 4))
    site.submit_many(8)
    for host, runs in [(host, host.admit()) for host in site.hosts]:
        for run in runs:
            host.finish(run)
    assert started(site) == [wide]


def test_a_waiting_job_keeps_only_what_it_needs_and_an_impossible_one_nothing():
    site = Site(facts={"slots": 4, "gpus": 1})
    first, second = site.submit(resources={"gpu": "1"}), site.submit(resources={"gpu": "1"})
    site.submit(resources={"gpu": "2"})
    small = [site.submit() for _ in range(3)]
    assert started(site) == [first, *small]
    assert "it waits for gpu, held by job 1 (alice)" in site.detail(second).why_waiting


def test_site_resources_on_hosts_and_for_the_cluster():
    resources = {"licence": {"per": "job", "total": 1}, "fpga": {}, "rack": {"kind": "text"}}
    site = Site(hosts=2, resources=resources)
    second = site.hosts[1]
    second.facts = second.facts.replace(slots=8, resources={"fpga": "1", "rack": "b7"})
    second.report()
    for wanted in ({"rack": "a*|b*"}, *[{"fpga": "1"}] * 2, *[{"licence": "1"}] * 2):
        site.submit(resources=wanted)
    assert started(site) == [1, 2, 4]
    assert [row.hosts for row in site.rows()[:2]] == [{"node2": 1}] * 2


def test_queues_bound_hosts_and_slots_and_soft_requests_are_preferences():
    site = Site(hosts=3, queues={"a.q": {"hosts": ["node1"], "slots": 1}, "b.q": {}})
    site.submit_many(2, queues=["a.q"])
    site.submit(queues=["b.q"], soft_resources={"h": "node3"})
    site.submit(queues=["*@node2"], soft_resources={"arch": "vax"})
    assert [(row.queue, list(row.hosts)) for row in site.rows()] == [
        ("a.q", ["node1"]),
        ("b.q", ["node3"]),
        ("b.q", ["node2"]),
        ("", []),
    ]


def test_a_reload_applies_to_waiting_jobs():
    site = Site(queues={"all.q": {"slots": 0}})
    job = site.submit()
    site.master.core.configure(settings_with(), site.now)
    site.settle()
    assert started(site) == [job]


def test_a_job_outlives_the_queue_and_resource_that_it_uses():
    site = Site(resources={"fpga": {"total": 1}})
    site.submit_many(2, resources={"fpga": "1", "h_rt": "60"})
    site.settings = settings_with(queues={"new.q": {}})
    site.restart()
    assert [dispatch.watch.timeout for dispatch in site.hosts[0].take(Dispatch)] == [60]
    assert 'unknown resource "fpga"' in site.detail(2).why_waiting[0]


def test_resources_become_limits_over_the_queues_defaults():
    defaults = {"h_rt": "1:00:00", "idle": "10m", "h_core": 0}
    queue = {"parallel_environments": ["smp"], "default_resources": defaults, "notify_delay": 5}
    site = Site(facts={"gpus": 2}, queues={"all.q": queue})
    resources = {"h_rt": "INFINITY", "h_vmem": "1G", "h_cpu": "::30", "s_stack": "8M", "gpu": "2"}
    resources |= {"done_when": "^ok", "max_procs": "9"}
    site.submit(parallel=parallel("smp", 2), resources=resources, notify=True)
    (dispatch,) = site.hosts[0].take(Dispatch)
    limits, watch = dispatch.limits, dispatch.watch
    assert (limits.memory, limits.cpu_time, limits.processes, dispatch.gpus) == (2 * GIB, 60, 9, 2)
    assert limits.rlimits == {"STACK": [8 << 20, -1], "CORE": [0, 0]}
    assert (watch.timeout, watch.idle, watch.done_when) == (None, 600, b"^ok")
    assert (watch.notify, watch.notify_delay) == (True, 5)


def test_a_limit_that_a_host_cannot_enforce_is_announced():
    site = Site(facts={"enforces": ["processes"]})
    (warning,) = site.try_submit(resources={"h_rss": "1G", "max_procs": "5"}).warnings
    assert warning.startswith("h_rss is not enforced on node1")


def test_now_and_verify_refuse_instead_of_queueing():
    site = Site(facts={"slots": 1})
    assert site.try_submit(verify=True, resources={"arch": "vax"}).problem == "unsuitable"
    assert site.try_submit(now=True, interactive=True).job == 1
    assert site.try_submit(now=True, interactive=True).problem == "busy"
    assert site.states() == [(1, "r")]


def test_an_array_is_one_row_and_obeys_its_limit_and_holds():
    site = Site(facts={"slots": 8})
    (host,) = site.hosts
    job = site.submit(array=tasks(1, 1_999_999, 2), max_running=2)
    site.control("hold", Selector(job=str(job), tasks=tasks(5, 7)))
    first, _ = host.admit()
    host.finish(first)
    site.restart()
    assert [(row.state, row.tasks) for row in site.rows()] == [
        ("r", [tasks(3, 3, 2)]),
        ("r", [tasks(9, 9, 2)]),
        ("qw", [tasks(11, 1_999_999, 2)]),
        ("hqw", [tasks(5, 7, 2)]),
    ]


def test_dependencies_by_id_name_and_task():
    site = Site(facts={"slots": 8})
    (host,) = site.hosts
    first = site.submit(name="step1", array=tasks(1, 2))
    paired = site.submit(array=tasks(1, 2), after_tasks=[str(first)])
    last = site.submit(after_jobs=["step*", "999", "nothing"])
    one, two = host.admit()
    site.restart()
    host.finish(two, exit_code=1)
    assert [(run.job, run.array_index) for run in host.admit()] == [(paired, 2)]
    assert site.detail(last).waits_for == [first]
    host.finish(one)
    assert [(run.job, run.array_index) for run in host.admit()] == [(paired, 1), (last, 0)]


def test_a_start_time_is_kept():
    site = Site()
    job = site.submit(not_before=site.now.wall + 10)
    site.wait(9)
    site.restart()
    assert started(site) == []
    site.wait(1)
    assert started(site) == [job]


def test_placing_a_job_tries_no_more_with_a_long_queue(monkeypatch):
    def fits_for_one_completion(waiting):
        site = Site(facts={"slots": 1, "gpus": 0})
        site.checking = False
        site.submit_many(waiting, resources={"gpu": "1"})
        for size in range(waiting):
            site.submit(resources={"h_vmem": f"{size + 1}M"})
        (run,) = site.hosts[0].admit()
        calls = []
        with monkeypatch.context() as patch:
            fit = scheduler.fit
            patch.setattr(scheduler, "fit", lambda *it: calls.append(it) or fit(*it))
            site.hosts[0].finish(run)
        assert len(site.hosts[0].take(Dispatch)) == 1
        return len(calls)

    assert fits_for_one_completion(1000) == fits_for_one_completion(3)


def test_a_job_behind_thousands_that_do_not_fit_is_reached():
    site = Site(facts={"slots": 99, "gpus": 1})
    site.checking = False
    for size in range(2500):
        site.post(Submit(token=f"t{size}", spec=spec_with(resources={"gpu": "1", "mf": str(size)})))
    site.post(Submit(token="last", spec=spec_with()))
    site.settle()
    assert [it.run.job for it in site.hosts[0].take(Dispatch)] == [1, 2501]
