"""Named settings, one TOML file each."""

from dataclasses import dataclass

import tomli_w

from tui.base import files
from tui.base.errors import DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.store import documents
from tui.store.named_files import NamedFiles


@dataclass(frozen=True)
class Listed:
    name: str
    layer: Layer
    problem: str | None = None


class Profiles(NamedFiles):
    noun, command, suffix = "profile", "profiles", ".toml"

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
        return documents.anchored(layer, self.folder)

    def save(self, name: str, layer: Layer, loaded: Layer | None = None) -> None:
        """`loaded` is the profile as the caller last saw it. If it is given, only the caller's
        changes are written, so another process's changes are kept.
        """
        path = self.path(name)
        layers.check(layer, str(path))
        with files.locked(self.folder / self.command):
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
