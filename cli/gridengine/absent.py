"""Grid Engine's commands that nostray lacks. Left off PATH, another installation's would run."""

from ...common.errors import UserError

_RESERVATIONS = "there are no advance reservations; `qmod -d` keeps a queue free"
_MAKE = "run `make -j $NSLOTS` in a job with `-pe smp N`"
_REMEDIES = {
    "qevent": "`nostray wait` and `qsub -sync y` wait for jobs",
    "qmake_sge": _MAKE,
    "qmon": "`nostray top` watches hosts and jobs, and master.toml holds the configuration",
    "qping": "`nostray status` and `nostray doctor` check the daemons",
    "qrdel": _RESERVATIONS,
    "qrstat": _RESERVATIONS,
    "qrsub": _RESERVATIONS,
    "qsched": "`qstat -j` says why jobs wait",
    "qsh": "`qlogin` and `qrsh` give a shell, without X11",
    "qstatus": "use `qstat` or `nostray ps`",
    "qtcsh": "start each command with `qrsh`",
}
_NOT_FOUND = 127

# Qt has a qmake too, which a job must still find. Only Grid Engine's is in a folder bin/lx*.
QMAKE_SCRIPT = f"""\
#!/bin/sh
set -f
IFS=:
for folder in $PATH; do
    case $folder in */bin/lx* | '') continue ;; esac
    [ -f "$folder/qmake" ] && [ -x "$folder/qmake" ] && ! [ "$folder/qmake" -ef "$0" ] &&
        exec "$folder/qmake" "$@"
done
echo 'qmake: nostray does not have this Grid Engine command; {_MAKE}' >&2
exit {_NOT_FOUND}
"""


def refusal(name: str) -> UserError:
    text = f"nostray does not have this Grid Engine command; {_REMEDIES[name]}"
    return UserError(text, _NOT_FOUND)
