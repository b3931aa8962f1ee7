"""What an admin has set holds: maxima, user lists, host groups, quotas and resources."""

import pytest

from nostray.common.protocol.master_execd import Dispatch
from nostray.common.protocol.user_master import ListJobs, ListQuotas
from nostray.common.records import FormatError, encode
from nostray.master.model.job_class import JobNeeds
from tests.master.harness import ALICE, BOB, Site, parallel, settings_with, tasks
from tests.master.scheduling.test_placement import GIB, started

QUEUES = {
    "short.q": {"max_resources": {"h_rt": "1:00:00", "gpu": 1}},
    "long.q": {"max_resources": {"h_rt": "24:00:00", "slots": 3}, "parallel_environments": ["smp"]},
}


def give(host, **facts):
    host.facts = host.facts.replace(**facts)
    host.report()


def hosts_of(site):
    return [list(row.hosts) for row in site.rows()]


def test_a_job_goes_to_a_queue_that_admits_it_and_a_maximum_limit_is_the_default():
    site = Site(facts={"slots": 8, "gpus": 2}, queues=QUEUES)
    site.submit()
    site.submit(resources={"h_rt": "7200"})
    site.submit(parallel=parallel("smp", 2, 8))
    sent = site.hosts[0].take(Dispatch)
    assert [(it.queue, it.watch.timeout, it.gpus, it.grants[0].slots) for it in sent] == [
        ("short.q", 3600, 0, 1),
        ("long.q", 7200, 0, 1),
        ("long.q", 86400, 0, 3),
    ]


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (
            {"resources": {"h_rt": "25:00:00"}},
            "long.q allows at most h_rt=24:00:00, and the job asks for 25:00:00",
        ),
        ({"resources": {"h_rt": "INFINITY"}}, "short.q allows at most h_rt=1:00:00"),
        ({"resources": {"gpu": "2"}, "queues": ["short.q"]}, "at most gpu=1"),
        ({"resources": {"gpu": "2", "qname": "sh*"}}, "at most gpu=1"),
        ({"resources": {"h_rt": "25:00:00"}, "soft_resources": {"h_rt": "1"}}, "at most h_rt"),
        ({"parallel": parallel("smp", 4)}, "long.q allows at most slots=3"),
        ({"queues": ["long.q"], "master_queues": ["short.q"]}, "not named by -masterq"),
        ({"queues": ["*@@none"]}, 'unknown host group "@none"'),
    ],
)
def test_a_job_that_no_queue_admits_is_refused_with_the_limit(spec, text):
    site = Site(queues=QUEUES)
    assert text in site.try_submit(**spec).text
    assert not site.state.jobs


def with_most(**maxima):
    queue = {"max_resources": maxima, "parallel_environments": ["smp"]}
    site = {"mem": {"kind": "memory"}}
    return Site(facts={"slots": 8, "memory": 99 * GIB}, queues={"all.q": queue}, resources=site)


@pytest.mark.parametrize("bound", ["mem_free", "h_vmem"])
@pytest.mark.parametrize("name", ["mf", "vf", "m_mem_free", "tmem", "h_vmem", "h_rss", "mem"])
def test_a_maximum_on_memory_binds_every_name_for_it(bound, name):
    site = with_most(**{bound: "8G"})
    assert f"at most {bound}=8G" in site.try_submit(resources={name: "9G"}).text
    site.submit(resources={name: "8G"}, soft_resources={"ram_free": "9G"})
    assert site.state.hosts["node1"].used["memory"] == 8 * GIB


def test_memory_for_a_slot_and_for_a_host_are_compared_by_what_they_reserve():
    site, asked = with_most(mem_free="8G"), {"h_vmem": "3G"}
    assert "each of 3 slots" in site.try_submit(resources=asked, parallel=parallel("smp", 3)).text
    site.submit(resources=asked, parallel=parallel("smp", 1, 8))
    assert site.state.hosts["node1"].used["memory"] == 6 * GIB
    with_most(h_vmem="2G").submit(resources={"vf": "8G"}, parallel=parallel("smp", 4))
    with_most(h_vmem="2G", vf="4G").submit(resources={"vf": "4G"})


@pytest.mark.parametrize("environment", ["fill", "mpi"])
def test_a_job_over_several_hosts_keeps_to_the_maximum_on_each(environment):
    queue = {"max_resources": {"mem_free": "8G"}, "parallel_environments": [environment]}
    site = Site(hosts=2, facts={"slots": 8, "memory": 99 * GIB}, queues={"all.q": queue})
    site.submit(resources={"h_vmem": "3G"}, parallel=parallel(environment, 3, 16))
    assert [site.state.hosts[it.name].used["memory"] for it in site.hosts] == [6 * GIB] * 2
    too_wide = site.submit(resources={"h_vmem": "3G"}, parallel=parallel(environment, 5))
    assert "maximum on memory allows 2 on a host" in site.detail(too_wide).why_waiting[0]


def test_rounding_slots_down_does_not_put_a_shape_over_a_maximum_on_memory():
    site = with_most(h_vmem="3G")
    site.submit(resources={"vf": "21G"}, parallel=parallel("smp", 7))
    site.submit(resources={"vf": "21G"}, parallel=parallel("smp", 7))
    (column,) = site.master.core.scheduler.queue.columns
    assert [it.queue for it in column.least_choices] == ["all.q"]


def test_a_job_that_an_earlier_release_stored_is_routed_by_its_time_limit():
    site = Site(queues=QUEUES)
    job = site.submit(resources={"h_rt": "7200"}, hold=True)
    old = site.state.cluster.replace(whole_needs_from=0)
    site.store.db.execute("UPDATE jobs SET needs = ?", (encode(JobNeeds()),))
    site.store.db.execute("UPDATE cluster SET record = ?", (encode(old),))
    site.store.db.execute("DROP TABLE charges")
    site.store.commit()
    site.store = type(site.store)(site.store.db)
    site.restart()
    site.submit(hold=True)
    site.restart()
    site.control("release", job)
    assert site.rows()[0].queue == "long.q"


def test_user_lists_of_queues_and_projects_follow_the_groups():
    queues = {"lab.q": {"users": ["%lab"]}, "all.q": {}}
    site = Site(facts={"slots": 3}, queues=queues, projects={"p": {"users": ["ali*"]}})

    def set_members(*names):
        site.master.core.configure(site.settings.replace(group_members={"lab": names}), site.now)
        site.settle()

    set_members("alice")
    assert (
        "bob is not among the users of queue lab.q" in site.try_submit(BOB, queues=["lab.q"]).text
    )
    assert "bob is not among the users of project p" in site.try_submit(BOB, project="p").text
    for user in (ALICE, BOB, BOB.replace(group="lab")):
        site.submit(user)
    assert [row.queue for row in site.rows()] == ["lab.q", "all.q", "lab.q"]
    job = site.submit(queues=["lab.q"], project="p")
    set_members()
    site.hosts[0].finish(site.hosts[0].admit()[0])
    assert "alice is not among the users of queue lab.q" in site.detail(job).why_waiting[0]
    set_members("alice")
    assert job in started(site)


def test_host_groups_stand_wherever_a_host_pattern_does():
    groups = {"@one": ["node1"], "two": ["@one", "node2"]}
    queues = {"a.q": {"hosts": ["@two&!@one"]}, "b.q": {}}
    site = Site(hosts=3, host_groups=groups, queues=queues)
    site.submit(queues=["a.q"])
    site.submit(queues=["b.q@@one"])
    site.submit(resources={"h": "!@two"})
    assert hosts_of(site) == [["node2"], ["node1"], ["node3"]]
    assert [row.job for row in site.pages(ListJobs(queues=["*@@two"]), "rows")] == [1, 2]
    assert [it.job for it in site.control("delete", hosts=["@one"]).outcomes] == ["2"]


@pytest.mark.parametrize(
    ("most", "spec", "amount"),
    [
        ({"slots": 2}, {}, "2 slots"),
        ({"gpu": 2}, {"resources": {"gpu": "1"}}, "2 gpu"),
        ({"memory": "2G"}, {"resources": {"vf": "1G"}}, "2.0G memory"),
        (
            {"h_vmem": "4G"},
            {"resources": {"h_vmem": "1G"}, "parallel": parallel("mpi", 2)},
            "4.0G memory",
        ),
        ({"gpu": 4}, {"resources": {"gpu": "1"}, "parallel": parallel("mpi", 2)}, "4 gpu"),
        ({"licence": 2}, {"resources": {"licence": "1"}}, "2 licence"),
    ],
)
def test_a_quota_binds_each_user_and_says_so(most, spec, amount):
    resources = {"licence": {"per": "job", "total": 9}}
    site = Site(hosts=3, facts={"slots": 8, "gpus": 8}, quotas=[{"max": most}], resources=resources)
    jobs = [site.submit(user, **spec) for user in (ALICE, BOB) for _ in range(3)]
    site.restart()
    assert started(site) == [1, 2, 4, 5]
    assert site.detail(3).why_waiting == [
        f"quota 1 allows alice {amount}, and their running jobs hold {amount}"
    ]
    rows = site.ask(ListQuotas(users=["*"])).rows
    assert [(row.user, row.used == row.limit) for row in rows] == [("alice", True), ("bob", True)]
    site.control("delete", jobs[0], force=True)
    for host in site.hosts:
        host.admit()
        host.report()
    assert started(site) == [2, 3, 4, 5]


def test_a_quota_bounds_a_range_and_refuses_a_job_that_is_over_it_alone():
    site = Site(hosts=3, facts={"slots": 4}, quotas=[{"name": "small", "max": {"slots": 5}}])
    text = site.try_submit(parallel=parallel("mpi", 6)).text
    assert "quota small allows alice 5 slots, and the job needs 6 slots" in text
    site.submit(parallel=parallel("mpi", 2, 12))
    assert list(site.rows()[0].hosts.values()) == [2, 2, 1]


@pytest.mark.parametrize(
    ("narrowed", "spec"),
    [
        ({"queues": ["a.q"]}, {"queues": ["a.q"]}),
        ({"hosts": ["node1"]}, {"queues": ["*@node1"]}),
        ({"projects": ["p"]}, {"project": "p"}),
    ],
)
def test_a_narrowed_quota_leaves_the_rest_free(narrowed, spec):
    quotas = [{"max": {"slots": 1}, "users": ["alice"], **narrowed}]
    queues = {"a.q": {}, "b.q": {}}
    site = Site(hosts=2, facts={"slots": 4}, quotas=quotas, queues=queues, projects=["p"])
    site.submit_many(2, **spec)
    site.submit_many(2)
    site.submit(BOB, **spec)
    assert started(site) == [1, 3, 4, 5]


def test_a_host_with_a_required_resource_takes_only_jobs_that_name_it():
    site = Site(hosts=3, resources={"big": {"kind": "flag"}}, required_resources=["gpu", "big"])
    give(site.hosts[0], gpus=1)
    give(site.hosts[1], resources={"big": "true"})
    site.submit_many(3)
    site.submit(resources={"big": "true"})
    site.submit(resources={"gpu": "1"})
    assert hosts_of(site) == [["node3"], ["node3"], ["node2"], ["node1"], []]


@pytest.mark.parametrize("name", ["mem_free", "vf", "m_mem_free", "ram_free", "tmem"])
def test_memory_requests_reserve_once_for_each_host_and_set_no_limit(name):
    site = Site(hosts=2, facts={"slots": 8, "memory": 24 * GIB})
    site.submit_many(6, resources={name: "15G"}, parallel=parallel("smp", 2))
    sent = [it for host in site.hosts for it in host.take(Dispatch)]
    assert [(it.reserved_memory, it.limits.memory) for it in sent] == [(15 * GIB, None)] * 2


@pytest.mark.parametrize(
    ("name", "definition", "limit"),
    [
        ("mem_free", {"per": "slot"}, None),
        ("vf", {"per": "slot", "limit": True}, 6 * GIB),
        ("rmem", {"kind": "memory", "limit": True}, 6 * GIB),
        ("mem", {"kind": "size", "limit": True}, 6 * GIB),
    ],
)
def test_a_site_can_count_memory_for_each_slot_and_make_it_the_limit(name, definition, limit):
    site = Site(facts={"slots": 8, "memory": 10 * GIB}, resources={name: definition})
    site.submit_many(2, resources={name: "3G"}, parallel=parallel("smp", 2))
    (sent,) = site.hosts[0].take(Dispatch)
    assert (sent.reserved_memory, sent.limits.memory) == (6 * GIB, limit)


@pytest.mark.parametrize(
    ("hard", "soft"),
    [({}, {"h_vmem": "1M"}), ({}, {"h_vmem": "INFINITY"}), ({"h_vmem": "4G"}, {"h_rss": "1M"})],
)
def test_a_soft_request_is_no_way_round_a_quota_on_memory(hard, soft):
    site = Site(
        facts={"slots": 8, "memory": 64 * GIB},
        queues={"all.q": {"default_resources": {"h_vmem": "4G"}}},
        quotas=[{"max": {"memory": "8G"}}],
    )
    site.submit_many(3, resources=hard, soft_resources=soft)
    sent = site.hosts[0].take(Dispatch)
    assert [(it.reserved_memory, it.limits.memory) for it in sent] == [(4 * GIB, 4 * GIB)] * 2


def test_an_exclusive_job_waits_for_an_empty_host_and_keeps_it():
    site = Site(facts={"slots": 4})
    (host,) = site.hosts
    site.submit()
    alone = site.submit(resources={"excl": "true"})
    site.submit()
    assert started(site) == [1]
    host.finish(*host.admit())
    give(host, slots=8)
    assert [(row.job, row.slots) for row in site.rows() if row.run] == [(alone, 1)]
    host.finish(*host.admit())
    assert started(site) == [3]


@pytest.mark.parametrize("queues", [{"all.q": {}}, {"gpu.q": {"hosts": ["node1"]}, "all.q": {}}])
def test_jobs_that_need_no_gpu_go_to_other_hosts_first(queues):
    site = Site(hosts=2, queues=queues)
    give(site.hosts[0], gpus=1, slots=8)
    site.submit_many(3)
    assert hosts_of(site) == [["node2"], ["node2"], ["node1"]]


@pytest.mark.parametrize("wanted", [{"num_proc": "16"}, {"m_core": "8"}, {"mem_total": "60G"}])
def test_a_hosts_size_is_compared_and_not_used_up(wanted):
    site = Site(hosts=2, facts={"cpus": 2, "memory": GIB})
    give(site.hosts[1], cpus=16, cores=8, memory=64 * GIB)
    site.submit_many(2, resources={**wanted, "s_rss": "1G"})
    assert [it.limits.rlimits for it in site.hosts[1].take(Dispatch)] == [{"RSS": [GIB, -1]}] * 2


def test_a_list_of_sizes_gets_the_largest_that_fits():
    site = Site(facts={"slots": 7})
    site.submit_many(3, parallel=parallel("smp", 1, 4).replace(sizes=[tasks(1, 2), tasks(4)]))
    assert [row.slots for row in site.rows()] == [4, 2, 1]


def test_masterq_chooses_the_head_host_and_is_waited_for():
    site = Site(hosts=3, facts={"slots": 1})
    site.submit(queues=["*@node3"])
    job = site.submit(parallel=parallel("mpi", 2), master_queues=["all.q@node3"])
    assert started(site) == [1]
    site.hosts[2].finish(*site.hosts[2].admit())
    assert (started(site), hosts_of(site)[0][0]) == ([job], "node3")


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"queues": {"q": {"hosts": ["@gpu"]}}}, 'queues.q.hosts: unknown host group "@gpu"'),
        ({"host_groups": {"a": ["@b"], "b": ["@a"]}}, "contains itself"),
        ({"queues": {"q": {"max_resources": {"arch": "x"}}}}, "arch is not an amount"),
        (
            {"queues": {"q": {"max_resources": {"h_rt": 1}, "default_resources": {"h_rt": 2}}}},
            "h_rt is over",
        ),
        ({"queues": {"q": {"users": ["a|%lab"]}}}, "stands alone"),
        ({"quotas": [{"max": {"h_rt": 1}}]}, '"h_rt" is not slots'),
        ({"quotas": [{"max": {}}]}, "it is empty"),
        ({"quotas": [{"max": {"slots": 1}, "queues": ["x"]}]}, '"x" is not among the queues'),
        ({"user_weights": {"alice": 0}}, "a weight must be"),
        ({"required_resources": ["x"]}, '"x" is not gpu'),
        ({"resources": {"mem": {"kind": "memory", "per": "none"}}}, "memory needs"),
    ],
)
def test_a_bad_setting_is_named(settings, text):
    with pytest.raises(FormatError) as error:
        settings_with(**settings)
    assert text in str(error.value)
