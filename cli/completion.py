"""`nostray completion`: shell completion, worked out from each command's own --help."""

import contextlib
import io
import re
from itertools import pairwise

from ..common.errors import UserError
from ..common.protocol.user_master import JobList, ListJobs
from .admin.host_client import cluster_hosts
from .client import Client
from .main import SUBCOMMANDS
from .main import main as run_command

_BASH = """\
_nostray() {
    mapfile -t COMPREPLY < <("$1" completion -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _nostray nostray
"""
_ZSH = """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
_nostray() {
    local -a found=(${(f)"$($words[1] completion -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    compadd -a found || _files
}
compdef _nostray nostray
"""
_SCRIPTS = {"bash": _BASH, "zsh": _ZSH}
_HELP = """\
usage: nostray completion {bash,zsh}

Print the lines that make a shell complete nostray's commands, options, jobs and hosts.

example: source <(nostray completion bash)"""
_ANSWER_SECONDS = 2.0


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--"]:
        *before, word = arguments[1:] or [""]
        for candidate in sorted(set(_candidates(before, word))):
            if candidate.startswith(word):
                print(candidate)
    elif arguments in (["-h"], ["--help"]):
        print(_HELP)
    elif len(arguments) == 1 and arguments[0] in _SCRIPTS:
        print(_SCRIPTS[arguments[0]], end="")
    else:
        raise UserError(f"name your shell: {' or '.join(_SCRIPTS)}", 2)
    return 0


def _candidates(before: list[str], word: str) -> list[str]:
    if not before:
        return list(SUBCOMMANDS)
    if before[0] not in SUBCOMMANDS or "--" in before:
        return []
    text = _help_of(before[:1])
    actions = _actions_in(text) if len(before) == 1 else []
    if before[1:] and before[1] in _actions_in(text):
        text, before = _help_of(before[:2]), before[1:]
    usage = text.partition("\n\n")[0]
    has_operand = any(
        not (it.startswith("-") or _value_of(last, text)) for last, it in pairwise(before)
    )
    if has_operand and "[--] COMMAND" in usage:  # the rest is that command's
        return []
    if word.startswith("-"):
        return ["--help", *re.findall(r"(?:^ +|, |\[|\| )(--[a-z][a-z0-9-]*)", text, re.MULTILINE)]
    if value := _value_of(before[-1], text):
        return _names_of(value)
    operand = r"\b(JOB|HOST) ?\.\.\." if has_operand else r"\b(JOB|HOST)\b"
    found = re.search(operand, re.sub(r"\[-[^\]]*\]", "", usage))
    return actions + (_names_of(found[1]) if found else [])


def _value_of(option: str, text: str) -> str:
    """What the help calls it. Empty for a flag, or a word that is no option."""
    found = re.search(rf"(?:^ +|\[|\| ){re.escape(option)} (\w+)", text, re.MULTILINE)
    return found[1] if found and option.startswith("-") else ""


def _help_of(words: list[str]) -> str:
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as text:
        with contextlib.suppress(SystemExit):
            run_command("nostray", [*words, "--help"])
        text.seek(0)
        return text.read()


def _actions_in(text: str) -> list[str]:
    """The words that make another command of it, as in `setup node` and `hosts admit`."""
    found = re.search(
        r"(?:\[-h\]|completion) \{([a-z,-]+)\}|own --help: ([a-z, -]+)", " ".join(text.split())
    )
    return re.findall(r"[a-z-]+", found[1] or found[2]) if found else []


def _names_of(kind: str) -> list[str]:
    """Numbers and host names only, which no shell can take for anything else."""
    try:
        if kind == "HOST":
            return [row.host for row in cluster_hosts([])]
        if kind == "JOB":
            jobs = Client().ask(ListJobs(), JobList, _ANSWER_SECONDS)
            return [str(row.job) for row in jobs.rows]
    except UserError:
        pass
    return []
