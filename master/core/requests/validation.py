"""Refuses a submission that is malformed, too large or not allowed."""

import re

from ....common.protocol.jobs import JobSpec, User
from ....common.protocol.user_master import Problem
from ....common.units import format_size
from ...model.matching.patterns import check_patterns, check_queue_patterns, is_literal, matches
from ...model.records import RefusedError, refuse_bad
from ...model.state import HIGHEST_PRIORITY, State

MAX_BYTES = 8 << 20  # each of script, words and environment; execve takes 6 MiB at the most
MAX_BYTES_IN_ALL = 12 << 20
MAX_PATH_BYTES = 4096
MAX_TEXT = 1024
MAX_NAME = 512
MAX_ITEMS = 256
MAX_PREDECESSORS = 100_000
MAX_VARIABLES = 50_000
MAX_WORDS = 500_000  # far enough below MAX_VALUES for all that a Dispatch or a Launch adds
_BARRED_IN_NAMES = re.compile(r"[ /:@*\\?]")
_LARGEST_NUMBER = (1 << 31) - 1
_LAST_START_TIME = 253402300799  # the end of the year 9999


def validate(state: State, user: User, spec: JobSpec) -> None:
    settings = state.settings
    if user.uid == 0 and not settings.allow_root:
        text = "root may not run jobs; submit as another user, or set allow_root in master.toml"
        raise RefusedError(Problem.DENIED, text)
    if spec.priority > 0 and not state.is_manager(user):
        text = f"{user.name} must be a manager to raise a job's priority; use -p 0 or less"
        raise RefusedError(Problem.DENIED, text)
    if len(state.jobs) >= settings.max_jobs:
        text = f"the cluster holds {settings.max_jobs} jobs, its max_jobs; wait, or use an array"
        raise RefusedError(Problem.OVER_LIMIT, text)
    _check_holdings(state, user)
    check_spec(state, spec)


def check_spec(state: State, spec: JobSpec) -> None:
    """The part that is the same for whoever asks."""
    _check_contents(spec)
    _check_name(spec.name)
    _check_numbers(spec, state.settings.max_array_tasks)
    if (
        spec.queues
        or spec.master_queues
        or spec.parallel
        or spec.project
        or spec.resources
        or spec.soft_resources
    ):
        _check_references(state, spec)


def _check_holdings(state: State, user: User) -> None:
    settings, held = state.settings, state.holdings[user.uid]
    if held.jobs >= (settings.max_jobs_per_user or -(-settings.max_jobs * 3 // 5)):
        raise RefusedError(
            Problem.OVER_LIMIT,
            f"{user.name} has {held.jobs} unfinished jobs, the most that max_jobs_per_user allows; "
            "wait, delete some, or use an array",
        )
    check_holdings_of_bytes(state, user)


def check_holdings_of_bytes(state: State, user: User) -> None:
    settings, held = state.settings, state.holdings[user.uid]
    if held.kib * 1024 >= settings.max_bytes_per_user:
        raise RefusedError(
            Problem.OVER_LIMIT,
            f"the scripts and environments of {user.name}'s unfinished jobs take "
            f"{format_size(held.kib * 1024)}, and max_bytes_per_user allows "
            f"{format_size(settings.max_bytes_per_user)}; wait, delete some, or use an array",
        )


def _require(condition: object, text: str) -> None:
    if not condition:
        raise RefusedError(Problem.INVALID, text)


def _over_limit(what: str, size: int, limit: int, remedy: str) -> RefusedError:
    return RefusedError(Problem.OVER_LIMIT, f"{what}: {size} is over {limit}; {remedy}")


def _paths(spec: JobSpec) -> list[bytes]:
    return [
        *(spec.script_path, spec.directory or b""),
        *(*spec.shell.values(), *spec.stdin.values(), *spec.stdout.values(), *spec.stderr.values()),
    ]


def _texts(spec: JobSpec) -> list[str]:
    return [
        *(spec.project, spec.account, spec.session, spec.parallel.pattern if spec.parallel else ""),
        *(*spec.queues, *spec.master_queues, *spec.after_jobs, *spec.after_tasks),
        *(*spec.shell, *spec.stdin, *spec.stdout, *spec.stderr),
        *(spec.mail_events, *spec.mail_to, *spec.context, *spec.context.values()),
        *(*spec.resources, *spec.resources.values()),
        *(*spec.soft_resources, *spec.soft_resources.values()),
    ]


def _check_contents(spec: JobSpec) -> None:
    paths, texts, in_files = _paths(spec), _texts(spec), "keep data in files"
    command = b"".join(spec.words)
    names = [*spec.environment, *spec.origin]
    variables = b"".join([*names, *spec.environment.values(), *spec.origin.values()])
    sizes = len(spec.script or b""), len(command) + len(spec.words), len(variables) + 2 * len(names)
    lists = (
        spec.mail_to,
        spec.context,
        spec.master_queues,
        spec.parallel.sizes if spec.parallel else (),
        spec.queues,
        spec.resources,
        spec.soft_resources,
        spec.after_tasks,
        paths,
    )
    for what, size, limit, remedy in (
        ("bytes in the script", sizes[0], MAX_BYTES, in_files),
        ("bytes in the command", sizes[1], MAX_BYTES, in_files),
        ("bytes in the environment", sizes[2], MAX_BYTES, in_files),
        ("bytes in the script, command and environment", sum(sizes), MAX_BYTES_IN_ALL, in_files),
        ("arguments and variables", len(spec.words) + len(names), MAX_WORDS, in_files),
        ("variables", len(names), MAX_VARIABLES, in_files),
        ("characters in the job name", len(spec.name), MAX_NAME, "shorten it"),
        ("bytes in a path", max(map(len, paths)), MAX_PATH_BYTES, "shorten it"),
        ("characters in an option's value", max(map(len, texts)), MAX_TEXT, "shorten it"),
        ("items in a list", max(map(len, lists)), MAX_ITEMS, "shorten it"),
        ("jobs in -hold_jid", len(spec.after_jobs), MAX_PREDECESSORS, "name them by a pattern"),
    ):
        if size > limit:
            raise _over_limit(what, size, limit, remedy)
    for what, content in (
        ("the command", command),
        ("a path", b"".join(paths)),
        ("an option's value", "".join(texts).encode()),
        ("the environment", variables),
    ):
        if 0 in content:
            raise RefusedError(Problem.INVALID, f"{what} holds a NUL byte; remove it")
    _require(
        all(names) and b"=" not in b"".join(names),
        'the name of an environment variable is empty or holds "="; correct it',
    )
    _require(
        spec.directory is None or spec.directory.startswith(b"/"),
        "the working directory must be an absolute path",
    )
    _require(spec.words or spec.script is not None or spec.interactive, "there is nothing to run")


def _check_name(name: str) -> None:
    problem = ""
    if not name or name.lower() in ("none", "all", "template"):
        problem = "is empty or a keyword"
    elif name[0].isdigit():
        problem = "cannot start with a digit"
    elif not name.isprintable() or _BARRED_IN_NAMES.search(name):
        problem = "cannot hold blanks, control characters or any of / : @ * \\ ?"
    if problem:
        text = f"{name!r} is not a valid job name: it {problem}; give another with -N"
        raise RefusedError(Problem.INVALID, text)


def _check_numbers(spec: JobSpec, max_tasks: int) -> None:
    _require(
        -HIGHEST_PRIORITY < spec.priority <= HIGHEST_PRIORITY,
        f"the priority must be from {1 - HIGHEST_PRIORITY} to {HIGHEST_PRIORITY}",
    )
    _require(0 <= spec.bind_cores <= _LARGEST_NUMBER, "the number of cores to bind is out of range")
    _require(0 <= (spec.not_before or 0) <= _LAST_START_TIME, "the start time is out of range")
    if array := spec.array:
        _require(
            0 < array.first <= array.last <= _LARGEST_NUMBER and 0 < array.step <= _LARGEST_NUMBER,
            f"task ids run from 1 to {_LARGEST_NUMBER}, and the step is at least 1, as in -t 1-9:2",
        )
        tasks = (array.last - array.first) // array.step + 1
        if tasks > max_tasks:
            remedy = "split it, or raise max_array_tasks"
            raise _over_limit("tasks in the array", tasks, max_tasks, remedy)
        _require(not spec.interactive, "an interactive job cannot be an array")
    _require(array or spec.max_running is None, "-tc is for array jobs only; add -t")
    _require((spec.max_running or 0) >= 0, "-tc cannot be negative")
    _require(array or not spec.after_tasks, "-hold_jid_ad is for array jobs only; add -t")
    if parallel := spec.parallel:
        most = parallel.least if parallel.most is None else parallel.most
        _require(
            0 < parallel.least <= most <= _LARGEST_NUMBER
            and all(parallel.least <= it.first <= it.last for it in parallel.sizes),
            "a parallel job needs at least one slot, as in -pe mpi 4 or -pe mpi 2-8",
        )


def _check_references(state: State, spec: JobSpec) -> None:
    settings = state.settings
    refuse_bad(check_queue_patterns, spec.queues)
    refuse_bad(check_queue_patterns, spec.master_queues)
    for queue, _, host in (pattern.partition("@") for pattern in spec.queues + spec.master_queues):
        _require(
            any(matches(queue or "*", name) for name in settings.queues),
            f'job was rejected because job requests unknown queue "{queue}"; qconf -sql lists them',
        )
        _check_host(state, host or "*")
    if spec.parallel:
        refuse_bad(check_patterns, [spec.parallel.pattern])
        _require(
            any(matches(spec.parallel.pattern, name) for name in settings.parallel_environments),
            f'job rejected: the requested parallel environment "{spec.parallel.pattern}" does not '
            "exist; qconf -spl lists them",
        )
    _require(
        not spec.project or spec.project in settings.projects,
        f'job rejected: the requested project "{spec.project}" does not exist; '
        "qconf -sprjl lists them",
    )
    for written in (spec.resources, spec.soft_resources):
        try:
            values = settings.values(written)
            check_patterns(values.patterns)
        except ValueError as error:
            raise RefusedError(Problem.INVALID, str(error)) from None
        _check_host(state, values.texts.get("hostname", "*"))
        _require(not (spec.parallel and "slots" in values.amounts), "give -pe or slots, not both")


def _check_host(state: State, pattern: str) -> None:
    if "@" in pattern:
        refuse_bad(state.settings.check_host_patterns, [pattern])
    elif is_literal(pattern) and pattern not in state.hosts:
        known = (name.lower() for name in (*state.hosts, *state.keys))
        _require(pattern.lower() in known, f'unknown host "{pattern}"; qhost lists the hosts')
