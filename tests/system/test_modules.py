"""`module load` under each usual header, with real Environment Modules in a mount namespace."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import COMMANDS, require

PACKAGE = Path("/var/cache/nostray-tests/environment-modules")  # unpacked by .ci/run
BODY = 'module load tool\ntool "$GIVEN" "$SGE_ROOT" "$1"\nexit 3\n'
GIVEN = "a  'b' $c\nd"
JOBS = {
    "no-header": ("", ""),
    "bash": ("#!/bin/bash", ""),
    "bash-l": ("#!/bin/bash -l", ""),
    "bash-eu": ("#!/bin/bash -eu", ""),
    "env": ("#!/usr/bin/env bash", ""),
    "env-S": ("#!/usr/bin/env -S bash --login", ""),
    "sh": ("#!/bin/sh", ""),
    "sh-e": ("#!/bin/sh -e", ""),
    "S": ("", "-S /bin/bash"),
    "V-bash": ("#!/bin/bash", "-V"),
    "V-sh": ("#!/bin/sh", "-V"),
    "csh": ("#!/bin/csh", ""),
    "tcsh-f": ("#!/bin/tcsh -f", ""),
    "zsh": ("#!/bin/zsh", ""),
    "b-script": ("#!/bin/bash", "-b y"),
}
FILES = {
    "etc/profile.d/zz-site.sh": "export GIVEN=site SGE_ROOT=/old LOGIN=yes; PATH=/old:$PATH; cd /",
    "etc/csh/login.d/zz-site": "setenv GIVEN site; setenv SGE_ROOT /old; setenv LOGIN yes; cd /",
    "etc/zsh/zprofile": ". /etc/profile.d/modules.sh; . /etc/profile.d/zz-site.sh",
    "home/.profile": "false; echo $UNSET >/dev/null; readonly GUARDED=1; array=(not for dash)",
    "home/.cshrc": "if (! $?prompt) exit",
    "usr/share/modules/modulefiles/tool": "#%Module\nprepend-path PATH /usr/lib/tool",
    "usr/lib/tool/tool": "#!/bin/sh\n"
    'printf "%s|" "$@" "$PWD" "${LOGIN-no}" "$(command -v qsub)" "$(command -v ssh)"',
}
CLUSTERS = {
    "site": ("", ["--set=master.login_shell=true"]),
    "up": (". /etc/profile.d/modules.sh", []),
    "up-from-cron": ("", []),
}

pytestmark = pytest.mark.timeout(300)


def write_jobs(work):
    lines = [f"export GIVEN={shlex.quote(GIVEN)} GUARDED=2"]
    submit = "qsub -sync y -cwd -v GIVEN -N {0} -o {0}.out -e {0}.err {1}; echo $? >{0}.status"
    for name, (header, options) in JOBS.items():
        body = BODY.replace('"$GIVEN"', "$GIVEN:q") if "csh" in name else BODY
        (work / name).write_text(f"{header}\n{body}")
        (work / name).chmod(0o755)
        lines.append(submit.format(name, f"{options} ./{name} -x"))
    command = shlex.quote(BODY.replace('"$1"', "-x"))
    lines.append(submit.format("b", f"-b y {command}"))
    lines.append(
        f"qrsh -now n -cwd -v GIVEN -S /bin/bash {command} >qrsh.out; echo $? >qrsh.status"
    )
    (work / "submit").write_text("\n".join(lines))


@pytest.fixture(scope="module", params=CLUSTERS)
def outcome(request, two_users):
    require(PACKAGE.exists(), f"needs Debian's environment-modules, unpacked in {PACKAGE}")
    require(all(map(shutil.which, ("tcsh", "tclsh8.6", "zsh"))), "needs tcsh, Tcl and zsh")
    user, (before, options) = two_users[0], CLUSTERS[request.param]
    top = Path(user.pw_dir, f"modules-{request.param}")
    for name, text in FILES.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{text}\n")
        (top / name).chmod(0o755)
    write_jobs(top / "home")
    os.chown(top / "home", user.pw_uid, user.pw_gid)
    mounts = [
        *(
            f"mount -t overlay -o ro,lowerdir={top}/{it}:{PACKAGE}/{it}:/{it} overlay /{it}"
            for it in ("etc", "usr")
        ),
        f"mount --bind {top}/home {user.pw_dir}; cd {user.pw_dir}",
    ]
    as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    up = [str(COMMANDS / "nostray"), "up", "--hosts=1", "--dir=cluster", *options]
    inside = shlex.join([*as_user, "bash", "-c", f"{before}\n{shlex.join(up)} -- bash submit"])
    subprocess.run(
        ["unshare", "--mount", "--propagation=private", "sh", "-ec", "\n".join([*mounts, inside])],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": user.pw_dir},
        stdin=subprocess.DEVNULL,
        timeout=280,
        check=True,
    )
    return request.param, top / "home", user.pw_dir


@pytest.mark.parametrize("name", [*JOBS, "b", "qrsh"])
def test_the_module_loads_and_the_jobs_environment_survives(outcome, name):
    cluster, work, home = outcome
    root = f"{home}/cluster/sge"
    login = cluster == "site" or name in ("bash-l", "env-S")
    assert (work / f"{name}.out").read_text().split("|")[:-1] == [
        *(GIVEN, root, "-x", home, "yes" if login else "no"),
        *(f"{root}/bin/lx-amd64/qsub", f"{root}/utilbin/lx-amd64/ssh"),
    ], "".join(it.read_text() for it in work.glob(f"{name}.err"))
    assert (work / f"{name}.status").read_text() == "3\n"
