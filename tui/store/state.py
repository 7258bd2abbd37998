"""The state that the app saves automatically, apart from the config that the user edits."""

import contextlib
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import LOOKUP
from tui.message.parts import Text
from tui.store.journal import Journal, JournalContents, Unsent

_log = logging.getLogger("draftdeck.state")
_VERSION = 2
_MAX_BYTES = 64 << 20
_CHATS_WITH_FLAGS = 500


class ChatFlags(msgspec.Struct, frozen=True):
    """What the command line gave a chat, as it stood when the chat was last used."""

    profile: str | None
    settings: dict[str, Any]  # by dotted key, with the target and the draft
    mcp_files: tuple[str, ...]


class State(msgspec.Struct, kw_only=True):
    version: int = _VERSION
    target: str | None = None
    target_name: str | None = None  # where several names share that file, as Ollama's do
    profile: str | None = None  # in use with that target
    default_profile: str | None = None
    theme: str | None = None
    unsaved: dict[str, Any] = {}  # settings changed in the app, by dotted key; None is unset
    system_set_in: str | None = None  # the key of the chat that an unsaved system prompt is for
    chat_flags: dict[str, ChatFlags] = {}  # by the chat's key, the latest last
    drafts: dict[str, str] = {}  # the last draft, by target
    # Speed-ups by target key, then by draft key or "lookup", then by workload.
    races: dict[str, dict[str, dict[str, float]]] = {}
    suspects: list[str] = []  # targets that were loading or running when the process died
    heads_declined: list[str] = []  # targets for which lookup was chosen over an MTP head
    model_dirs: list[str] = []  # added in the app
    hidden_panes: list[str] = []

    def set_chat_flags(self, chat: str, flags: ChatFlags | None) -> None:
        others = [item for item in self.chat_flags.items() if item[0] != chat][-_CHATS_WITH_FLAGS:]
        self.chat_flags = dict(others) | ({chat: flags} if flags else {})

    def set_draft(self, target: str, name: str, has_mtp_head: bool) -> None:
        self.drafts[target] = name
        self.heads_declined = [other for other in self.heads_declined if other != target]
        if name == LOOKUP and has_mtp_head:
            self.heads_declined.append(target)

    def last_draft(self, target: str) -> str | None:
        """None also if lookup was only the default, so that an MTP head found later is used."""
        name = self.drafts.get(target)
        return None if name == LOOKUP and target not in self.heads_declined else name


def _to_version_2(raw: dict[str, Any], journals: Path) -> None:
    """Version 1 could hold the text of the input box, which belongs in a journal."""
    if unsent := raw.get("unsent"):
        with contextlib.closing(Journal(journals)) as journal:
            journal.write(JournalContents(unsent=(Unsent((Text(text.wellformed(str(unsent))),)),)))


class StateFile:
    def __init__(self, path: Path, journals: Path) -> None:
        self._path = path
        self._journals = journals

    def read(self) -> State:
        try:
            return self._parse(self._data()) or State()
        except DeckError:
            return State()

    def problem(self) -> str | None:
        """Why `read` gives the defaults, in spite of a file."""
        try:
            if self._parse(self._data()) is None:
                return f"{self._path} is damaged, so your last choices are forgotten."
        except DeckError as error:
            return str(error)
        return None

    def upgrade(self) -> None:
        if self.read().version < _VERSION:
            with self.remember():
                pass

    def _data(self) -> bytes:
        return files.read_limited(self._path, _MAX_BYTES) if files.exists(self._path) else b"{}"

    def _parse(self, data: bytes) -> State | None:
        """None if it is damaged."""
        try:
            raw = json.loads(data)
            if raw.get("version", _VERSION) > _VERSION:
                raise DeckError(f"{self._path} is from a newer draftdeck, and is left untouched.")
            return msgspec.convert(raw, State)
        except (msgspec.ValidationError, ValueError, AttributeError, TypeError, RecursionError):
            return None

    @contextlib.contextmanager
    def change(self) -> Iterator[State]:
        """Read, change and write under a lock, so that two processes keep each other's changes."""
        with files.locked(self._path, seconds=2):
            if (state := self._parse(data := self._data())) is None:
                files.write_atomic(self._path.with_suffix(f".damaged-{time.time_ns()}"), data)
                state = State()
            yield state
            if state.version < _VERSION:
                _to_version_2(json.loads(data), self._journals)
                state.version = _VERSION
            files.write_atomic(
                self._path, json.dumps(msgspec.to_builtins(state), indent=1).encode()
            )

    @contextlib.contextmanager
    def remember(self) -> Iterator[State]:
        """Like `change`, for state that is saved automatically: a failure is only logged."""
        entered = False
        try:
            with self.change() as state:
                entered = True
                yield state
        except DeckError as error:
            _log.warning("%s", error)
            if not entered:
                yield State()
