"""The user's files and settings, opened once for a run."""

import contextlib
import functools
import itertools
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tui.base import files
from tui.base.errors import DeckError, os_reason
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Config
from tui.hub import unfinished
from tui.hub.owned import Owned
from tui.library.catalog import Catalog
from tui.library.heads import files_beside
from tui.library.info import ModelInfo
from tui.monitor.memory import read_memory
from tui.store import documents
from tui.store.caches import ChatCaches
from tui.store.chats import Chats
from tui.store.journal import Journal
from tui.store.message import Message
from tui.store.paths import Paths
from tui.store.profiles import Profiles
from tui.store.state import StateFile
from tui.store.system_prompts import SystemPrompts

if TYPE_CHECKING:
    from tui.engine.draft import Draft

_MIN_CACHE_SPACE = 4 << 30


class Home:
    def __init__(self, paths: Paths | None = None) -> None:
        self.paths = paths or Paths.find()
        self.profiles = Profiles(self.paths.profiles)
        self.system_prompts = SystemPrompts(self.paths.system_prompts)
        self.state = StateFile(self.paths.state, self.paths.journals)
        self.chats = Chats(self.paths.chats)
        self.caches = ChatCaches(self.paths.cache / "chats", self._cache_space)
        self.owned = Owned(self.paths.owned)

    @functools.cached_property
    def config_layer(self) -> Layer:
        return documents.read_config(self.paths.config)

    @functools.cached_property
    def config(self) -> Config:
        return layers.build(self.config_layer)

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.paths.models, self.model_folders, self.paths.cache)

    def model_folders(self) -> list[Path]:
        """The config's, and those that were added in the app."""
        return [Path(name) for name in (*self.config.model_dirs, *self.state.read().model_dirs)]

    def library(self) -> Iterator[ModelInfo]:
        """Every model, each as soon as it is read, and then the unfinished downloads."""
        yield from self.catalog.scan()
        yield from unfinished.downloads(self.owned)

    def add_folder(self, name: str) -> Path:
        folder = Path(os.path.abspath(files.expand(name)))  # noqa: PTH100 (links stay as named)
        try:
            os.scandir(folder).close()
        except (OSError, ValueError) as error:
            reason = os_reason(error) if isinstance(error, OSError) else "the name is not valid"
            raise DeckError(f"Can't search {folder}: {reason}.") from None
        if folder not in self.model_folders():
            with self.state.change() as state:
                state.model_dirs.append(str(folder))
        return folder

    def forget_folder(self, folder: Path) -> None:
        if str(folder) not in self.state.read().model_dirs:
            raise DeckError(f"{folder} is named by model_dirs in {self.paths.config}.")
        with self.state.change() as state:
            state.model_dirs = [name for name in state.model_dirs if name != str(folder)]

    def _cache_space(self) -> int:
        """By default, room for the largest KV cache that the machine could hold."""
        chosen = self.config.chat_cache_mb
        return max(read_memory().total // 2, _MIN_CACHE_SPACE) if chosen is None else chosen << 20

    @property
    def prefix_memory(self) -> int:
        chosen = self.config.prefix_memory_mb
        return read_memory().total // 4 if chosen is None else chosen << 20

    def settings(self, model: ModelInfo | None, layer: Layer) -> Config:
        """The settings for a model: its own defaults, then the config, then `layer`."""
        return layers.build(model.default_layer if model else {}, self.config_layer, layer)

    def starting_point(self, flags: Layer, profile: str | None) -> tuple[str | None, Layer, Layer]:
        """The profile's name, its content, and the settings that the flags then override.

        If neither a model nor a profile is named, it uses the default profile, else the config's
        target, else the last pairing.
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
        last = {"target": state.target_name or state.target, **({"draft": draft} if draft else {})}
        return state.profile if saved else None, saved, saved | last

    def default_draft(self, target: ModelInfo) -> "Draft":
        from tui.engine.draft import default_draft

        beside = (self.catalog.find(str(path)) for path in files_beside(target))
        known = self.catalog.scan() if target.mtp_signature else self.catalog.feature_heads()
        return default_draft(target, itertools.chain(known, beside))

    def set_crash_suspect(self, model: str, suspected: bool) -> None:
        """Mark a model, so that it isn't loaded automatically next time if the process dies."""
        with self.state.remember() as state:
            state.suspects = [path for path in state.suspects if path != model]
            if suspected:
                state.suspects.append(model)

    def delete_chat(self, chat_id: int) -> str | None:
        """Delete a chat from every file. Returns a warning if one still holds it."""
        chat = self.chats.delete(chat_id)
        self.caches.forget(chat.key)
        if chat.key in self.state.read().chat_flags:
            with self.state.remember() as state:
                state.set_chat_flags(chat.key, None)
        if self.state.read().system_set_in == chat.key:
            with self.state.remember() as state:
                state.unsaved.pop("system", None)
        return self.erase_copies(chat.key, chat.tree.messages.values())

    def erase_copies(self, chat_key: str, deleted: Collection[Message]) -> str | None:
        """Erase what other files hold of deleted messages. Returns a warning if one can't be.

        A running process sees to its own journal.
        """
        self.caches.drop(chat_key)
        holding = self.chats.erase_remains(chat_key)
        Journal(self.paths.journals).rewrite_others(
            lambda contents: contents.surviving(self.chats.surviving).without_copies(deleted)
        )
        if holding:
            names = ", ".join(map(str, holding))
            return f"The deleted text may still be in {names}, which can't be rewritten."
        return None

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
            for chat, flags in state.chat_flags.items():
                if flags.profile == name:
                    state.chat_flags[chat] = replace(flags, profile=new_name)

    def set_default_profile(self, name: str | None) -> None:
        if name is not None:
            self.profiles.load(name)
        with self.state.change() as state:
            state.default_profile = name
