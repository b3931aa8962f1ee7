"""Who is blamed, and who is only mentioned, in made-up graphs."""

import random

from nostray.shepherd.autopsy.cause import find_cause
from nostray.shepherd.autopsy.model import (
    FOR_AN_ITEM,
    CodeOrigin,
    Frame,
    Kind,
    Process,
    Thread,
    Wait,
)


class Job:
    def __init__(self):
        self.tree = []

    def process(self, function, kind, parent=None, **wait):
        """Returns its main thread."""
        process = Process(100 * (len(self.tree) + 1), 1, "job", "job", tree=self.tree)
        if parent:
            process.parent = parent.process.pid
            parent.process.children.append(process)
        self.tree.append(process)
        return add_thread(process, function, kind, **wait)

    def cause(self):
        return find_cause(self.tree, 100)


def add_thread(process, function, kind, text="waiting", ends_soon=False, **wait):
    frames = [Frame(function, "job.c", 1, CodeOrigin.OWN)] if function else []
    thread = Thread(process, process.pid + len(process.threads), frames=frames, ends_soon=ends_soon)
    thread.wait = Wait(kind, text, **wait)
    process.threads.append(thread)
    return thread


def test_background_threads_are_not_blamed_beside_one_that_is_blocked():
    job = Job()
    main = job.process("main", Kind.CONDITION)
    add_thread(main.process, "refresh", Kind.SLEEP, ends_soon=True)
    add_thread(main.process, "archive", Kind.CONDITION, f"waiting {FOR_AN_ITEM}")
    add_thread(main.process, "write_logs", Kind.CONDITION)
    add_thread(main.process, "serve", Kind.CONNECTION)
    fetch = add_thread(main.process, "fetch", Kind.SOCKET)
    cause = job.cause()
    assert cause.culprits == [main, fetch]
    likely, _, harmless = cause.text.partition("perhaps harmless")
    assert "fetch" in likely
    assert "refresh" in harmless
    assert "archive" in harmless


def test_a_name_clears_no_thread_that_is_blocked_or_awaited():
    job = Job()
    main = job.process("main", Kind.CONDITION)
    logger = add_thread(main.process, "logger", Kind.SOCKET)
    assert logger in job.cause().culprits
    logger.wait = Wait(Kind.SLEEP, "sleeping")
    main.wait = Wait(Kind.THREAD, "waiting to join", on=[logger])
    assert job.cause().culprits == [logger]


def test_the_thread_whose_code_would_end_a_wait_comes_first():
    job = Job()
    main = job.process("main", Kind.CONDITION)
    add_thread(main.process, "read_commands", Kind.INPUT)
    retry = add_thread(main.process, "connect", Kind.SLEEP, ends_soon=True)
    main.wait.known_to = frozenset([retry])
    assert job.cause().culprits == [main, retry]


def test_ends_that_cannot_be_told_apart_are_all_blamed():
    job = Job()
    shell = job.process("", Kind.CHILD)
    one = job.process("poll", Kind.SLEEP, shell, ends_soon=True)
    two = job.process("fetch", Kind.SOCKET, shell)
    server = job.process("serve", Kind.CONNECTION, shell)
    shell.wait.on = [one, two, server]
    cause = job.cause()
    assert cause.culprits == [two, one]
    assert cause.text.startswith("the job waits for 2 things, and any of them may be at fault")


def test_a_helper_that_only_inherited_a_pipe_is_not_blamed():
    job = Job()
    reader = job.process("main", Kind.PIPE)
    writer = job.process("ask", Kind.INPUT, reader)
    reader.wait.on = [job.process("helper", Kind.SOCKET, writer), writer]
    assert job.cause().culprits == [writer]


def test_a_cycle_is_not_hidden_by_a_harmless_end():
    job = Job()
    shell = job.process("", Kind.CHILD)
    helper = job.process("refresh", Kind.SLEEP, shell, ends_soon=True)
    parent = job.process("collect", Kind.PIPE, shell)
    parent.wait.on = [job.process("work", Kind.PIPE, parent, on=[parent]) for _ in range(2)]
    shell.wait.on = [helper, parent]
    assert job.cause().culprits == [parent, parent.wait.on[0]]


def test_any_graph_gets_an_answer_that_names_the_first_culprit():
    """An autopsy reads its cause again after each stage, off the graph that the last one left."""
    for seed in range(1500):
        chance, job = random.Random(seed), Job()

        def traits(chance=chance):
            return chance.choice(["", "main", "work", "logger"]), chance.choice(list(Kind))

        for _ in range(chance.randint(1, 5)):
            main = job.process(*traits(), chance.choice([it.main for it in job.tree] or [None]))
            for _ in range(chance.randint(0, 3)):
                add_thread(main.process, *traits(), to_send=chance.random() < 0.2)
        threads = [thread for process in job.tree for thread in process.threads]
        for thread in threads:
            thread.wait.on = chance.sample(threads, min(chance.choice([0, 1, 1, 2]), len(threads)))
            thread.wait.open_ended, thread.woke = chance.random() < 0.1, chance.random() < 0.1
            thread.wait.channels = frozenset(chance.choice(["", "a"]))
        for cause in (job.cause(), job.cause()):
            assert cause.text
            assert all(it.label in cause.text for it in cause.culprits[:1]), seed
