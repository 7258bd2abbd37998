"""Where the files are."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from tui.base import files


@dataclass(frozen=True)
class Paths:
    settings: Path
    data: Path
    cache: Path

    @classmethod
    def find(cls) -> "Paths":
        if chosen := os.environ.get("DRAFTDECK_HOME"):
            home = files.expand(chosen).absolute()
            return cls(home, home, home / "cache")
        folders = platformdirs.PlatformDirs("draftdeck", appauthor=False)
        return cls(folders.user_config_path, folders.user_data_path, folders.user_cache_path)

    @property
    def config(self) -> Path:
        return self.settings / "config.toml"

    @property
    def mcp(self) -> Path:
        return self.settings / "mcp.json"

    @property
    def profiles(self) -> Path:
        return self.settings / "profiles"

    @property
    def system_prompts(self) -> Path:
        return self.settings / "prompts"

    @property
    def themes(self) -> Path:
        return self.settings / "themes"

    @property
    def models(self) -> Path:
        return self.data / "models"

    @property
    def owned(self) -> Path:
        return self.data / "fetched.json"

    @property
    def chats(self) -> Path:
        return self.data / "chats.db"

    @property
    def journals(self) -> Path:
        return self.data / "unsent"

    @property
    def state(self) -> Path:
        return self.data / "state.json"

    @property
    def kernel_speeds(self) -> Path:
        return self.data / "kernels.json"

    @property
    def log(self) -> Path:
        return self.cache / "draftdeck.log"
