"""What the runner reports. Events come from its own threads."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tui.config.settings import Load
from tui.engine.draft import OFF, Draft
from tui.library.info import ModelInfo
from tui.library.memory import Footprint


@dataclass(frozen=True)
class Loaded:
    """A model in memory, as llama.cpp really placed it."""

    model: ModelInfo
    key: str  # a draft's is that of its `Draft`
    n_ctx: int
    where: str
    ram: Footprint
    devices: dict[str, int]
    private_bytes: int  # RAM that unloading frees. A mapped file counts as free all along.
    kernels: str  # own or stock
    expert_bytes: int = 0  # of its weights in RAM: experts whose layers are on a device
    borrowed_bytes: int = 0  # of a built-in head: its layers, among the target's weights in RAM


@dataclass(frozen=True)
class Pairing:
    """What is in effect. Only the engine changes it."""

    target: Loaded | None = None
    load: Load = field(default_factory=Load)  # the settings that it was loaded with
    draft: Draft = OFF
    drafts: tuple[Loaded, ...] = ()  # in memory, in use or not
    calibrated: bool = False
    exact: bool = True
    why_plain: str | None = None  # why this target can't speculate

    @property
    def in_memory(self) -> tuple[Loaded, ...]:
        return (self.target, *self.drafts) if self.target else self.drafts

    @property
    def device_bytes(self) -> Counter[str]:
        return sum((Counter(loaded.devices) for loaded in self.in_memory), Counter())

    def holds(self, draft: Draft) -> bool:
        return any(loaded.key == draft.key for loaded in self.drafts)


@dataclass(frozen=True)
class Progress:
    what: str
    fraction: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Finished:
    """The work whose progress was reported under this name is over."""

    what: str


@dataclass(frozen=True)
class Notice:
    text: str
    severity: Literal["information", "warning", "error"] = "warning"


@dataclass(frozen=True)
class DraftFailed:
    """Another draft has taken its place."""

    draft: Draft
    error: BaseException


@dataclass(frozen=True)
class Failed:
    error: BaseException


Event = Pairing | Progress | Finished | Notice | DraftFailed | Failed
