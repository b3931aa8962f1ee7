"""Makes setup's changes, only where they differ from what is there, and keeps a list of them."""

import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ...common.config import Settings, load_settings
from ...common.errors import UserError
from ...common.linux.files import replace_file
from ..config_files import edited_text

S = TypeVar("S", bound=Settings)


class Machine:
    """Paths are the installed host's. With a `root` other than /, that host is not running."""

    def __init__(
        self, root: Path, dry_run: bool, scratch: Path, announce: Callable[[str], None]
    ) -> None:
        self.changes: list[str] = []
        self.written: set[Path] = set()
        self.dry_run = dry_run
        self.is_live = root == Path("/")
        self._root = root
        self.scratch = scratch
        self._announce = announce

    def at(self, path: Path | str) -> Path:
        return self._root / Path(path).relative_to("/")

    def make_folder(self, path: Path, mode: int = 0o755) -> None:
        if not self.at(path).is_dir() and self._will(f"make {path}/"):
            self.at(path).mkdir(mode, parents=True)

    def write(self, path: Path, content: str | bytes, mode: int = 0o644) -> None:
        target = self.at(path)
        data = content.encode() if isinstance(content, str) else content
        if target.is_file() and target.read_bytes() == data:
            return
        self.written.add(path)
        if self._will(f"write {path}"):
            target.parent.mkdir(parents=True, exist_ok=True)
            replace_file(target, data, mode)

    def remove(self, path: Path) -> None:
        if self.at(path).exists() and self._will(f"remove {path}"):
            self.at(path).unlink()

    def copy_tree(self, model: Path, top: Path) -> None:
        for file in sorted(model.rglob("*")):
            if file.is_symlink():
                self.link(top / file.relative_to(model), file.readlink())
            elif file.is_file():
                self.write(top / file.relative_to(model), file.read_bytes(), file.stat().st_mode)

    def link(self, path: Path, target: Path) -> None:
        if not self.at(path).is_symlink() and self._will(f"link {path}"):
            self.at(path).parent.mkdir(parents=True, exist_ok=True)
            self.at(path).symlink_to(target)

    def to_be_made(self, path: Path | str) -> Path:
        """Where to find or make a key or a database. A dry run makes its own, to throw away."""
        if self.at(path).exists() or self._will(f"make {path}"):
            return self.at(path)
        return self.scratch / Path(path).name

    def draft(
        self, kind: type[S], path: Path, first: dict[str, Any], changes: dict[str, Any]
    ) -> tuple[str, S]:
        """A configuration file's new text, once its daemon would accept it, and its settings."""
        draft = self.scratch / path.name
        text = edited_text(self.at(path), first, changes)
        draft.write_text(text, encoding="utf-8")
        try:
            return text, load_settings(kind, draft)
        except UserError as error:
            raise UserError(str(error).replace(str(draft), str(path))) from None

    def run(self, *command: str, remedy: str = "") -> None:
        if self.is_live and self._will(f"run {shlex.join(command)}"):
            done = ask(*command)
            if done.returncode:
                said = remedy or done.stderr.strip()
                raise UserError(f"`{shlex.join(command)}` failed: {said}")

    def _will(self, change: str) -> bool:
        if change not in self.changes:
            self.changes.append(change)
            self._announce(change)
        return not self.dry_run


def ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
