"""Builds programs against a `$SGE_ROOT`, as the manual says to."""

import shutil
import subprocess
from pathlib import Path

from nostray.cli.sge_root import drmaa_library
from tests.support import require

CHECKOUT = Path(__file__).parents[2]


def library_in(sge_root):
    library = drmaa_library(Path(sge_root))
    require(library, "needs libdrmaa; build it with `python setup.py build_ext --inplace`")
    return library


def cc(*words):
    require(shutil.which("cc"), "needs a C compiler")
    subprocess.run(["cc", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", *words], check=True)


def link_program(source, sge_root, program, *flags):
    folder = library_in(sge_root).parent
    linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-ldrmaa"]
    cc(*flags, f"-I{sge_root}/include", source, *linking, "-o", program)
    return program
