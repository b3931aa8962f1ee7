"""Builds the two optional libraries if there is a C compiler, and finds packages and commands.

All else is in setup.cfg. In a checkout, `python setup.py build_ext --inplace` builds each library
beside its source.
"""

import ast
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.install_scripts import install_scripts

FOLDERS = ("cli", "common", "execd", "libdrmaa", "master", "shepherd", "systemd")


class BuildLibrary(build_ext):
    """They are plain shared libraries, so their names have no Python version in them."""

    def get_ext_filename(self, fullname):
        return f"{fullname.replace('.', '/')}.so"


class BuildWheel(bdist_wheel):
    """For the same reason, one wheel serves every Python on its kind of machine."""

    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


class InstallCommands(install_scripts):
    """Each name in cli/main.py's COMMANDS is a copy of bin/nostray. A wheel holds no links."""

    def run(self):
        super().run()
        (table,) = (
            node.value
            for node in ast.parse(Path("cli/main.py").read_bytes()).body
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "COMMANDS"
        )
        for name in ast.literal_eval(table):
            copy, _ = self.copy_file(f"{self.install_dir}/nostray", f"{self.install_dir}/{name}")
            self.outfiles.append(copy)


setup(
    package_dir={f"nostray.{folder}": folder for folder in FOLDERS},
    packages=[
        *(f"nostray.{folder}" for folder in FOLDERS),
        *(f"nostray.{folder}.{name}" for folder in FOLDERS for name in find_packages(folder)),
    ],
    cmdclass={
        "bdist_wheel": BuildWheel,
        "build_ext": BuildLibrary,
        "install_scripts": InstallCommands,
    },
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
