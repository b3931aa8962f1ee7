"""`qstat -j`: everything about one unfinished job, as text."""

import time

from ....common.protocol.jobs import JobSpec
from ....common.protocol.user_master import JobDetail
from ....common.text import printable
from ..shared.formats import RULE, binding, full_range, request_list, slot_range, table_time
from ..shared.output_files import files_of_running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .usage import LiveUsage

_ORIGIN_KEYS = ("home", "log_name", "path", "shell", "tz", "workdir")


def detail_lines(detail: JobDetail, usage: "dict[str, LiveUsage]") -> list[str]:
    spec, owner = detail.spec, detail.owner
    origin = [
        (f"sge_o_{key}", spec.origin.get(f"SGE_O_{key.replace('_', '').upper()}".encode(), b""))
        for key in _ORIGIN_KEYS
    ]
    lines = [RULE]
    lines += _lines(
        ("job_number", str(detail.job)),
        ("exec_file", f"job_scripts/{detail.job}" if spec.script_path else ""),
        ("submission_time", time.ctime(detail.submitted_at)),
        ("owner", owner.name),
        ("uid", str(owner.uid)),
        ("group", owner.group),
        ("gid", str(owner.gid)),
        *origin,
        ("sge_o_host", detail.submit_host),
    )
    lines += spec_lines(spec)
    lines += _lines(("jid_predecessor_list", ",".join(map(str, detail.waits_for))))
    for run, files in files_of_running(detail).items():
        for key, path in zip(("stdout_file", "stderr_file"), files, strict=False):
            lines.append(f"{key} {run.array_index or 1:10}:     {printable(path)}")
    for row in detail.rows:
        if row.run and row.run in usage:
            lines.append(f"usage {row.run.array_index or 1:9}:            {usage[row.run]}")
    for error in detail.errors:
        text = f"{table_time(error.at)} [{owner.uid}:0]: error: {error.text}"
        lines.append(f"error reason {error.task or 1:10}:      {printable(text)}")
    lines += block("scheduling info:", _scheduling_notes(detail))
    for autopsy in detail.autopsies:
        lines += block("hang warning:", autopsy.expandtabs().splitlines())
    return lines


def spec_lines(spec: JobSpec) -> list[str]:
    program, arguments = program_of(spec)
    lines = _lines(
        ("execution_time", time.ctime(spec.not_before) if spec.not_before else ""),
        ("account", spec.account),
        ("cwd", spec.directory or b""),
        ("merge", "y" if spec.join_streams else ""),
        ("stderr_path_list", _paths(spec.stderr, b"NONE:")),
        ("hard resource_list", request_list(spec.resources)),
        ("soft resource_list", request_list(spec.soft_resources)),
        ("mail_options", spec.mail_events),
        ("mail_list", ",".join(spec.mail_to)),
        ("notify", str(spec.notify).upper()),
        ("job_name", spec.name),
        ("stdout_path_list", _paths(spec.stdout, b"NONE:")),
        ("stdin_path_list", _paths(spec.stdin, b"NONE:")),
        ("priority", str(spec.priority or "")),
        ("jobshare", "0"),
        ("hard_queue_list", ",".join(spec.queues)),
        ("master hard queue_list", ",".join(spec.master_queues)),
        ("restart", {True: "y", False: "n", None: ""}[spec.rerunnable]),
        ("shell_list", _paths(spec.shell, b"")),
        ("env_list", b",".join(map(b"=".join, spec.environment.items()))),
        ("job_args", b",".join(arguments)),
        ("script_file", program),
    )
    if parallel := spec.parallel:
        pattern = printable(parallel.pattern)
        lines.append(f"parallel environment:  {pattern} range: {slot_range(parallel)}")
    return lines + _lines(
        ("context", ",".join(map("=".join, spec.context.items()))),
        ("project", spec.project),
        ("job-array tasks", full_range(spec.array) if spec.array else ""),
        ("maximum concurrency", str(spec.max_running or "")),
        ("binding", binding(spec) if spec.bind_cores or spec.bind_slots else ""),
        ("ja_ad_predecessor_list (req)", ",".join(spec.after_tasks)),
        ("jid_predecessor_list (req)", ",".join(spec.after_jobs)),
    )


def program_of(spec: JobSpec) -> tuple[bytes, list[bytes]]:
    if spec.script_path or not spec.words:
        return spec.script_path, spec.words
    return spec.words[0], spec.words[1:]


def _paths(paths: dict[str, bytes], prefix: bytes) -> bytes:
    return b",".join(prefix + f"{host or 'NONE'}:".encode() + path for host, path in paths.items())


def _lines(*fields: tuple[str, str | bytes]) -> list[str]:
    return [f"{key + ':':27} {printable(value)}" for key, value in fields if value]


def block(title: str, texts: list[str]) -> list[str]:
    return [f"{'' if at else title:28}{printable(text)}" for at, text in enumerate(texts)]


def _scheduling_notes(detail: JobDetail) -> list[str]:
    notes = list(detail.why_waiting)
    for row in detail.rows:
        if row.run and row.unconfirmed:
            hosts = ", ".join(row.unconfirmed)
            notes.append(f"{row.run.label} is ending, and is not yet confirmed gone on {hosts}")
        for host, processes in row.stuck.items():
            notes += [
                f"SIGKILL has not ended process {each.pid} ({each.command}) on {host}: "
                f"state {each.state}, waiting in {each.wait_channel or 'an unknown place'}"
                for each in processes
            ]
    return notes
