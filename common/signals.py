"""The `signal` module without its enums, which would take a tenth of a command's start-up."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    import _signal as signal


def signal_name(number: int) -> str:
    names = [name for name, value in vars(signal).items() if value == number]
    return min(
        (name for name in names if name.startswith("SIG") and "_" not in name),
        default=f"SIG{number}",
    )
