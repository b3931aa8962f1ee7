"""CURVE keys on disk: one line of Z85 in each file."""

import os
from pathlib import Path

import zmq
from zmq.utils import z85

from ..errors import UserError
from ..input_files import KIB, read_bounded


class PublicKey(str):
    __slots__ = ()

    def __new__(cls, text: object) -> "PublicKey":
        if not isinstance(text, str) or not _is_key(text.strip()):
            raise ValueError("not a CURVE key: copy all 40 characters from the key's .pub file")
        return super().__new__(cls, text.strip())


class KeyPair:
    def __init__(self, secret: str) -> None:
        self.secret = secret
        self.public = PublicKey(zmq.curve_public(secret.encode()).decode())


def ensure_key_pair(path: Path) -> KeyPair:
    """Load the secret key at `path`, or make one, with its public half beside it as `.pub`."""
    if not path.exists():
        public, secret = zmq.curve_keypair()
        path.with_suffix(".pub").write_bytes(public + b"\n")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(secret + b"\n")
            file.flush()
            os.fsync(file.fileno())
    return load_key_pair(path)


def load_key_pair(path: Path) -> KeyPair:
    secret = read_key(path)
    if path.stat().st_mode & 0o077:
        raise UserError(f"other users can read the secret key {path}; run: chmod 600 {path}")
    return KeyPair(secret)


def read_key(path: Path) -> PublicKey:
    try:
        return PublicKey(read_bounded(path, KIB).decode("utf-8-sig"))
    except OSError as error:
        raise UserError(
            f"cannot read the key {path}: {error.strerror}; check its path and permissions"
        ) from None
    except ValueError:
        raise UserError(f"{path} does not hold a key: it should be 40 characters") from None


def _is_key(text: str) -> bool:
    try:
        return len(text) == 40 and bool(z85.encode(z85.decode(text.encode())) == text.encode())
    except Exception:  # z85 raises KeyError, ValueError or struct.error, by what is wrong
        return False
