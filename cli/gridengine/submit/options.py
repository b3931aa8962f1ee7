"""The options of qsub and qrsh, and how later ones combine with earlier ones."""

import os

from ....common.protocol.jobs import JobSpec
from ..shared import values
from ..shared.command import UsageError, take_option

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..shared.command import Option

UNKNOWN_OPTION, STRAY_WORD, BAD_VALUE = 2, 5, 7  # Grid Engine's exit codes

# Each sets one field of the JobSpec from one value, and replaces what was there.
_FIELDS: "dict[str, tuple[str, Callable[[str], object]]]" = {
    "-A": ("account", str),
    "-N": ("name", str),
    "-P": ("project", str),
    "-S": ("shell", values.parse_paths),
    "-a": ("not_before", values.parse_moment),
    "-e": ("stderr", values.parse_paths),
    "-i": ("stdin", values.parse_paths),
    "-j": ("join_streams", values.parse_switch),
    "-masterq": ("master_queues", values.parse_list),
    "-o": ("stdout", values.parse_paths),
    "-p": ("priority", values.parse_priority),
    "-r": ("rerunnable", values.parse_switch),
    "-shell": ("use_shell", values.parse_switch),
    "-t": ("array", values.parse_task_range),
    "-tc": ("max_running", values.parse_count),
}
_FIELD_FLAGS = {"-h": ("hold", True), "-notify": ("notify", True), "-noshell": ("use_shell", False)}
_LISTS = {"-M": "mail_to", "-hold_jid": "after_jobs", "-hold_jid_ad": "after_tasks"}
_CONTEXT = ("-ac", "-dc", "-sc")
# Paths and variables may be any bytes.
_TEXTS = ("-A", "-M", "-N", "-P", "-l", "-masterq", "-pe", "-q", *_LISTS, *_CONTEXT)
_SWITCHES = ("-b", "-now", "-pty", "-sync")
_FLAGS = ("-V", "-inherit", "-nostdin", "-terse", "-verbose", "-verify")
WITHOUT_EFFECT = {
    "-R": "the first job in line gets a reservation without asking",
    "-dl": "jobs have no deadlines; -p orders your own",
    "-js": "jobs have no shares; -p orders your own",
}

ARITIES = {
    **dict.fromkeys([*_FIELD_FLAGS, *_FLAGS, "-clear", "-cwd", "-hard", "-soft"], 0),
    **dict.fromkeys([*_FIELDS, *_LISTS, *_SWITCHES, *_CONTEXT, *WITHOUT_EFFECT], 1),
    **dict.fromkeys(["-@", "-C", "-binding", "-c", "-l", "-m", "-q", "-v", "-w", "-wd"], 1),
    "-pe": 2,
}
_ONLY_QRSH = ("-inherit", "-noshell", "-nostdin", "-pty", "-verbose")
_ONLY_QSUB = ("-hold_jid_ad", "-sync", "-t", "-tc", "-terse")
QSUB_ARITIES = {name: count for name, count in ARITIES.items() if name not in _ONLY_QRSH}
QRSH_ARITIES = {name: count for name, count in ARITIES.items() if name not in _ONLY_QSUB}


class OptionLine:
    """The options of one command line, directive or line of a file, and the words after them."""

    def __init__(self, words: list[str], arities: dict[str, int], place: str = "") -> None:
        self.place = place
        self.in_script = False
        self.options: list[Option] = []
        at = 0
        while at < len(words) and words[at].startswith("-") and words[at] != "-":
            try:
                self.options.append(take_option(words, at, arities, UNKNOWN_OPTION))
            except UsageError as error:
                raise self.error(str(error), error.status) from None
            at += 1 + len(self.options[-1][1])
        self.operands = words[at:]

    def error(self, text: str, status: int) -> UsageError:
        return UsageError(f"{self.place}: {text}" if self.place else text, status)


class Options:
    """What a series of lines comes to. Later lines take precedence."""

    def __init__(self, lines: list[OptionLine]) -> None:
        self._clear()
        for line in lines:
            self._soft = False
            for option, given in line.options:
                try:
                    self._apply(option, given)
                except ValueError as error:
                    written = " ".join([option, *given])
                    text = f'invalid option argument "{written}": {error}'
                    raise line.error(text, BAD_VALUE) from None

    def _clear(self) -> None:
        self.spec = JobSpec(name="")
        self.given: dict[str, list[str]] = {}  # each option's latest values
        self.warnings: list[str] = []
        self.switches: dict[str, bool] = {}  # by option
        self.variables: dict[str, str | None] = {}
        self.directory: str | None = None  # as written
        self.prefix = "#$"
        self.context_changes: list[str] = []  # for changed_context

    @property
    def only_checks(self) -> bool:
        return self.given.get("-w") in (["v"], ["p"])

    def is_on(self, option: str, default: bool = False) -> bool:
        return self.switches.get(option, default)

    def _apply(self, option: str, given: list[str]) -> None:
        self.given[f"-soft {option}" if self._soft and option in ("-l", "-q") else option] = given
        if option in _TEXTS:
            _require_utf8(given[0])
        if option in _FIELDS:
            field, parse = _FIELDS[option]
            self._set(field, parse(given[0]))
        elif option in _FIELD_FLAGS:
            self._set(*_FIELD_FLAGS[option])
        elif option in _LISTS:
            # In place, here and for -l: a copy for each line would be quadratic.
            items = vars(self.spec).setdefault(_LISTS[option], [])
            items += values.parse_list(given[0])
        elif option in _SWITCHES or option in _FLAGS:
            self.switches[option] = values.parse_switch(given[0]) if given else True
        elif option in _CONTEXT:
            sign = "-" if option == "-dc" else "+"
            self.context_changes += ["="] * (option == "-sc")
            self.context_changes += [sign + item for item in given[0].split(",") if item]
        else:
            self._apply_special(option, given)

    def _apply_special(self, option: str, given: list[str]) -> None:
        match option:
            case "-clear":
                self._clear()
            case "-hard" | "-soft":
                self._soft = option == "-soft"
            case "-cwd" | "-wd":
                self.directory = given[0] if given else os.curdir
            case "-C":
                self.prefix = given[0]
            case "-l":
                self._add_resources(values.parse_resources(given[0]))
            case _:
                self._apply_request(option, given)

    def _apply_request(self, option: str, given: list[str]) -> None:
        match option:
            case "-q" if not self._soft:
                self._set("queues", values.parse_list(given[0]))
            case "-q" if "@" not in given[0]:
                self._add_resources({"qname": "|".join(values.parse_list(given[0]))})
            case "-binding":
                cores = values.parse_binding(given[-1])
                self.spec = self.spec.replace(bind_cores=cores or 0, bind_slots=cores is None)
            case "-c" if given[0] != "n":
                raise ValueError("nostray takes no checkpoints; write -c n, or leave it out")
            case "-m":
                self._set("mail_events", values.parse_mail_events(given[0], self.spec.mail_events))
            case "-pe":
                self._set("parallel", values.parse_parallel(*given))
            case "-v":
                self.variables.update(values.parse_variables(given[0]))
            case "-w":
                if given[0] not in ("e", "w", "n", "v", "p"):
                    raise ValueError("write e to refuse a job that can never run, or v, p, w or n")
                self.switches[option] = given[0] == "e"

    def _add_resources(self, added: dict[str, str]) -> None:
        field = "soft_resources" if self._soft else "resources"
        resources = vars(self.spec).setdefault(field, {})
        for name in added:  # the latest goes last, to win over another spelling of its name too
            resources.pop(name, None)
        resources.update(added)

    def _set(self, field: str, value: object) -> None:
        self.spec = self.spec.replace(**{field: value})


def _require_utf8(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("this is not UTF-8; write it, or save the file, as UTF-8") from None
