"""The prolog and the epilog lie in the run's container, and are not held to the job's limits."""

from ...common.protocol.execd_shepherd import Launch
from .step import Step, TaskStart


class HostHooks(Step):
    """A prolog that failed for the job's own limits would take every host out in turn."""

    def fit(self, launch: Launch, start: TaskStart) -> Launch:
        if start.is_host_hook:
            start.run_container.lift_limits()
        elif start.after_prolog:
            start.run_container.set_limits(start.allocation.dispatch.limits)
        return launch
