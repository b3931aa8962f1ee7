"""The manual's steps, as root, for a master that runs as another user."""

import re
import subprocess
from pathlib import Path

from nostray.cli.setup.paths import MASTER_STATE
from tests.cluster import Cluster
from tests.support import COMMANDS, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "master.md"


def test_the_manuals_steps_restore_a_backup_and_keep_what_a_job_holds(two_users):
    user, asks = two_users[0], ("-l", "gpu=1")
    with Cluster(hosts=1, settings=['execd.gpus=["0"]'], user=user) as cluster:
        backup = cluster.root / "backup.db"
        config = cluster.dir / "master.toml"
        subprocess.run([COMMANDS / "nostray", "backup", "--config", config, backup], check=True)
        first = cluster.submit("echo up; until [ -e gate ]; do sleep 0.05; done", *asks)
        cluster.wait_for_output(first, "up")

        steps = re.search(r"systemctl stop nostray-master\n.*?\n\n", MANUAL.read_text(), re.DOTALL)
        stop, *copy, start, restore = (line.strip() for line in steps[0].strip().splitlines())
        assert start == stop.replace("stop", "start")
        cluster.kill("master")
        script = "\n".join(copy).replace(str(MASTER_STATE), str(cluster.dir))
        script = script.replace(" nostray ", f" {user.pw_name} ").replace("BACKUP", str(backup))
        subprocess.run(["sh", "-ec", script], check=True)
        cluster.revive("master")
        cluster.run(*restore.split())

        def states():
            rows = [line.split() for line in cluster.run("qstat").stdout.splitlines()[2:]]
            return {int(row[0]): row[4] for row in rows}

        wait_until(lambda: states() == {first: "r"}, "the run to be adopted")
        second = cluster.submit("true", *asks)
        cluster.run("qrsh", "true")
        assert states() == {first: "r", second: "qw"}
        assert "sick" not in cluster.run("nostray", "hosts").stdout
        (cluster.work / "gate").touch()
        cluster.run("nostray", "wait", first, second)
