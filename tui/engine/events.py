"""The events that the engine emits, from its own threads."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tui.config.settings import LoadSettings, Speculation
from tui.engine.draft import OFF, Draft
from tui.library.info import ModelInfo
from tui.library.memory import Footprint


@dataclass(frozen=True)
class PlacedModel:
    """A model in memory, as llama.cpp really placed it."""

    model: ModelInfo
    key: str  # for a draft, the key of its `Draft`
    n_ctx: int
    where: str
    ram: Footprint
    devices: dict[str, int]
    private_bytes: int  # RAM that unloading frees; a mapped file already counts as free
    kernels: str  # own or stock
    expert_bytes: int = 0  # expert weights in RAM whose layers are otherwise offloaded
    borrowed_bytes: int = 0  # an embedded MTP head's share of the target's weights in RAM
    last_device: str | None = None  # that has its last layers


@dataclass(frozen=True)
class Pairing:
    """The target and draft that are in use. Only the engine changes them."""

    target: PlacedModel | None = None
    load: LoadSettings = field(
        default_factory=LoadSettings
    )  # the settings that the target was loaded with
    draft: Draft = OFF
    speculation: Speculation = field(default_factory=Speculation)
    drafts: tuple[PlacedModel, ...] = ()  # in memory, in use or not
    slots: int = 1  # how many requests the target can answer at once
    can_see: bool = False  # the target has a vision projector
    projector: PlacedModel | None = None  # once the first image has loaded it
    calibrated: bool = False
    exact: bool = True
    why_plain: str | None = None  # why this target can't speculate

    @property
    def in_memory(self) -> tuple[PlacedModel, ...]:
        return tuple(filter(None, (self.target, self.projector, *self.drafts)))

    @property
    def device_bytes(self) -> Counter[str]:
        return sum((Counter(placed.devices) for placed in self.in_memory), Counter())

    def holds(self, draft: Draft) -> bool:
        return any(placed.key == draft.key for placed in self.drafts)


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
    """A draft failed, and another has replaced it."""

    draft: Draft
    error: BaseException


@dataclass(frozen=True)
class Failed:
    error: BaseException


Event = Pairing | Progress | Finished | Notice | DraftFailed | Failed
