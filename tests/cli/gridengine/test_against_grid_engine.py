"""The same scenarios under Debian's Grid Engine and nostray give the same texts and exit codes."""

import os
import re
import shutil
import subprocess
from difflib import unified_diff
from pathlib import Path

import pytest

from tests.support import COMMANDS, require

SCRIPT = Path(__file__).with_name("scenarios.sh")
WITH_SGE = Path(__file__).parents[3] / "scripts" / "with-sge"
SITE_GROUP = ("selections", "configuration", "sums")
# The same site for both: a second queue, a licence, host groups, a project and two quotas.
SITE_SETTINGS = (
    'master.queues."all.q".parallel_environments=["mpi", "smp"]',
    'master.queues."short.q"={users=["root", "%users"], max_resources={h_rt=600, h_vmem="2G"}}',
    "master.resources.licence.total=10",
    'master.host_groups={group=["node*"], every=["@group"]}',
    "master.projects.physics.weight=2",
    'master.quotas=[{name="wide", max={slots=10}},'
    ' {name="narrow", queues=["all.q"], hosts=["@group"], max={slots=8}}]',
)
SITE_COMMANDS = r"""
add() { cat >"$PEER_DIR/input"; qconf "$@" "$PEER_DIR/input"; }
{
qconf -sc | sed '$a licence licence INT <= YES YES 0 0' | add -Mc
qconf -mattr exechost complex_values licence=10 global
qconf -au root,@users queue_short.q
qconf -sq all.q | sed -E 's/^qname.*/qname short.q/; s/^pe_list.*/pe_list NONE/
    s/^user_lists.*/user_lists queue_short.q/; s/^h_rt.*/h_rt 00:10:00/; s/^h_vmem.*/h_vmem 2G/' |
    add -Aq
printf '%s\n' 'group_name @group' 'hostlist node1' | add -Ahgrp
printf '%s\n' 'group_name @every' 'hostlist @group' | add -Ahgrp
printf '%s\n' 'name physics' 'oticket 0' 'fshare 2' 'acl NONE' 'xacl NONE' | add -Aprj
printf '{\nname %s\nenabled TRUE\nlimit users {*} %s\n}\n' wide 'to slots=10' \
    narrow 'queues all.q hosts @group to slots=8' | add -Arqs
} >/dev/null 2>&1
exec "$@"
"""
# Each group has a cluster of its own, since Grid Engine takes a second or more for every step.
GROUPS = (
    ("listings", "control", "refusals"),
    ("endings", "outputs"),
    ("waiting", "environment"),
    ("remote",),
    ("columns",),
    ("altering", "rescheduling"),
    SITE_GROUP,
)
VARYING = (
    (r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "TIME"),
    (r"\b\d+\.\d{5}\b", "PRIORITY_OR_LOAD"),
    (r" +(\d+\.\d\d|-NA-) +", " LOAD "),
    (r" +xmlns:xsd=\"[^\"]*\"", ""),
    (r" +$", ""),
)

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def transcripts(two_users):
    require(Path("/usr/lib/gridengine/sge_execd").exists(), "needs Debian's Grid Engine")
    user = two_users[0]
    script = shutil.copy(SCRIPT, user.pw_dir)
    for name in ("listings.sh", "changes.sh"):
        shutil.copy(SCRIPT.with_name(name), user.pw_dir)
    systems = {
        "sge": [WITH_SGE],
        "nostray": [COMMANDS / "nostray", "up", "--hosts=1", "--slots=16"],
    }
    site = {
        "sge": ["bash", "-c", SITE_COMMANDS, "-"],
        "nostray": [f"--set={setting}" for setting in SITE_SETTINGS],
    }
    as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
    environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PEER_HOST": "node1", "SLOTS": "16"}
    # Grid Engine runs a job again on the same host only after that host's next report.
    environment["REPORT_INTERVAL"] = "0:0:1"
    environment["STOCK"] = "1"
    runs = []
    for system, prefix in systems.items():
        for group in GROUPS:
            folder = Path(user.pw_dir, f"{system}-{group[0]}")
            folder.mkdir()
            os.chown(folder, user.pw_uid, user.pw_gid)
            more = site[system] * (group == SITE_GROUP) + ["--"] * (system == "nostray")
            child = subprocess.Popen(
                ["timeout", "300", *prefix, *more, *as_user, script, *group],
                cwd=folder,
                env={**environment, "HOME": user.pw_dir},
                stdin=subprocess.DEVNULL,
            )
            runs.append((system, group, folder, child))
    assert [child.wait() for *_, child in runs] == [0] * len(runs)
    return {
        (system, scenario): comparable(folder, scenario)
        for system, group, folder, _ in runs
        for scenario in group
    }


def comparable(folder, scenario):
    text = (folder / f"{scenario}.txt").read_text().replace(str(folder), "FOLDER")
    for pattern, replacement in VARYING:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


@pytest.mark.parametrize("scenario", [scenario for group in GROUPS for scenario in group])
def test_same_transcript(transcripts, scenario):
    theirs, ours = transcripts["sge", scenario], transcripts["nostray", scenario]
    assert "gave up waiting" not in theirs
    assert len(theirs.splitlines()) > 10
    assert ours == theirs, "".join(unified_diff(theirs.splitlines(True), ours.splitlines(True)))
