"""Admits hosts and revokes them, in the folder of keys that the running master watches."""

from pathlib import Path

from ....common.config import load_settings
from ....common.daemon.keys import PublicKey, read_key
from ....common.errors import UserError
from ....common.ids import Name
from ....common.linux.files import replace_file
from ....master.model.config import MasterSettings


def admit(config: Path, host: str, key_or_file: str, replace: bool) -> str:
    path = _key_file(config, host)
    key = _public_key(key_or_file)
    holders = [other for other in path.parent.glob("*.pub") if _holds(other, key)]
    if path in holders:
        return f"{host} is already admitted with this key"
    if holders:
        raise UserError(f"that is the key of {holders[0].stem}; each host needs its own")
    if path.exists() and not replace:
        raise UserError(f"{host} has another key; add --replace to shut that one out")
    try:
        replace_file(path, f"{key}\n".encode(), 0o644)
    except OSError as error:
        raise _cannot_change(path, error) from None
    return f"admitted {host}"


def revoke(config: Path, host: str) -> str:
    path = _key_file(config, host)
    try:
        path.unlink()
    except FileNotFoundError:
        raise UserError(f"{host} has no key in {path.parent}; `nostray hosts` lists them") from None
    except OSError as error:
        raise _cannot_change(path, error) from None
    return (
        f"revoked the key of {host}; jobs that run there go on, and stay listed until "
        f"`nostray hosts lost {host}`"
    )


def revoke_all(config: Path, hosts: list[str]) -> None:
    """Those that have a key."""
    for host in hosts:
        if _key_file(config, host).exists():
            revoke(config, host)


def _key_file(config: Path, host: str) -> Path:
    try:
        name = Name(host)
    except ValueError as error:
        raise UserError(str(error)) from None
    return Path(load_settings(MasterSettings, config).hosts_dir, f"{name}.pub")


def _public_key(key_or_file: str) -> PublicKey:
    try:
        return PublicKey(key_or_file)
    except ValueError as error:
        # A secret key looks like a public one, and must not be put where all can read it.
        if not key_or_file.endswith(".pub"):
            raise UserError(f"{error}, or name that file") from None
    return read_key(Path(key_or_file))


def _holds(path: Path, key: str) -> bool:
    try:
        return read_key(path) == key
    except UserError:
        return False


def _cannot_change(path: Path, error: OSError) -> UserError:
    return UserError(
        f"cannot change {path}: {error.strerror}; run this as root, on the master's host"
    )
