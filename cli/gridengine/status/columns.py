"""What -ext, -urg and -pri add to a job's line. There are no tickets or urgency, so those are 0."""

from ....common.text import printable
from ..shared.formats import leaves, table_time
from .entries import Entry, is_finished

_NOTHING = "0.00000"


class Columns:
    def __init__(self, *, extended: bool = False, urgency: bool = False, priority: bool = False):
        self.extended, self.urgency, self.priority = extended, urgency, priority
        self.has_time = not extended or urgency or priority

    @property
    def titles(self) -> str:
        return (
            "job-ID  prior   "
            + "nurg    " * (self.urgency or self.priority)
            + "npprior " * self.priority
            + "ntckts  " * (self.extended or self.priority)
            + "urg      rrcontr  wtcontr  dlcontr  " * self.urgency
            + " ppri " * self.priority
            + "name       user         "
            + "project          department " * self.extended
            + "state "
            + "submit/start at     " * self.has_time
            + " deadline           " * self.urgency
            + "cpu        mem     io      tckts ovrts otckt ftckt stckt share " * self.extended
        )

    def cells(self, entry: Entry) -> str:
        row = entry.row
        # Clients count fields, so a user name from a directory service must not split in two.
        name, owner = (printable(text).replace(" ", "_") for text in (row.name, row.owner))
        text = f"{row.job:7} {entry.priority} "
        text += f"{_NOTHING} " * (self.urgency or self.priority)
        text += f"{entry.priority} " * self.priority
        text += f"{_NOTHING} " * (self.extended or self.priority)
        text += "       0 " * 4 * self.urgency + f"{row.priority:5} " * self.priority
        text += f"{name:10.10} {owner:12.12} "
        if self.extended:
            text += f"{printable(row.project).replace(' ', '_') or 'NA':16.16} defaultdep "
        text += f"{row.state:5} "
        if self.has_time:
            text += f"{table_time(row.started_at or row.submitted_at)} "
        text += " " * 20 * self.urgency
        if entry.continues:
            text = " " * len(text)
        return text + _usage_cells(entry) if self.extended else text

    def priority_leaves(self, entry: Entry) -> list[str]:
        lines = leaves(JAT_ntix=_NOTHING) if self.extended or self.priority else []
        if self.priority:
            lines += leaves(JB_nppri=entry.priority)
        if self.urgency or self.priority:
            lines += leaves(JB_nurg=_NOTHING)
        if self.urgency:
            lines += leaves(JB_rrcontr=0, JB_wtcontr=0, JB_dlcontr=0)
        return lines + leaves(JB_priority=entry.row.priority) if self.priority else lines

    def usage_leaves(self, entry: Entry) -> list[str]:
        if not self.extended:
            return []
        lines = []
        if usage := entry.usage:
            lines += leaves(cpu_usage=f"{usage.cpu:.5f}", mem_usage=f"{usage.mem:.5f}")
            lines += leaves(io_usage=f"{usage.io:.5f}")
        lines += leaves(tickets=0, JB_override_tickets=0, JB_jobshare=0)
        return lines + leaves(otickets=0, ftickets=0, stickets=0, JAT_share=_NOTHING)


def _usage_cells(entry: Entry) -> str:
    if usage := entry.usage:
        minutes, seconds = divmod(int(usage.cpu), 60)
        days, hours = divmod(minutes // 60, 24)
        text = f"{days}:{hours:02}:{minutes % 60:02}:{seconds:02} {usage.mem:.5f} {usage.io:.5f} "
    else:
        text = "NA         NA      NA      " if entry.host else " " * 27
    return text + ("   NA " * 5 + "   NA " if is_finished(entry.row) else "    0 " * 5 + "0.00  ")
