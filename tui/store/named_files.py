"""A folder of files that the user knows by their names, such as profiles."""

import re
from pathlib import Path

from tui.base import files, text
from tui.base.errors import DeckError, os_reason

_NAME = re.compile(
    r"[^\x00-\x1f\x7f/\\:.\s\ud800-\udfff][^\x00-\x1f\x7f/\\:\ud800-\udfff]{0,59}(?<!\s)"
)


class NamedFiles:
    noun: str
    command: str  # that lists them
    suffix: str  # of a new file

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise DeckError(
                f"{name[:70]!r} can't be a {self.noun}'s name. Use up to 60 characters, "
                "without slashes, colons or a leading dot."
            )
        return self.folder / f"{name}{self.suffix}"

    def names(self) -> list[str]:
        found = (path.stem for path in self.folder.glob(f"*{self.suffix}"))
        return sorted((name for name in found if not name.startswith(".")), key=str.lower)

    def existing(self, name: str) -> Path:
        path = self.path(name)
        if not files.exists(path):
            hint = text.suggestion(name, self.names())
            raise DeckError(
                f"No {self.noun} is named {name}.{hint} `draftdeck {self.command}` lists them."
            )
        return path

    def rename(self, name: str, new_name: str) -> None:
        with files.locked(self.folder / self.command):
            source, taken = self.existing(name), self.path(new_name)
            if files.exists(taken) and not source.samefile(taken):
                raise DeckError(f"There is already a {self.noun} named {new_name}.")
            try:
                source.rename(source.with_stem(new_name))
            except OSError as error:
                raise DeckError(f"Can't rename {source}: {os_reason(error)}.") from error

    def delete(self, name: str) -> None:
        path = self.existing(name)
        try:
            path.unlink()
        except OSError as error:
            raise DeckError(f"Can't delete {path}: {os_reason(error)}.") from error
