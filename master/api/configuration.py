"""The settings as any user may see them, for `qconf` and for picking queues."""

from ...common.records import encode
from ..model.config import MasterSettings

_PUBLIC = (
    *("managers", "allow_root", "projects", "queues", "parallel_environments", "resources"),
    *("required_resources", "host_groups", "quotas", "user_weights", "lost_after", "reschedule"),
    *("lease", "max_jobs", "max_jobs_per_user", "max_array_tasks"),
)
_WITHHELD = {"database": "/", "key_file": "/", "hosts_dir": "/"}  # a reader needs some value
_latest: list[tuple[MasterSettings, bytes]] = []


def public_settings(settings: MasterSettings) -> bytes:
    """Encoded once for each reload. The limit on the file's size bounds it."""
    if not _latest or _latest[0][0] is not settings:
        shown = {name: it for name, it in vars(settings).items() if name in _PUBLIC}
        _latest[:] = [(settings, encode(MasterSettings(**_WITHHELD, **shown)))]  # type: ignore[arg-type]
    return _latest[0][1]
