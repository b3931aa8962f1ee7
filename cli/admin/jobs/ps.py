"""`nostray ps`: jobs, their tasks and their process trees."""

from ....common.protocol.user_execd import ViewHost
from .. import options
from ..display import print_json, print_lines, warn
from ..host_client import view_hosts
from .trees import ids_if_all, narrowed, tree_table


def main(arguments: list[str]) -> int:
    parser = options.new_parser(
        "ps",
        "Show the running jobs on every host, with their tasks and process trees.",
        "--host node2 --user ada",
        "1 if none of the named jobs runs, 3 if a host did not answer",
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="an id, ID.TASKS, name or pattern")
    options.add_list(parser, "user", "only the jobs of these users")
    options.add_list(parser, "host", "only on these hosts")
    options.add_local(parser)
    options.add_host_timeout(parser)
    given = parser.parse_intermixed_args(arguments)
    selectors = options.selectors(given.jobs)

    request = ViewHost(jobs=ids_if_all(selectors))
    answers = view_hosts(given, request, given.hosts)
    views = [narrowed(view, selectors, given.users) for view in answers.by_host.values()]
    if given.json:
        print_json({"hosts": views, "unreachable": answers.problems})
    else:
        print_lines(tree_table(views))
    if not all(view.execd_answered for view in views):
        warn("ps", "execd does not answer, so this was read from its spool and the kernel")
    if status := answers.report_problems("ps"):
        return status
    if selectors and not any(view.runs for view in views):
        warn(
            "ps", "no such job is running; `nostray inspect JOB` also knows waiting and ended ones"
        )
        return options.FAILED
    return 0
