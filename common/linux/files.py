"""Small files: above all those in /proc and the cgroup trees, which can vanish at any moment."""

import os

_READ_BYTES = 1 << 16


def read_file(path: str) -> bytes:
    """The whole file, or nothing if it is gone or may not be read."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return read_to_end(fd)
    except OSError:
        return b""
    finally:
        os.close(fd)


def read_to_end(fd: int) -> bytes:
    parts = []
    while part := os.read(fd, _READ_BYTES):
        parts.append(part)
    return b"".join(parts)


def read_number(path: str) -> int | None:
    text = read_file(path).strip()
    return int(text) if text.isdigit() else None


def read_counters(path: str) -> dict[bytes, int]:
    """A file of `name number` lines."""
    rows = [line.split() for line in read_file(path).splitlines()]
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def write_file(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(fd)


def try_write_file(path: str, value: object) -> bool:
    try:
        write_file(path, value)
    except OSError:
        return False
    return True


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def replace_file(path: os.PathLike[str] | str, data: bytes, mode: int, sync: bool = True) -> None:
    """Renamed into place, since a job may be running it, or a daemon reading it."""
    folder, name = os.path.split(path)
    fresh = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.new")
    with open(fresh, "xb", buffering=0) as file:
        try:
            os.fchmod(file.fileno(), mode)
            write_all(file.fileno(), data)
            if sync:
                os.fsync(file.fileno())
            file.close()  # a program cannot be run while it is open for writing
            os.rename(fresh, path)
        except OSError:
            os.unlink(fresh)
            raise


def is_locked(path: os.PathLike[str] | str, *, by_readers: bool = False) -> bool:
    """By an exclusive flock, or with `by_readers` by any."""
    import fcntl  # the quick commands need it nowhere else

    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if by_readers else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False
