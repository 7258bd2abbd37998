"""What git would ignore, in a folder that need not be a repository."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tui.base import files, text

_MAX_BYTES = 1 << 20
_FOLDER = "\0"  # ends a folder's path while it is matched. `a/**` would match a slash.


class _Rules(NamedTuple):
    folder: str  # that they are relative to, with a slash at its end
    pattern: re.Pattern[str]  # a group for each rule, the last first: one match tries them all
    ignores: list[bool]  # each rule's verdict


class Ignored(NamedTuple):
    """Paths are absolute, and a folder's ends in a slash."""

    rules: tuple[_Rules, ...] = ()  # the first that has a verdict decides

    @classmethod
    def above(cls, folder: Path) -> "Ignored":
        """The rules from outside `folder`. One that ignores the folder itself has no effect."""
        ignored = cls()
        for base, file in _outer_files(folder):
            ignored = ignored.adding(os.path.join(base, ""), file)  # noqa: PTH118
        return ignored

    def adding(self, folder: str, file: Path) -> "Ignored":
        import gitmatch

        if not os.path.isfile(file):  # noqa: PTH113 (never raises)
            return self
        groups, ignores = [], []
        for line in reversed(text.decode(files.read_limited(file, _MAX_BYTES)).split("\n")):
            with contextlib.suppress(gitmatch.InvalidPatternError):  # git skips one too
                if rule := gitmatch.pattern2regex(line):
                    groups.append(f"({rule.regex}{_FOLDER}{'' if rule.dir_only else '?'})")
                    ignores.append(not rule.negative)
        rules = _Rules(folder, re.compile("|".join(groups), re.DOTALL), ignores)
        return Ignored((rules, *self.rules)) if groups else self

    def has(self, path: str) -> bool:
        """A rule for a folder says nothing of what is in it: the walk stays out."""
        path = path[:-1] + _FOLDER if path.endswith("/") else path
        for folder, pattern, ignores in self.rules:
            if (found := pattern.fullmatch(path[len(folder) :])) and found.lastindex:
                return ignores[found.lastindex - 1]
        return False


def _outer_files(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each file of rules with the folder that it speaks of, the weakest first."""
    chain = [folder, *folder.parents]
    top = next((each for each in chain if files.exists(each / ".git")), None)
    top = top or (Path.cwd() if Path.cwd() in chain else folder)
    yield top, _users_file()
    yield top, top / ".git/info/exclude"
    for parent in reversed(chain[1 : chain.index(top) + 1]):
        yield parent, parent / ".gitignore"


def _users_file() -> Path:
    command, named = ["git", "config", "--global", "--includes", "core.excludesFile"], b""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        named = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=2).strip()
    default = files.expand(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git/ignore"
    return files.expand(os.fsdecode(named)) if named else default
