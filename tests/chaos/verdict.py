"""Compares the accounting with what qsub promised and with what the jobs themselves wrote."""

from collections import Counter, defaultdict

from nostray.common.protocol.tasks import Reason


def judge(jobs, ledger, records, lost_shepherds):
    """Yields each breach. `ledger` holds (start or end, name, task); records are qacct's."""
    written = Counter(ledger)
    for (event, name, task), times in written.items():
        if event == "start" and times > 1:
            yield f"{name} task {task} ran {times} times"
    by_task = defaultdict(list)
    for record in records:
        by_task[record.name, record.run.array_index].append(record)
    for job in jobs:
        for task in job.tasks:
            began, ended = (written[event, job.name, str(task)] for event in ("start", "end"))
            accounts, which = by_task[job.name, task], f"{job.name} (id {job.id}) task {task}"
            if len(accounts) > 1:
                yield f"{which} was accounted {len(accounts)} times"
            elif not accounts and (began or (job.id and not job.doomed)):
                yield f"{which} was lost"
            elif accounts and not _is_true(accounts[0], job, ended, lost_shepherds):
                yield f"{which} has no cause to end with {accounts[0].result}"


def _is_true(record, job, ended, lost_shepherds):
    result, attacked = record.result, record.run.label in lost_shepherds
    if result.reason == Reason.EXIT:
        lost_a_slave = attacked and job.kind == "parallel" and result.exit_code == 1
        return bool(ended) and (result.exit_code == job.exit_code or lost_a_slave)
    return {Reason.DELETED: job.doomed, Reason.SHEPHERD_LOST: attacked}.get(result.reason, False)
