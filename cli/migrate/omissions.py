"""Reports each setting of the cell that no other step took, unless it says nothing."""

import os

from .cell import Cell, Item, is_nothing
from .default_request import cell_file
from .result import Result

# Names, measurements, and Grid Engine's tuning of its own daemons.
_ITS_OWN = """
    name qname pe_name group_name hostname load_values processors type delete_time
    execd_spool_dir xterm load_report_time max_unheard loglevel gid_range finished_jobs
    reporting_params report_variables auto_user_delete_time enforce_user jsv_allowed_mod
    login_shells nsuspend suspend_interval min_cpu_interval urgency_slots accounting_summary
    algorithm schedule_interval job_load_adjustments load_adjustment_decay_time schedd_job_info
    flush_submit_sec flush_finish_sec reprioritize_interval compensation_factor
    max_functional_jobs_to_schedule report_pjob_tickets max_pending_tasks_per_job
    share_override_tickets share_functional_shares
""".split()  # noqa: SIM905
_SAYS_NOTHING = {"0", "false", "builtin", "default", "00:00:00", "0:0:0"}
_SAME_HERE = {
    "qtype": "BATCH INTERACTIVE",
    "shell_start_mode": "unix_behavior",
    "halftime": "168",
    "queue_sort_method": "seqno",
}
_ONE_POLICY = "there is one policy: least recent usage first, with backfill"
_POLICY_KEYS = ("weight_", "usage_weight", "policy_", "half", "oticket", "auto_user_oticket")
_REASONS = {
    "shell_start_mode": "a script's #! line is obeyed, unless -S is given",
    "qtype": "every queue takes batch and interactive jobs",
    "queue_sort_method": "queues are tried in order of seq_no",
    "load_formula": "hosts take turns",
    "load_thresholds": "a job gets its slots' share of the CPU, whatever the load",
    "suspend_thresholds": "a job gets its slots' share of the CPU, whatever the load",
    "subordinate_list": "there is no preemption",
    "load_sensor": "hosts state fixed amounts; a health check can take one out",
    "jsv_url": "there are no JSV scripts; queues have maxima, defaults and user lists",
    "max_reservation": "the first job in line always has a reservation",
    "maxujobs": "write a quota on slots",
    "initial_state": "queues start enabled",
    "owner_list": "only managers control a queue",
    **dict.fromkeys(("user_lists", "xuser_lists"), "it is open to all who may use its queues"),
    "fshare": "only users and projects have weights",
    "default_project": "put -P in the user's .sge_request",
    "mailer": "mail goes through each host's sendmail",
    "min_uid": "root's jobs are refused, and no others",
}


def report_the_rest(cell: Cell, result: Result) -> None:
    items = [cell.configuration, cell.scheduler, cell.global_host]
    for kind in (cell.queues, cell.environments, cell.hosts, cell.host_configurations):
        items += kind.values()
    for name, user_list in cell.user_lists.items():
        if "entries" in user_list.untaken and user_list.take("entries"):
            result.omit(f"user list {name}", "no queue, project or quota uses it")
    for item in (*items, *cell.projects.values(), *cell.users.values(), *cell.user_lists.values()):
        _report_untaken(item, result)
    for kind_name, names, why in (
        (
            "operator",
            [it for it in cell.operators if it not in cell.managers],
            "make them a manager",
        ),
        ("calendar", cell.calendars, "disable the queue from a timer"),
        ("checkpointing environment", cell.checkpointing, "there is no checkpointing"),
    ):
        for name in names:
            result.omit(f"{kind_name} {name}", why)
    for path in map(cell_file, ("sge_qstat", "sge_aliases", "host_aliases")):
        if os.path.exists(path):
            result.omit(path, "qconf does not show it; see docs/migrating.md")


def _report_untaken(item: Item, result: Result) -> None:
    policy = []
    for key, value in item.untaken.items():
        if key in _ITS_OWN or is_nothing(value) or value.lower() in _SAYS_NOTHING:
            continue
        if _SAME_HERE.get(key) == value:
            continue
        if key.startswith(_POLICY_KEYS):
            policy.append(key)
        else:
            why = _REASONS.get(key, "there is no such setting")
            result.omit(f"{item.title}, {key} {value}", why)
    if policy:
        result.omit(f"{item.title}, {' '.join(policy)}", _ONE_POLICY)
