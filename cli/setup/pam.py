"""Adds our steps to sshd's PAM stack, or takes them out again."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import UserError
from ...common.jobs import login_files
from ...execd.config import ExecdSettings
from ..ssh.login_variables import path_beside
from .changes import Machine, ask

STACK = Path("/etc/pam.d/sshd")
OFF = "off"

_SSHD = "/usr/sbin/sshd"
_BEGIN = "# nostray: begin. Written by `nostray setup node --pam`; --no-pam removes it.\n"
_END = "# nostray: end\n"
_OURS = re.compile(r"(?ms)^# nostray: begin.*?^# nostray: end\n")
_POLICY = re.compile(r"(?m)^[^#\n]*nostray-pam adopt (\w+)")
_RULE = re.compile(r"(?:.*\\\n)*.*\n")
_INCLUDE = re.compile(r"(?:@include|(\w+) (?:include|substack)) (\S+)")
_DEEPEST_INCLUDE = 16
_SHELL_FILES = {
    Path("/etc/profile.d/nostray-login.sh"): login_files.PROFILE,
    Path("/etc/profile.d/nostray-login.csh"): login_files.CSHRC,  # where Red Hat's csh looks
    Path("/etc/csh/cshrc.d/nostray-login.csh"): login_files.CSHRC,
}


def plan_pam(machine: Machine, settings: ExecdSettings, policy: str | None) -> str | None:
    """The stack's new text, or None to leave it. With no `policy`, the one in force stays."""
    path = machine.at(STACK)
    if not path.is_file():
        if policy in (None, OFF):
            return None
        raise UserError(f"there is no {STACK}; install OpenSSH's server first")
    text = path.read_text(errors="surrogateescape")
    present = _POLICY.search(text)
    policy = policy or (present[1] if present else None)
    if policy is None:
        return None
    plain = _OURS.sub("", text)
    if _POLICY.search(plain):
        raise UserError(f"{STACK} names nostray-pam outside our markers; remove those lines")
    if policy == OFF:
        return plain
    if settings.containment.backend == "subreaper":
        raise UserError("only a cgroup can hold a login; choose another containment.backend")
    rules = _RULE.findall(plain if plain.endswith("\n") else f"{plain}\n")
    account, session = _our_rules(settings, policy)
    rules.insert(_place_in_session([list(_expand(machine, rule)) for rule in rules]), session)
    # First, since a `sufficient` module would skip it.
    rules.insert(rules[0].startswith("#%PAM"), account)
    return "".join(rules)


def write_pam(machine: Machine, text: str | None) -> None:
    if text is None:
        return
    for path, script in _SHELL_FILES.items():
        if not _POLICY.search(text):
            machine.remove(path)
        elif machine.at(path.parent).is_dir():
            machine.write(path, script)
    mode = machine.at(STACK).stat().st_mode & 0o777
    machine.write(STACK, text.encode(errors="surrogateescape"), mode)


def sshd_ignores_pam() -> bool:
    return os.access(_SSHD, os.X_OK) and "usepam no" in ask(_SSHD, "-T").stdout.splitlines()


def _our_rules(settings: ExecdSettings, policy: str) -> tuple[str, str]:
    """Root passes with no code of ours. For any other user, a helper that fails refuses."""
    paths = (settings.commands, settings.socket, settings.spool)
    if odd := [path for path in paths if re.search(r"[\s#\[\]\\]", path)]:
        raise UserError(f"PAM cannot be given the path {odd[0]!r}; choose a plainer one")

    def helper(step: str) -> str:
        return f"{settings.commands}/nostray-pam {step} {policy} {settings.socket} {settings.spool}"

    is_root = "default=ignore] pam_succeed_if.so quiet uid eq 0"
    decides = "[success=ignore ignore=ignore default=die] pam_exec.so quiet stdout"
    variables = f"envfile={path_beside(settings.socket)} user_readenv=0"
    account = [f"account [success=1 {is_root}", f"account {decides} {helper('check')}"]
    session = [
        f"session [success=3 {is_root}",
        "session [success=ignore ignore=ignore default=1] pam_exec.so quiet type=open_session "
        + helper("choose"),
        f"session optional pam_env.so conffile=/dev/null {variables}",
        f"session {decides} type=open_session {helper('adopt')}",
    ]
    first, second = (_BEGIN + "\n".join(lines) + "\n" + _END for lines in (account, session))
    return first, second


def _expand(machine: Machine, rule: str, depth: int = 0) -> Iterator[str]:
    """The rules that one stands for, without comments, and with single spaces."""
    plain = " ".join(rule.replace("\\\n", " ").partition("#")[0].split()).removeprefix("-")
    include = _INCLUDE.fullmatch(plain)
    if not include:
        yield plain
    elif depth < _DEEPEST_INCLUDE and (path := machine.at(STACK.parent / include[2])).is_file():
        for inner in _RULE.findall(path.read_text(errors="surrogateescape") + "\n"):
            rules = _expand(machine, inner, depth + 1)
            yield from (each for each in rules if each.startswith(include[1] or ""))


def _place_in_session(expanded: list[list[str]]) -> int:
    """As late as can be, since pam_systemd would take a login out of its job again.

    But before pam_env reads a file of the user's: pam_exec would give our helper, which runs as
    root, whatever LD_PRELOAD that file sets.
    """

    def reads_users_file(rule: str) -> bool:
        return "pam_env.so" in rule and "user_readenv=1" in rule

    def first(rules: list[list[str]], pattern: str) -> str | None:
        return next((it for each in rules for it in each if re.match(pattern, it, re.I)), None)

    places = [at for at, rules in enumerate(expanded) if any(map(reads_users_file, rules))]
    place = min(places, default=len(expanded))
    if rule := first(expanded, r"auth .*pam_env\.so.*user_readenv=1"):
        problem = "lets a user set the variables of programs that run as root; remove user_readenv"
    elif rule := first(expanded[place:], r"session .*pam_systemd\.so"):
        problem = "would take logins out of their jobs; move it above pam_env's user_readenv=1"
    elif rule := first(expanded[:place], r"session (sufficient|\[[^]]*=done)"):
        problem = "would let logins pass outside their jobs; make it optional"
    else:
        return place
    raise UserError(f"in {STACK} or a file that it includes, `{rule}` {problem}")
