"""What the checks share: a scratch home, and a way to load a model in it and run it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import LoadSettings, Sampling, Settings, Speculation
from tui.engine.draft import LOOKUP, Draft
from tui.engine.engine import Engine
from tui.engine.events import DraftFailed, Event
from tui.engine.jobs import Job
from tui.engine.registry import Registry
from tui.engine.request import Reply, Request
from tui.engine.target import Target
from tui.library.describe import describe
from tui.message.parts import Parts, Text, Turn
from tui.store.paths import Paths

_Result = TypeVar("_Result")
_HELLO = (Text("Hello."),)
ALWAYS_DRAFT = Speculation(lookup=False, draft_tokens=3, exact=False)
ON_CPU: dict[str, Any] = {"devices": ("none",), "kernels": "stock"}


class CheckFailed(DeckError):
    pass


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckFailed(otherwise)


@dataclass
class Rig:
    folder: Path
    load: LoadSettings  # the user's own settings, for the threads and the devices
    registry: Registry
    events: list[Event]

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, load: LoadSettings) -> Iterator["Rig"]:
        events: list[Event] = []
        with contextlib.closing(Registry(Paths(folder, folder, folder), events.append)) as registry:
            registry.hardware.survey()
            yield cls(
                folder, LoadSettings(threads=load.threads, devices=load.devices), registry, events
            )

    @property
    def engine(self) -> Engine:
        return self.registry.main

    @property
    def has_gpu(self) -> bool:
        return bool(self.registry.hardware.devices) and self.load.devices != ("none",)

    def use(
        self,
        path: Path,
        draft: Draft = LOOKUP,
        speculation: Speculation = ALWAYS_DRAFT,
        **load: Any,
    ) -> None:
        settings = Settings(load=replace(self.load, **load), speculation=speculation)
        model = describe(path)
        self.events.clear()
        self.engine.load(model, draft, settings).result()
        self.raise_draft_failure()

    def switch(self, draft: Draft, speculation: Speculation = ALWAYS_DRAFT) -> None:
        self.engine.switch_draft(draft, speculation).result()

    def raise_draft_failure(self) -> None:
        for event in self.events:
            if isinstance(event, DraftFailed):
                raise event.error

    def on_target(self, work: Callable[[Target], _Result]) -> _Result:
        """The work starts from an empty KV cache."""

        def run(target: Target) -> _Result:
            for slot in target.slots:
                slot.cache.clear()
            return work(target)

        return self.engine.submit(lambda core, _: run(core.target)).result()

    def ask(self, message: Parts = _HELLO, seed: int = 1, tokens: int = 16) -> Job[Reply]:
        settings = Settings(sampling=Sampling(seed=seed, max_tokens=tokens))
        return self.engine.generate(Request([Turn("user", message)], settings), lambda event: None)
