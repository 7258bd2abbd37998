"""The library of system prompts: one text file each, which any editor can write."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.store.named_files import NamedFiles

_SUFFIXES = (".md", ".txt")


@dataclass(frozen=True)
class SystemPrompt:
    name: str
    text: str = ""
    problem: str | None = None  # why its file can't be used


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _checked(content: str, source: object) -> str:
    if not content.strip():
        raise DeckError(f"{source} is empty.")
    if "\0" in content:
        raise DeckError(f"{source} is not plain text.")
    return content.strip()


def read_prompt(path: Path) -> str:
    return _checked(files.read_text(path, MAX_MESSAGE_BYTES), path)


class SystemPrompts(NamedFiles):
    noun, command, suffix = "system prompt", "prompts", _SUFFIXES[0]

    def _files(self) -> list[Path]:
        found = (p for p in self.folder.glob("[!.]*") if p.suffix.lower() in _SUFFIXES)
        return sorted(found, key=lambda path: (_folded(path.stem), path.name))

    def names(self) -> list[str]:
        return list(dict.fromkeys(path.stem for path in self._files()))

    def path(self, name: str) -> Path:
        """The file with this name, in whatever case if none is exact, or else a new one."""
        alike = [path for path in self._files() if _folded(path.stem) == _folded(name)]
        match [path for path in alike if path.stem == name] or alike:
            case []:
                return super().path(name)
            case [only]:
                return only
            case several:
                both = " or ".join(path.name for path in several)
                raise DeckError(f"{name} could be {both}. Rename one, in {self.folder}.")

    def load(self, name: str) -> str:
        return read_prompt(self.existing(name))

    def listing(self) -> tuple[SystemPrompt, ...]:
        def read(name: str) -> SystemPrompt:
            try:
                return SystemPrompt(name, self.load(name))
            except DeckError as error:
                return SystemPrompt(name, problem=str(error))

        return tuple(map(read, self.names()))

    def save(self, name: str, content: str, replace: bool) -> Path:
        data = f"{text.wellformed(_checked(content, 'The system prompt'))}\n".encode()
        if len(data) > MAX_MESSAGE_BYTES:
            limit = text.size(MAX_MESSAGE_BYTES)
            raise DeckError(f"The system prompt is larger than the limit of {limit}.")
        with files.locked(self.folder / self.command):
            if files.exists(path := self.path(name)) and not replace:
                raise NameTaken(f"There is already a system prompt named {path.stem}.")
            files.write_atomic(path, data)
        return path


class NameTaken(DeckError):
    pass
