"""Where an installed host keeps things."""

from pathlib import Path

EXECD_CONFIG = Path("/etc/nostray/execd.toml")
EXECD_KEY = Path("/etc/nostray/execd.key")
MASTER_CONFIG = Path("/etc/nostray/master.toml")
MASTER_STATE = Path("/var/lib/nostray-master")  # the unit's StateDirectory
HOSTS = Path("/etc/nostray/hosts")
UNITS = Path("/etc/systemd/system")
PROFILE = Path("/etc/profile.d/nostray.sh")
NEEDRESTART = Path("/etc/needrestart/conf.d/nostray.conf")
TMPFILES = Path("/etc/tmpfiles.d/nostray.conf")
SYSUSERS = Path("/etc/sysusers.d/nostray.conf")
MASTER_FILES = {
    "database": str(MASTER_STATE / "master.db"),
    "key_file": str(MASTER_STATE / "master.key"),
    "hosts_dir": str(HOSTS),
}

MASTER_UNIT = "nostray-master.service"
EXECD_UNIT = "nostray-execd.service"
HOLDER_UNIT = "nostray-jobs.service"
HOLDER_CGROUP = f"/system.slice/{HOLDER_UNIT}"
