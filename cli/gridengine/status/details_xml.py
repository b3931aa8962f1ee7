"""`qstat -j -xml`."""

from ....common.protocol.jobs import TaskRange
from ....common.protocol.user_master import JobDetail
from ....common.units import parse_number, parse_size
from ..shared.formats import branch, leaves, requests, table_time
from .details import program_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .usage import LiveUsage

_IDLE, _RUNNING = 0, 128  # of JAT_status


def detail_element(detail: JobDetail, usage: "dict[str, LiveUsage]") -> list[str]:
    spec, owner = detail.spec, detail.owner
    program, arguments = program_of(spec)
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
    for kind, resources in (("hard", spec.resources), ("soft", spec.soft_resources)):
        items = [_request(name, text) for name, text in requests(resources).items()]
        lines += _list(f"JB_{kind}_resource_list", "qstat_l_requests", items)
    items = [leaves(QR_name=queue) for queue in spec.queues]
    lines += _list("JB_hard_queue_list", "destin_ident_list", items)
    items = [leaves(VA_variable=name, VA_value=value) for name, value in spec.environment.items()]
    lines += _list("JB_env_list", "job_sublist", items)
    lines += _list("JB_job_args", "element", [leaves(ST_name=word) for word in arguments])
    items = [leaves(JRE_job_number=job) for job in detail.waits_for]
    lines += _list("JB_jid_predecessor_list", "job_predecessors", items)
    lines += _list("JB_ja_tasks", "ulong_sublist", _tasks(detail, usage))
    lines += leaves(JB_execution_time=int(spec.not_before or 0))
    array = spec.array or TaskRange(first=1, last=1)
    tasks = leaves(RN_min=array.first, RN_max=array.last, RN_step=array.step)
    lines += _list("JB_ja_structure", "task_id_range", [tasks])
    lines += leaves(JB_ja_task_concurrency=spec.max_running or 0)
    return branch("element", lines)


def _list(tag: str, item_tag: str, items: list[list[str]]) -> list[str]:
    return branch(tag, [line for item in items for line in branch(item_tag, item)]) if items else []


def _request(name: str, text: str) -> list[str]:
    try:
        amount = parse_number(text) or parse_size(text)
    except ValueError:
        amount = 0
    return leaves(CE_name=name, CE_stringval=text, CE_doubleval=f"{amount:.6f}")


def _tasks(detail: JobDetail, usage: "dict[str, LiveUsage]") -> list[list[str]]:
    """Those that run or are in error. Clients take a job with none for waiting."""
    tasks = []
    for row in detail.rows:
        if row.run:
            lines = leaves(JAT_status=_RUNNING, JAT_task_number=row.run.array_index or 1)
            amounts = vars(usage[row.run]).items() if row.run in usage else ()
            items = [leaves(UA_name=name, UA_value=f"{amount:.6f}") for name, amount in amounts]
            lines += _list("JAT_scaled_usage_list", "scaled", items)
            tasks.append(lines + leaves(JAT_start_time=int(row.started_at or 0)))
    for error in detail.errors:
        text = f"{table_time(error.at)} [{detail.owner.uid}:0]: error: {error.text}"
        lines = leaves(JAT_status=_IDLE, JAT_task_number=error.task or 1)
        message = leaves(QIM_type=1, QIM_message=text)
        tasks.append(lines + _list("JAT_message_list", "ulong_sublist", [message]))
    return tasks
