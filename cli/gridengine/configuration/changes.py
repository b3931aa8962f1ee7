"""For each option of `qconf` that would change something, what to do in its place."""

from ..shared.command import UsageError

_RELOAD = "in master.toml, then run `systemctl reload nostray-master`"
_SHARES = f"edit user_weights, or weight in [projects.NAME], {_RELOAD}"
_ADMIT = "`nostray hosts` admits and revokes hosts, and each may submit and administer"
# By the letters after -a, -d or -m, which may be capitals.
_BY_OBJECT = {
    "q": f"edit [queues.NAME] {_RELOAD}",
    "p": f"edit [parallel_environments.NAME] {_RELOAD}",
    "c": f"edit [resources.NAME] {_RELOAD}",
    "hgrp": f"edit [host_groups] {_RELOAD}",
    "prj": f"edit [projects.NAME] {_RELOAD}",
    "rqs": f"edit [[quotas]] {_RELOAD}",
    "u": f"edit users in [queues.NAME] or [projects.NAME] {_RELOAD}",
    "m": f"edit managers {_RELOAD}",
    "o": f"there are no operators; edit managers {_RELOAD}",
    "conf": f"edit a host's execd.toml, or the cluster's settings {_RELOAD}",
    "e": f"edit slots or [resources] in the host's execd.toml; for global, a total {_RELOAD}",
    "h": _ADMIT,
    "s": _ADMIT,
    "cal": "there are no calendars; have a timer run `qmod -d` and `qmod -e`",
    "ckpt": "there is no checkpointing",
    **dict.fromkeys(("user", "stree", "stnode", "sconf"), _SHARES),
}
_BY_OBJECT["ul"] = _BY_OBJECT["u"]
# The objects of -mattr and its kin.
_LONG_NAMES = {
    "queue": "q",
    "exechost": "e",
    "pe": "p",
    "ckpt": "ckpt",
    "hostgroup": "hgrp",
    "resource_quota": "rqs",
}
_OTHERS = {
    "-km": "run `systemctl stop nostray-master`",
    "-ks": "the master schedules; run `qmod -d '*'` to start no more jobs",
    "-ke": "run `systemctl stop nostray-execd` on the host",
    "-kej": "run `nostray drain HOST`, and end its jobs with `nostray kill`",
    "-kec": "there are no event clients",
    "-kt": "the master has no threads to stop",
    "-at": "the master has no threads to start",
    "-cq": "end the queue's jobs with `qdel`",
    "-clearusage": f"past usage fades by itself; {_SHARES}",
    "-tsm": "`qstat -j` says why jobs wait",
}


def refuse_change(words: list[str]) -> None:
    """Returns if `words` do not start with such an option."""
    option, name = words[0], ""
    if option == "-purge" or option[2:] == "attr":
        name = _LONG_NAMES.get("".join(words[1:2]), "conf")
    elif option[:2].lower() in ("-a", "-d", "-m"):
        name = option[2:]
    if remedy := _OTHERS.get(option) or _BY_OBJECT.get(name):
        raise UsageError(f"{option}: this qconf only shows; {remedy}")
