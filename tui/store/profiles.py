"""Named settings, one TOML file each."""

import re
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from tui.base import files, text
from tui.base.errors import DeckError, os_reason
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.store import documents

_NAME = re.compile(
    r"[^\x00-\x1f\x7f/\\:.\s\ud800-\udfff][^\x00-\x1f\x7f/\\:\ud800-\udfff]{0,59}(?<!\s)"
)


@dataclass(frozen=True)
class Listed:
    name: str
    layer: Layer
    problem: str | None = None


class Profiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise DeckError(
                f"{name[:70]!r} can't be a profile's name. Use up to 60 characters, "
                "without slashes, colons or a leading dot."
            )
        return self._folder / f"{name}.toml"

    def names(self) -> list[str]:
        found = (path.stem for path in self._folder.glob("*.toml"))
        return sorted((name for name in found if not name.startswith(".")), key=str.lower)

    def listing(self) -> list[Listed]:
        listed = []
        for name in self.names():
            try:
                listed.append(Listed(name, self.load(name)))
            except DeckError as error:
                listed.append(Listed(name, {}, str(error)))
        return listed

    def load(self, name: str) -> Layer:
        path = self.existing(name)
        layer = documents.read_layer(path, Settings)
        if "target" not in layer:
            raise DeckError(f'{path}: target is missing. Add a line such as target = "model.gguf".')
        return documents.anchored(layer, self._folder)

    def save(self, name: str, layer: Layer, loaded: Layer | None = None) -> None:
        """`loaded` is the profile as the caller last saw it. If it is given, only the caller's
        changes are written, so another process's changes are kept.
        """
        path = self.path(name)
        layers.check(layer, str(path))
        with files.locked(self._folder / "profiles"):
            if files.exists(path):
                # Reading first also refuses a newer or broken file, whose content would be lost.
                stored = documents.read_layer(path, Settings)
                changes = layers.changes(stored if loaded is None else loaded, layer)
                content = documents.edited(path, changes)
            else:
                content = tomli_w.dumps({"version": documents.VERSION, **layer})
            try:
                files.write_atomic(path, content.encode())
            except UnicodeError:
                raise DeckError(f"Can't write {path}: a path in it isn't valid UTF-8.") from None

    def rename(self, name: str, new_name: str) -> None:
        with files.locked(self._folder / "profiles"):
            source, destination = self.existing(name), self.path(new_name)
            if files.exists(destination) and not source.samefile(destination):
                raise DeckError(f"There is already a profile named {new_name}.")
            try:
                source.rename(destination)
            except OSError as error:
                raise DeckError(f"Can't rename {source}: {os_reason(error)}.") from error

    def delete(self, name: str) -> None:
        path = self.existing(name)
        try:
            path.unlink()
        except OSError as error:
            raise DeckError(f"Can't delete {path}: {os_reason(error)}.") from error

    def existing(self, name: str) -> Path:
        path = self.path(name)
        if not files.exists(path):
            hint = text.suggestion(name, self.names())
            raise DeckError(f"No profile is named {name}.{hint} `draftdeck profiles` lists them.")
        return path
