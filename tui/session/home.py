"""The user's files and settings, opened once for a run."""

import contextlib
import functools
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from tui import layers
from tui.errors import DeckError
from tui.hub.owned import Owned
from tui.layers import Layer
from tui.library.catalog import Catalog
from tui.library.heads import files_beside
from tui.library.info import ModelInfo
from tui.settings import Config
from tui.store import documents
from tui.store.chats import Chats
from tui.store.paths import Paths
from tui.store.profiles import Profiles
from tui.store.state import StateFile

if TYPE_CHECKING:
    from tui.runner.draft import Draft


class Home:
    def __init__(self, paths: Paths | None = None) -> None:
        self.paths = paths or Paths.find()
        self.profiles = Profiles(self.paths.profiles)
        self.state = StateFile(self.paths.state)
        self.chats = Chats(self.paths.chats)
        self.owned = Owned(self.paths.owned)

    @functools.cached_property
    def config_layer(self) -> Layer:
        return documents.read_config(self.paths.config)

    @functools.cached_property
    def config(self) -> Config:
        return layers.build(self.config_layer)

    @functools.cached_property
    def catalog(self) -> Catalog:
        folders = [Path(folder) for folder in self.config.model_dirs]
        return Catalog(self.paths.models, folders, self.paths.cache)

    def starting_point(self, flags: Layer, profile: str | None) -> tuple[str | None, Layer, Layer]:
        """A profile's name, its content, and the settings to lay the flags over.

        Without a model or a profile named, that is the default profile, else the config's target,
        else whatever was last used.
        """
        if profile is None and "target" in flags:
            return None, {}, {}
        state = self.state.read()
        if profile is None and state.default_profile in self.profiles.names():
            profile = state.default_profile
        if profile is not None:
            saved = self.profiles.load(profile)
            return profile, saved, saved
        if "target" in self.config_layer or state.target is None:
            return None, {}, {}
        saved = {}
        if state.profile in self.profiles.names():
            with contextlib.suppress(DeckError):
                saved = self.profiles.load(state.profile)
        overrides = "draft" in saved or "draft" in self.config_layer
        draft = state.drafts.get(state.target) if overrides else state.last_draft(state.target)
        last = {"target": state.target, **({"draft": draft} if draft else {})}
        return state.profile if saved else None, saved, saved | last

    def usual_draft(self, target: ModelInfo) -> "Draft":
        from tui.runner.draft import usual_draft

        beside = (self.catalog.find(str(path)) for path in files_beside(target))
        return usual_draft(target, itertools.chain(self.catalog.scan(), beside))

    def suspect(self, model: str, suspected: bool) -> None:
        """A model that is suspected when the process dies isn't loaded unasked the next time."""
        with self.state.remember() as state:
            state.suspects = [path for path in state.suspects if path != model]
            if suspected:
                state.suspects.append(model)

    def rename_profile(self, name: str, new_name: str | None) -> None:
        """Rename a profile, or delete it if `new_name` is None."""
        if new_name is None:
            self.profiles.delete(name)
        else:
            self.profiles.rename(name, new_name)
        with self.state.remember() as state:
            if state.default_profile == name:
                state.default_profile = new_name
            if state.profile == name:
                state.profile = new_name

    def set_default_profile(self, name: str | None) -> None:
        if name is not None:
            self.profiles.load(name)
        with self.state.change() as state:
            state.default_profile = name
