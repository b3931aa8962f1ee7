"""Runs the launcher or `nostray run`, so that a test can make any one function of ours fail.

    faulty.py FOLDER launcher BACKEND
    faulty.py FOLDER run              each line of input is JSON arguments; a status is printed

A step is a function, at a time before or after the job has made FOLDER/ready. The one that
FOLDER/chosen names raises at every call, as one that this Python lacks would. Only shepherds and
guards are concerned, which are known by being subreapers. They list their steps in FOLDER/steps.
"""

import ast
import ctypes
import importlib.machinery
import json
import mmap
import os
import sys

FOLDER = sys.argv.pop(1)
PR_GET_CHILD_SUBREAPER = 37

prctl = ctypes.CDLL(None).prctl
with open(f"{FOLDER}/chosen", "r+b") as file:
    chosen = mmap.mmap(file.fileno(), 0)
listed = set()


class InjectedError(Exception):
    pass


def step(function):
    wanted = chosen[: chosen.find(b"\0", 0)].decode()
    if wanted and not wanted.startswith(function):
        return
    prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper := ctypes.c_int()))
    if not is_subreaper.value:
        return
    name = f"{function}, {'running' if os.access(f'{FOLDER}/ready', os.F_OK) else 'starting'}"
    # One that fails while the job starts goes on failing.
    if name == wanted or (wanted, "failed") in listed:
        listed.add((wanted, "failed"))
        note("fired", name)
        raise InjectedError(name)
    if not wanted and (name, os.getpid()) not in listed:
        listed.add((name, os.getpid()))
        note("steps", name)


def note(file, line):
    with open(f"{FOLDER}/{file}", "ab") as lines:
        lines.write(f"{line}\n".encode())


def get_code(loader, name, plain=importlib.machinery.SourceFileLoader.get_code):
    if not name.startswith("nostray."):
        return plain(loader, name)
    module = ast.parse(loader.get_data(loader.path))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            label = f"{name}.{node.name}, line {node.lineno}"
            call = ast.parse(f"injected_step({label!r})").body[0]
            node.body.insert(0, ast.increment_lineno(call, node.lineno - 1))
    return compile(module, loader.path, "exec")


def serve_runs():
    from nostray.cli.run import command, container

    for line in sys.stdin:
        name, arguments = json.loads(line)
        if not (pid := os.fork()):
            container.random_name = lambda: name  # noqa: B023
            os.dup2(2, 1)
            os._exit(command.main(arguments))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


__builtins__.injected_step = step
importlib.machinery.SourceFileLoader.get_code = get_code
if sys.argv.pop(1) == "launcher":
    __import__("nostray.shepherd.cluster.launcher", fromlist=["main"]).main()
else:
    serve_runs()
