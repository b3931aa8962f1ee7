"""Names the files that a job writes to, as this host sees them."""

import os
import pwd

from ....common.ids import RunId
from ....common.jobs.job_paths import JobPaths, resolve, working_directory
from ....common.protocol.jobs import OutputFiles, User
from ....common.protocol.user_master import JobDetail

_RUNS_NAMED = 10


def files_of_running(detail: JobDetail) -> dict[RunId, list[bytes]]:
    """Of its first few runs. A task that waits has no host yet, which its paths may name."""
    heads = [(row.run, next(iter(row.hosts))) for row in detail.rows if row.run and row.hosts]
    spec, owner = detail.spec, detail.owner
    return {
        run: files_of(JobPaths(spec, owner, run, head).output_files(), owner)
        for run, head in heads[:_RUNS_NAMED]
    }


def files_of(output: OutputFiles | None, owner: User) -> list[bytes]:
    """The file for stdout, and then that for stderr if it is another."""
    if output is None:
        return []
    try:
        home = os.fsencode(pwd.getpwuid(owner.uid).pw_dir) or b"/"
    except KeyError:
        home = b"/"
    directory = working_directory(output.directory, home)
    pairs = zip(output.paths, output.default_names, strict=True)
    files = [resolve(directory, home, path, name, os.path.isdir) for path, name in pairs]
    return list(dict.fromkeys(files))
