"""What the screen shows. Actions change it and panes draw it."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from tui import layers
from tui.layers import Layer
from tui.library.info import ModelInfo
from tui.library.pairing import Verdict
from tui.monitor.readings import Readings
from tui.runner.conversation import Conversation
from tui.runner.events import Draft, Event, draft_key
from tui.runner.launch import Launch
from tui.runner.runner import Runner
from tui.settings import LOOKUP, OFF, Config


@dataclass(frozen=True)
class Task:
    what: str
    fraction: float | None = None
    detail: str = ""


class Workspace:
    def __init__(self, launch: Launch, emit: Callable[[Event], None]) -> None:
        self.home = launch.home
        self.runner = Runner(self.home, emit, probe_when_idle=True)
        self.conversation = Conversation(self.runner, self.home.chats, emit)
        self.profile = launch.profile
        self.saved: Layer | None = None  # the profile as it was read
        self.layer = launch.layer
        self.chat_system = launch.chat_system  # a reopened chat's own, which no profile gets
        self.outsiders: list[ModelInfo] = []  # drafts that were named by path
        self.target: ModelInfo | None = None  # chosen, though perhaps still loading
        self.preparing = False  # a pairing is being found, fetched or loaded
        self.problem: str | None = None  # why the last load failed
        self.models: list[ModelInfo] = []
        self.scanning = True
        self.verdicts: list[Verdict] = []
        self.measured: dict[str, dict[str, float]] = {}
        self.tasks: dict[object, Task] = {}
        self.waiting: list[tuple[str, int | None]] = []  # messages, and the one each replaces
        self.editing: int | None = None
        self.readings = Readings()
        self.build_problem: str | None = None

    @property
    def layer(self) -> Layer:
        """The settings that a profile would hold."""
        return self._layer

    @layer.setter
    def layer(self, layer: Layer) -> None:
        self._layer = layer
        self._built = layers.build(self.home.config_layer, layer)

    @property
    def settings(self) -> Config:
        own = self.chat_system
        return self._built if own is None else replace(self._built, system=own)

    def change(self, values: dict[str, object]) -> None:
        """Set settings by their dotted keys. None unsets one."""
        self.layer = layers.nest(layers.flatten(self.layer) | values)
        if "system" in values:
            self.chat_system = None

    def note_draft(self, draft: Draft) -> None:
        if not isinstance(draft, str) and draft not in self.outsiders:
            self.outsiders.append(draft)

    @property
    def choices(self) -> list[Draft]:
        """The drafts in the order of their digits."""
        return [OFF, LOOKUP, *(verdict.model for verdict in self.verdicts if verdict.compatible)]

    def is_wanted(self, draft: Draft) -> bool:
        return draft_key(draft) == draft_key(self.runner.pairing.wanted)

    @property
    def active(self) -> bool:
        """Whether the screen changes by itself, and so must be redrawn often."""
        return bool(self.conversation.busy or self.tasks or self.preparing or self.scanning)
