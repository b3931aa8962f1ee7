"""Names the options that are taken but have no effect, so that none is dropped in silence."""

from collections.abc import Iterator

from .options import WITHOUT_EFFECT, OptionLine, Options

_ASKS_FOR_NOTHING = (("-R", ["n"]), ("-js", ["0"]))
_NOT_FOR_QSUB = ("-inherit", "-nostdin", "-pty", "-verbose")
_NOT_FOR_QRSH = ("-e", "-hold_jid_ad", "-i", "-j", "-o", "-sync", "-t", "-tc", "-terse")
_FOR_A_SLAVE_TASK = (
    *("-V", "-clear", "-cwd", "-inherit", "-noshell", "-nostdin", "-now", "-pty", "-shell"),
    *("-v", "-verbose", "-wd"),
)


def unheeded(
    options: Options, own: list[OptionLine], *, interactive: bool, has_script: bool
) -> list[str]:
    """`own` leaves out the files of defaults, which serve qsub and qrsh and all kinds of job."""
    spec = options.spec
    reasons = {
        option: WITHOUT_EFFECT[option]
        for option, given in options.given.items()
        if option in WITHOUT_EFFECT and (option, given) not in _ASKS_FOR_NOTHING
    }
    if "@" in options.given.get("-soft -q", [""])[0]:
        reasons["-soft -q"] = "to prefer a host, write -soft -l hostname=HOST"
    *instance, strategy = options.given.get("-binding", ["linear"])
    if instance not in ([], ["set"]):
        reasons[f"{instance[0]} in -binding"] = "the job is bound, and SGE_BINDING has its cores"
    if "," in strategy or not strategy.startswith("linear"):
        reasons["the layout in -binding"] = "the host chooses which cores the job gets"
    for option, line in _still_standing(options, own):
        if option in (_NOT_FOR_QRSH if interactive else _NOT_FOR_QSUB):
            reasons[option] = f"it is for {'qsub' if interactive else 'qrsh'}"
        elif option == "-inherit":
            reasons[option] = "give it on the command line"
        elif option in ("-shell", "-noshell") and has_script and not spec.use_shell:
            reasons[option] = "it is for a command, with -b y"
        elif option == "-S" and not has_script and not spec.use_shell:
            reasons[option] = "the command runs with no shell"
        elif line.in_script and (option == "-C" or (option == "-b" and options.is_on("-b"))):
            reasons[option] = "it decides how the script is read; give it on the command line"
    return [f"{option} has no effect: {reason}" for option, reason in reasons.items()]


def unheeded_by_slave_task(options: Options) -> list[str]:
    why = "has no effect: with -inherit, the task belongs to a job that already runs"
    return [f"{option} {why}" for option in options.given if option not in _FOR_A_SLAVE_TASK]


def _still_standing(options: Options, lines: list[OptionLine]) -> Iterator[tuple[str, OptionLine]]:
    for line in lines:
        yield from ((option, line) for option, _ in line.options if option in options.given)
