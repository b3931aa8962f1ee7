"""Builds the two optional libraries where there is a C compiler. All else is in setup.cfg.

In a checkout, `python setup.py build_ext --inplace` builds each beside its source.
"""

from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):
    """They are plain shared libraries, so their names have no Python version in them."""

    def get_ext_filename(self, fullname):
        return f"{fullname.replace('.', '/')}.so"


setup(
    cmdclass={"build_ext": BuildLibrary},
    ext_modules=[
        Extension(
            "nostray.libdrmaa.libdrmaa",
            sources=sorted(glob("libdrmaa/*.c")),
            depends=sorted(glob("libdrmaa/*.h")),
            libraries=["dl"],
            extra_compile_args=["-std=gnu11", "-pthread"],
            # Grid Engine's soname, so that programs linked against its library load this one.
            extra_link_args=["-pthread", "-Wl,-soname,libdrmaa.so.1.0"],
            optional=True,
        ),
        Extension(
            "nostray.shepherd.start.libsyscall_list",
            sources=["shepherd/start/syscall_list.c"],
            extra_compile_args=["-std=gnu11"],
            optional=True,
        ),
    ],
)
