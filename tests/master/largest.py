"""The dearest requests that the limits allow, and the jobs that make them dear."""

from nostray.common.ids import random_name
from nostray.common.protocol.alteration import Alter, Resubmit, Verify
from nostray.common.protocol.jobs import JobSpec, ParallelRequest, TaskRange
from nostray.common.protocol.qrsh import Enter
from nostray.common.protocol.usage import GROUPINGS, SumUsage
from nostray.common.protocol.user_master import (
    Action,
    Advertise,
    AskHost,
    Control,
    DescribeCluster,
    DescribeJobs,
    DescribeMaster,
    ListJobs,
    ListQuotas,
    Locate,
    ReadAccounting,
    ReadEvents,
    Restore,
    Selector,
    SetHostState,
    SetQueueState,
    Submit,
)
from nostray.master.core.requests import validation

ARRAY = 1  # the id of the array with gaps
_MILLION = TaskRange(first=1, last=1_000_000)


def _submit(**fields):
    spec = JobSpec(**{"name": "job", "words": [b"true"], "hold": True, **fields})
    return Submit(token=random_name(), spec=spec)


def _control(action, selectors=(), **fields):
    return Control(action=action, selectors=list(selectors), id=random_name(), **fields)


def _stepped(first, step, job=ARRAY):
    tasks = TaskRange(first=first, last=first + 19_999 * step, step=step)
    return [Selector(job=str(job), tasks=tasks)]


def scene(jobs):
    """For an empty master: an array with gaps, its followers, and so many jobs with long names."""
    yield _submit(name="gaps", array=_MILLION)
    for _ in range(10):
        yield _submit(name="follower", array=_MILLION, after_tasks=[str(ARRAY)], hold=False)
    yield _control(Action.DELETE, _stepped(1, 2))
    for number in range(jobs):
        yield _submit(name=f"{'a' * 500}{number}") if number % 4 else _submit(name="step")


def requests(random):
    """Pairs of a label and a request, in a random order. None deletes a whole job."""

    def patterns(count, length):
        words = ("".join(random.choices(["*a", "?", "[a-c]"], k=length)) for _ in range(count))
        return [f"{word[:length].rpartition('[')[0]}*b" for word in words]

    def ids(count):
        return random.sample(range(2, 2 + count), count)

    most = validation.MAX_BYTES
    alternatives = ["|".join(f"u{random.randrange(99)}*" for _ in range(200)) for _ in range(4)]
    names = patterns(100, 38)
    every = [Selector(job=str(id)) for id in ids(5000)]
    singles = [
        Selector(job=str(ARRAY), tasks=TaskRange(first=task, last=task))
        for task in random.sample(range(100_000, 1_000_000), 5000)
    ]
    variables = validation.MAX_VARIABLES
    found = {
        "script": _submit(script=random.randbytes(most)),
        "arguments": _submit(words=[b"a" * 15] * validation.MAX_WORDS),
        "all at once": _submit(
            script=bytes(most),
            words=[b"a" * 5] * (validation.MAX_WORDS - variables),
            environment={b"V%d" % n: b"v" * 20 for n in range(variables)},
        ),
        "predecessors": _submit(after_jobs=list(map(str, ids(validation.MAX_PREDECESSORS)))),
        "predecessors' names": _submit(after_jobs=[f"n{id}" for id in ids(10_000)]),
        "predecessors' patterns": _submit(after_jobs=[*names[1:], "*"], hold=False),
        "queues": _submit(queues=[f"*@!({it})" for it in alternatives] + ["all.q"] * 250),
        "users' jobs": ListJobs(users=[*alternatives, *(f"x{n}" for n in range(95)), "*"]),
        "queues' jobs": ListJobs(users=["*"], queues=[f"!({it})" for it in alternatives]),
        "finished jobs": ListJobs(users=[*alternatives, "*"], finished=True),
        "settings": DescribeCluster(with_settings=True),
        "jobs by id": ListJobs(users=["*"], jobs=ids(20_000)),
        "details of all": DescribeJobs(jobs=["*"]),
        "details by pattern": DescribeJobs(jobs=names),
        "details by name": DescribeJobs(jobs=[f"n{id}" for id in ids(999)] + ["step"]),
        "details by id": DescribeJobs(jobs=list(map(str, ids(20_000))), brief=True),
        "hold by id": _control(Action.HOLD, every),
        "hold by pattern": _control(Action.HOLD, (Selector(job=it) for it in names)),
        "hold by user": _control(Action.HOLD, users=[f"!({it})" for it in alternatives]),
        "stepped deletion": _control(Action.DELETE, _stepped(random.randrange(2, 50, 2), 50)),
        "stepped hold": _control(Action.HOLD, _stepped(random.randrange(1, 9), 3, "f*")),
        "single tasks": _control(Action.HOLD, singles),
        "accounting": ReadAccounting(job=patterns(1, 1000)[0], tasks=_MILLION),
        "usage": SumUsage(
            by=list(GROUPINGS),
            edges=[1.4e6 * month for month in range(1300)],
            users=[f"{number:0256}" for number in range(1000)],
        ),
        "events": ReadEvents(cursor=0, jobs=[ARRAY, *ids(200_000)], wait=False),
        "quotas": ListQuotas(users=alternatives),
        "question": AskHost(host="nowhere", body=bytes(1_000_000)),
        "cluster": DescribeCluster(),
        "master": DescribeMaster(),
        "locate": Locate(job=ARRAY),
        "enter": Enter(job=ARRAY, array_index=1, host="node1", task="task"),
        "alteration": Alter(
            job=ARRAY + 1,
            changes=JobSpec(name="", after_jobs=[str(id) for id in ids(10_000) if id != ARRAY + 1]),
            changed_fields=["after_jobs"],
        ),
        "copy": Resubmit(token=random_name(), job=ARRAY, hold=True),
        "verification": Verify(job=_submit(queues=[f"*@!({it})" for it in alternatives]).spec),
        "restore": Restore(dry_run=True),
        "advertise": Advertise(hosts=[]),
        "host states": SetHostState(hosts=["node1"] * 100_000, state="up"),
        "queue states": SetQueueState(queues=alternatives, disabled=False),
        "over: users": ListJobs(users=["|".join(["u*"] * 300)] * 100),
        "over: queues": ListJobs(queues=["|".join(["u*"] * 300)] * 100),
        "over: selectors": _control(Action.HOLD, [Selector(job="1")] * 400_000),
        "over: ids": ListJobs(jobs=[1] * 1_400_000),
        "over: sizes": _submit(
            parallel=ParallelRequest(pattern="smp", least=1, most=1, sizes=[_MILLION] * 300_000)
        ),
    }
    return random.sample(list(found.items()), len(found))
