"""The one way to start our code in a new interpreter.

It finds its modules where this process does, however they were installed. With -I, no PYTHONPATH
or PYTHONHOME of the user's can break it; with -S it starts sooner, and runs no .pth file.
"""

import os
import sys

FLAGS = "-IS"

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_command(module: str, interpreter: list[str] | None = None) -> list[str]:
    """Exits with what the module's `main()` returns. Words that are added are in `sys.argv[1:]`."""
    interpreter = interpreter or own_interpreter()
    program = f"{in_place_of_site(interpreter)}; from {module} import main; sys.exit(main())"
    return [*interpreter, FLAGS, "-c", program]


def own_interpreter() -> list[str]:
    """The words that started this Python. A child needs our LD_LIBRARY_PATH too, if we have one."""
    return getattr(sys.modules.get("nostray"), "interpreter", [sys.executable])  # noqa: TID251


def in_place_of_site(interpreter: list[str]) -> str:
    """One line for `python -S`, after which it finds what this process does."""
    paths = [path for path in sys.path if os.path.isabs(path)]
    return (
        f"import sys; sys.path[:] = {paths!a}; "
        "sys.modules['nostray'] = package = type(sys)('nostray'); "
        f"package.__path__ = [{_PACKAGE_FOLDER!a}]; package.interpreter = {interpreter!a}"
    )
