"""What the checks share: a scratch home, and a way to load a model in it and run it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import Load, Sampling, Settings, Speculation
from tui.engine.draft import LOOKUP, Draft
from tui.engine.events import DraftFailed, Event
from tui.engine.jobs import Job
from tui.engine.request import Reply, Request
from tui.engine.target import Target
from tui.engine.thread import EngineThread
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
    load: Load  # the user's own settings, for the threads and the devices
    thread: EngineThread
    events: list[Event]

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, load: Load) -> Iterator["Rig"]:
        events: list[Event] = []
        with contextlib.closing(
            EngineThread(Paths(folder, folder, folder), events.append)
        ) as thread:
            thread.submit(lambda engine, _: engine.survey()).result()
            yield cls(folder, Load(threads=load.threads, devices=load.devices), thread, events)

    @property
    def has_gpu(self) -> bool:
        return bool(self.thread.hardware.devices) and self.load.devices != ("none",)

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
        self.thread.submit(lambda engine, c: engine.load(model, draft, settings, c)).result()
        self.raise_draft_failure()

    def switch(self, draft: Draft, speculation: Speculation = ALWAYS_DRAFT) -> None:
        self.thread.submit(lambda engine, c: engine.switch_draft(draft, speculation, c)).result()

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

        return self.thread.submit(lambda engine, _: run(engine.target)).result()

    def ask(self, message: Parts = _HELLO, seed: int = 1, tokens: int = 16) -> Job[Reply]:
        settings = Settings(sampling=Sampling(seed=seed, max_tokens=tokens))
        return self.thread.generate(Request([Turn("user", message)], settings), lambda event: None)
