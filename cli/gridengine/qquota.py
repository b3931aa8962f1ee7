"""qquota: how much users hold of each quota."""

from ...common.protocol.user_master import ListQuotas, QuotaList, QuotaRow
from ...common.text import printable
from ..client import Client
from .shared.command import command, read_options
from .shared.formats import branch, document, escaped, leaf, print_lines, size_text
from .shared.values import parse_list

_USAGE = """[options]
Lists the quotas of which you hold some. qconf -srqs has them all.
Example: qquota -u '*'

  -u USER,...     those of these users; '*' is everyone
  -l NAME,...     only for these resources
  -q QUEUE,...    only those that bind jobs in these queues
  -h HOST,...     the same, on these hosts or @groups
  -P PROJECT,...  the same, in these projects
  -pe NAME,...    the same, in these parallel environments
  -xml            print XML"""
_ARITIES = {**dict.fromkeys(("-h", "-l", "-P", "-pe", "-q", "-u"), 1), "-xml": 0}


@command("qquota", _USAGE)
def main(arguments: list[str]) -> int:
    given = {key: parse_list(*it) for key, it in read_options(arguments, _ARITIES).items()}
    client = Client()
    pages = client.pages(ListQuotas(users=given.get("-u", [])), QuotaList)
    rows = [row for page in pages for row in page.rows]
    if given.keys() - {"-u", "-xml"}:
        rows = _narrowed(client, rows, given)
    if "-xml" in given:
        print_lines(document("qquota_result", [line for row in rows for line in _element(row)]))
    elif rows:
        print_lines(
            ["resource quota rule limit                filter", "-" * 80, *map(_line, rows)]
        )
    return 0


def _narrowed(client: Client, rows: list[QuotaRow], given: dict[str, list[str]]) -> list[QuotaRow]:
    from ...master.model.matching.patterns import matches_any
    from ...master.model.resources import full_names
    from .configuration.cell import Cell, check_option

    cell = Cell(client)
    settings = cell.settings
    check_option([it for option in ("-h", "-P", "-q") for it in given.get(option, [])])
    queues = {str(it) for it in settings.queues if matches_any(given.get("-q", ["*"]), it)}
    if "-pe" in given:
        queues &= cell.with_environment(given["-pe"])
    hosts = [
        it.host for it in cell.cluster.hosts if settings.names_host(given.get("-h", []), it.host)
    ]
    projects = [it for it in settings.projects if matches_any(given.get("-P", []), it)]
    names = full_names(dict.fromkeys(given.get("-l", [])))
    resources = {"memory" if settings.is_memory(name) else name for name in names}

    def is_wanted(row: QuotaRow) -> bool:
        return (
            ("-l" not in given or row.resource in resources)
            and any(matches_any(row.queues or ["*"], it) for it in queues)
            and (
                "-h" not in given
                or any(settings.names_host(row.hosts or ["*"], it) for it in hosts)
            )
            and (
                "-P" not in given or any(matches_any(row.projects or ["*"], it) for it in projects)
            )
        )

    return list(filter(is_wanted, rows))


def _amounts(row: QuotaRow) -> list[str]:
    return [size_text(it) if row.is_size else f"{it:.0f}" for it in (row.used, row.limit)]


def _filters(row: QuotaRow) -> dict[str, list[str]]:
    return {"users": [row.user], "projects": row.projects, "queues": row.queues, "hosts": row.hosts}


def _line(row: QuotaRow) -> str:
    filters = " ".join(f"{key} {','.join(names)}" for key, names in _filters(row).items() if names)
    limit = f"{row.resource}={'/'.join(_amounts(row))}"
    return printable(f"{row.quota + '/1':18} {limit:20} {filters}")


def _element(row: QuotaRow) -> list[str]:
    lines = [leaf(key, name) for key, names in _filters(row).items() for name in names]
    used, limit = _amounts(row)
    lines.append(f'<limit resource="{escaped(row.resource)}" limit="{limit}" value="{used}"/>')
    return branch("qquota_rule", lines, name=f"{row.quota}/1")
