"""Identifiers. They become parts of paths, so each is validated when it is made or received."""

import os

_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-")


class Name(str):
    """A host, queue, cluster or task name that is safe as one component of a path."""

    __slots__ = ()

    def __new__(cls, text: object) -> "Name":
        if (
            not isinstance(text, str)
            or not 0 < len(text) <= 128
            or not _NAME_CHARACTERS.issuperset(text)
            or not text[0].isalnum()
        ):
            raise ValueError(
                f"{str(text)[:140]!r} is not a name: use up to 128 letters, digits, '.', '_' "
                "and '-', starting with a letter or digit"
            )
        return super().__new__(cls, text)


class RunId(str):
    """One attempt at one job or array task: `JOB.TASK.NUMBER`.

    TASK is the array index, 0 outside arrays. NUMBER counts the cluster's dispatches, so it alone
    is unique.
    """

    __slots__ = ()

    def __new__(cls, text: object) -> "RunId":
        if isinstance(text, str) and text.isascii():
            parts = text.split(".")
            if len(parts) == 3 and all(map(str.isdigit, parts)) and max(map(len, parts)) < 19:
                return str.__new__(cls, text)
        raise ValueError(f"{str(text)[:60]!r} is not a run id (JOB.TASK.NUMBER)")

    @classmethod
    def of(cls, job: int, array_index: int, number: int) -> "RunId":
        return cls(f"{job}.{array_index}.{number}")

    @property
    def job(self) -> int:
        return int(self.partition(".")[0])

    @property
    def array_index(self) -> int:
        return int(self.split(".")[1])

    @property
    def number(self) -> int:
        return int(self.rpartition(".")[2])

    @property
    def label(self) -> str:
        """`JOB.TASK` as Grid Engine writes it, where a plain job is task 1."""
        return f"{self.job}.{self.array_index or 1}"


def run_ids(names: list[str]) -> list[RunId]:
    """Those names of folders or cgroups that are a run's."""
    runs = []
    for name in names:
        try:
            runs.append(RunId(name))
        except ValueError:
            pass
    return runs


def random_name() -> Name:
    return str.__new__(Name, os.urandom(8).hex())
