"""`qstat -j`: everything about one unfinished job, as text or XML."""

import time

from ....common.protocol.jobs import JobSpec
from ....common.protocol.user_master import JobDetail
from ....common.text import printable
from ..shared.formats import RULE, branch, full_range, leaves, slot_range, table_time
from ..shared.output_files import files_of_running

_ORIGIN_KEYS = ("home", "log_name", "path", "shell", "tz", "workdir")


def detail_lines(detail: JobDetail, usage: list[str]) -> list[str]:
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
    lines += usage
    for error in detail.errors:
        text = f"{table_time(error.at)} [{owner.uid}:0]: error: {error.text}"
        lines.append(f"error reason {error.task or 1:10}:      {printable(text)}")
    lines += _block("scheduling info:", _scheduling_notes(detail))
    for autopsy in detail.autopsies:
        lines += _block("hang warning:", autopsy.expandtabs().splitlines())
    return lines


def spec_lines(spec: JobSpec) -> list[str]:
    program, arguments = _program(spec)
    lines = _lines(
        ("execution_time", time.ctime(spec.not_before) if spec.not_before else ""),
        ("account", spec.account),
        ("cwd", spec.directory or b""),
        ("merge", "y" if spec.join_streams else ""),
        ("stderr_path_list", _paths(spec.stderr, b"NONE:")),
        ("hard resource_list", ",".join(map("=".join, spec.resources.items()))),
        ("soft resource_list", ",".join(map("=".join, spec.soft_resources.items()))),
        ("notify", str(spec.notify).upper()),
        ("job_name", spec.name),
        ("stdout_path_list", _paths(spec.stdout, b"NONE:")),
        ("stdin_path_list", _paths(spec.stdin, b"NONE:")),
        ("priority", str(spec.priority or "")),
        ("jobshare", "0"),
        ("hard_queue_list", ",".join(spec.queues)),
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
        ("project", spec.project),
        ("job-array tasks", full_range(spec.array) if spec.array else ""),
        ("maximum concurrency", str(spec.max_running or "")),
        ("binding", f"set linear:{spec.bind_cores}" if spec.bind_cores else ""),
        ("ja_ad_predecessor_list (req)", ",".join(spec.after_tasks)),
        ("jid_predecessor_list (req)", ",".join(spec.after_jobs)),
    )


def _program(spec: JobSpec) -> tuple[bytes, list[bytes]]:
    if spec.script_path or not spec.words:
        return spec.script_path, spec.words
    return spec.words[0], spec.words[1:]


def _paths(paths: dict[str, bytes], prefix: bytes) -> bytes:
    return b",".join(prefix + f"{host or 'NONE'}:".encode() + path for host, path in paths.items())


def _lines(*fields: tuple[str, str | bytes]) -> list[str]:
    return [f"{key + ':':27} {printable(value)}" for key, value in fields if value]


def _block(title: str, texts: list[str]) -> list[str]:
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


def detail_element(detail: JobDetail) -> list[str]:
    spec, owner = detail.spec, detail.owner
    program, arguments = _program(spec)
    lines = leaves(
        JB_job_number=detail.job,
        JB_submission_time=int(detail.submitted_at),
        JB_owner=owner.name,
        JB_uid=owner.uid,
        JB_group=owner.group,
        JB_gid=owner.gid,
        JB_account=spec.account,
        JB_merge_stderr=str(spec.join_streams).lower(),
        JB_notify=str(spec.notify).lower(),
        JB_job_name=spec.name,
        JB_script_file=program,
        JB_priority=spec.priority + 1024,
    )
    if spec.directory:
        lines += leaves(JB_cwd=spec.directory)
    if spec.project:
        lines += leaves(JB_project=spec.project)
    if spec.parallel:
        lines += leaves(JB_pe=spec.parallel.pattern)
        slots = leaves(RN_min=spec.parallel.least, RN_max=spec.parallel.most or 9999999, RN_step=1)
        lines += _list("JB_pe_range", "ranges", [slots])
    for tag, paths in (("JB_stdout_path_list", spec.stdout), ("JB_stderr_path_list", spec.stderr)):
        items = [leaves(PN_path=path, PN_host=host) for host, path in paths.items()]
        lines += _list(tag, "path_list", items)
    items = [leaves(CE_name=name, CE_stringval=value) for name, value in spec.resources.items()]
    lines += _list("JB_hard_resource_list", "qstat_l_requests", items)
    items = [leaves(QR_name=queue) for queue in spec.queues]
    lines += _list("JB_hard_queue_list", "destin_ident_list", items)
    items = [leaves(VA_variable=name, VA_value=value) for name, value in spec.environment.items()]
    lines += _list("JB_env_list", "job_sublist", items)
    lines += _list("JB_job_args", "element", [leaves(ST_name=word) for word in arguments])
    if array := spec.array:
        tasks = leaves(RN_min=array.first, RN_max=array.last, RN_step=array.step)
        lines += _list("JB_ja_structure", "task_id_range", [tasks])
    return branch("element", lines)


def _list(tag: str, item_tag: str, items: list[list[str]]) -> list[str]:
    return branch(tag, [line for item in items for line in branch(item_tag, item)]) if items else []
