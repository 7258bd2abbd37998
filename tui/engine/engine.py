"""One entry of the registry: a model's place, and all that a front end can ask of it."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from tui.base.errors import Cancelled, DeckError
from tui.config.settings import Settings, Speculation
from tui.decoding.planning.planner import DraftSetup
from tui.engine.core import Core
from tui.engine.disk_cache import CacheLimits
from tui.engine.draft import LOOKUP, OFF, Draft
from tui.engine.events import DraftFailed, Event, Pairing, PlacedModel
from tui.engine.jobs import CancelToken, Job
from tui.engine.loader import Loader
from tui.engine.prompter import Prompter
from tui.engine.request import Listener, Priority, Reply, Request, Trials
from tui.engine.speculator import Speculator
from tui.engine.thread import EngineThread, When
from tui.engine.vision import Vision
from tui.library import projectors
from tui.library.info import ModelInfo
from tui.message.parts import Parts
from tui.prompt.template import Sandbox

_Result = TypeVar("_Result")


class NoModel(DeckError):
    def __init__(self) -> None:
        super().__init__("No model is loaded. Choose one in the library.")


class Shared(NamedTuple):
    """What all of a registry's engines have in common."""

    thread: EngineThread
    loader: Loader
    cache_folder: Path
    limits: CacheLimits
    emit: Callable[[Event], None]


class Engine:
    """Any thread may call it, and only `close` blocks.

    Its prompt thread loads the target and builds prompts, in order, so a request waits for a load
    that came before it. Its draft thread loads drafts.
    """

    def __init__(self, key: str, shared: Shared, probes_when_idle: bool) -> None:
        self.pairing = Pairing()
        self._key = key
        self._shared = shared
        self._thread = shared.thread
        self._probes_when_idle = probes_when_idle
        self._prompts = ThreadPoolExecutor(1, "prompts")
        self._drafts = ThreadPoolExecutor(1, "drafts")
        self._changing = threading.Lock()  # the target or its drafts
        self._sandbox = Sandbox()
        self._prompter: Prompter | None = None
        self._reading_ahead: list[Job[Reply]] = []
        self._unloading: Job[None] | None = None

    @property
    def is_ready(self) -> bool:
        """Whether a request that is made now will find this model."""
        is_leaving = self._unloading is not None and not self._unloading.future.done()
        return self.pairing.target is not None and not is_leaving

    @property
    def is_busy(self) -> bool:
        return core.is_busy if (core := self._thread.cores.get(self._key)) else False

    @property
    def last_used(self) -> float:
        return core.last_used if (core := self._thread.cores.get(self._key)) else 0

    @property
    def _core(self) -> Core:
        if core := self._thread.cores.get(self._key):
            return core
        raise NoModel

    def submit(
        self,
        work: Callable[[Core, CancelToken], _Result],
        when: When = When.EXCLUSIVE,
        token: CancelToken | None = None,
    ) -> Job[_Result]:
        """Run a job on the engine's thread."""
        if when is When.EXCLUSIVE:
            self._stop_reading_ahead()
        return self._thread.submit(lambda cancel: work(self._core, cancel), when, self._key, token)

    def run(self, work: Callable[[CancelToken], _Result]) -> Job[_Result]:
        """Run a job on the prompt thread."""
        return self._thread.start_on(self._prompts, work)

    def consult(self, work: Callable[[Prompter], _Result]) -> Job[_Result]:
        """Use the model's template or tokenizer. It waits for no reply."""
        return self.run(lambda _: work(self._require_prompter()))

    def count_tokens(self, messages: Sequence[Parts]) -> Job[list[int]]:
        return self.consult(lambda prompter: list(map(prompter.count_tokens, messages)))

    def _require_prompter(self) -> Prompter:
        if self._prompter is None:
            raise NoModel
        return self._prompter

    def generate(self, request: Request, listen: Listener) -> Job[Reply]:
        return self.start(lambda _: request, [listen])[0]

    def read_ahead(self, request: Request, listen: Listener) -> Job[Reply]:
        """Prefill, in the target and the draft, a request whose message is still being typed.

        Any other request cancels it at once. A later one of this kind loses no pass of it.
        """
        earlier, self._reading_ahead = self._reading_ahead, []
        idle = dataclasses.replace(request, priority=Priority.IDLE, has_reply=False)
        job = self.generate(idle, listen)
        self._reading_ahead = [job, *(other for other in earlier if not other.future.done())]
        return job

    def _stop_reading_ahead(self) -> None:
        for job in self._reading_ahead:
            job.cancel()

    def start(
        self, request_for: Callable[[PlacedModel], Request], listeners: Sequence[Listener]
    ) -> list[Job[Reply]]:
        """A reply for each listener. The request depends on the model that is loaded by then."""
        self._stop_reading_ahead()
        choices = [(listen, self._thread.new_job()) for listen in listeners]

        def pass_on_failure(started: Future[None]) -> None:
            for _, job in choices if (error := started.exception()) else ():
                job.future.set_exception(error)

        started = self.consult(lambda prompter: self._add(request_for(prompter.placed), choices))
        started.future.add_done_callback(pass_on_failure)
        return [job for _, job in choices]

    def _add(self, request: Request, choices: list[tuple[Listener, Job[Reply]]]) -> None:
        if not request.has_reply:
            choices[0][1].token.check()  # the message that cancelled it is waiting
        sequences = self._require_prompter().sequences(request, choices)
        self.submit(lambda core, _: list(map(core.scheduler.add, sequences)), When.IN_ORDER)

    def save_chat_cache(self, chat_key: str) -> Job[Future[None] | None]:
        """Call it after a reply in that chat. The job's result tells when the file is complete."""

        def save(_: CancelToken) -> Future[None] | None:
            core = self._thread.cores.get(self._key)
            return core.prompt_cache.save_chat(chat_key) if core else None

        return self._thread.submit(save)

    def load(
        self,
        model: ModelInfo,
        draft: Draft,
        settings: Settings,
        around: AbstractContextManager[object] | None = None,
    ) -> Job[None]:
        """Load a target in place of the present one. If the draft fails, lookup is used."""

        def load(cancel: CancelToken) -> None:
            with self._changing, around or contextlib.nullcontext():
                self._load_target(model, draft, settings, cancel)
                try:
                    self._switch_draft(draft, settings.speculation, cancel)
                except Cancelled:
                    pass  # the calibration below is cancelled too, and the target is left usable
                except Exception as error:
                    self._shared.emit(DraftFailed(draft, error))
                self.submit(self._finish_loading, token=cancel).result()
                cancel.check()

        return self.run(load)

    def _load_target(
        self, model: ModelInfo, draft: Draft, settings: Settings, cancel: CancelToken
    ) -> None:
        (thread, loader, cache_folder, limits, emit), load = self._shared, settings.load
        model = loader.current(model)
        model.require_usable()
        cancel.check()
        self._unload()
        self._sandbox.start()
        handle = self._beside(load.rpc, lambda: loader.target(model, draft.model, load, cancel))
        projector = projectors.in_use(model, load)
        vision = Vision(projector, handle, loader, emit, self._republish) if projector else None
        core = Core(handle, vision, cache_folder, limits, emit, self._publish)
        core.probes_when_idle = self._probes_when_idle
        self._prompter = Prompter(handle, core.target, vision, self._sandbox, emit)
        thread.submit(lambda _: thread.cores.update({self._key: core})).result()
        self._switch_draft(OFF if draft == OFF else LOOKUP, settings.speculation, CancelToken())

    def _finish_loading(self, core: Core, cancel: CancelToken) -> None:
        """Another model's replies don't stop for a calibration. Until then this one's are plain."""
        self._shared.loader.hardware.survey(core.handle.load.rpc, connected=True)
        core.calibrates_when_idle = (
            self._thread.is_busy and not core.target.losslessness.awaits_probe
        )
        if not core.calibrates_when_idle:
            core.measure(cancel)

    def _beside(self, workers: Sequence[str], work: Callable[[], _Result]) -> _Result:
        """Work beside the passes. But a worker's connection serves one thread at a time."""
        return self._thread.submit(lambda _: work()).result() if workers else work()

    def unload(self) -> Job[None]:
        """Once the requests before it have ended."""

        def unload(_: CancelToken) -> None:
            with self._changing:
                self._unload()
                self._sandbox.close()

        self._unloading = self.run(unload)
        return self._unloading

    def _unload(self) -> None:
        self._prompter = None
        if self._key in self._thread.cores:
            core = self.submit(lambda *_: self._thread.cores.pop(self._key)).result()
            self._beside(core.handle.load.rpc, core.close)
            self._publish(Pairing())

    def switch_draft(self, draft: Draft, speculation: Speculation) -> Job[None]:
        """Replies go on meanwhile. If it fails, the last draft stays in use."""

        def switch(cancel: CancelToken) -> None:
            with self._changing:
                self._switch_draft(draft, speculation, cancel)

        return self._thread.start_on(self._drafts, switch)

    def _switch_draft(self, draft: Draft, speculation: Speculation, cancel: CancelToken) -> None:
        self._with_draft(draft, cancel, lambda drafts: drafts.switch(draft, speculation)).result()

    def _with_draft(
        self, draft: Draft, cancel: CancelToken, work: Callable[[Speculator], _Result]
    ) -> Job[_Result]:
        """Load a draft model now. Then, between two steps, load a head and run `work`."""
        from tui.engine.drafter_kinds import kind_of

        target, load = self._core.handle, self._shared.loader.draft
        kind = kind_of(draft, target.placed.model)
        cancel.check()
        if kind and not kind.is_head and not self.pairing.holds(draft):
            model = load(draft, kind.open, target, cancel)
            self.submit(lambda core, _: core.speculator.hold(model, kind), When.BETWEEN_STEPS)

        def run(core: Core, _: CancelToken) -> _Result:
            try:
                if kind and not core.speculator.holds(draft):
                    core.speculator.hold(load(draft, kind.open, target, cancel), kind)
                cancel.check()
                return work(core.speculator)
            finally:
                core.publish()

        return self.submit(run, When.BETWEEN_STEPS)

    def race(self, work: Callable[[Trials], _Result]) -> Job[_Result]:
        def run(cancel: CancelToken) -> _Result:
            def setup(draft: Draft, speculation: Speculation) -> DraftSetup:
                self.submit(Core.probe, token=cancel).result()
                return self._with_draft(
                    draft, cancel, lambda s: s.trial_setup(draft, speculation)
                ).result()

            def reply(request: Request, listen: Listener) -> Reply:
                job: Job[Reply] = Job(cancel)
                self._add(request, [(listen, job)])
                return job.result()

            with self._changing:
                self.submit(Core.calibrate, token=cancel).result()
                try:
                    return work(Trials(self._core.handle.placed.model, setup, reply))
                finally:
                    self.submit(lambda core, _: core.refresh()).result()

        return self.run(run)

    def probe(self) -> Job[None]:
        """Find the target's exact batch widths now, however long that takes."""
        return self.submit(Core.probe)

    def _republish(self) -> None:
        self.submit(lambda core, _: core.publish(), When.BETWEEN_STEPS)

    def _publish(self, pairing: Pairing) -> None:
        if pairing != self.pairing:
            if (held := self.pairing.device_bytes) != pairing.device_bytes:
                self._shared.loader.hardware.refresh(released=held - pairing.device_bytes)
            self.pairing = pairing
            self._shared.emit(pairing)

    def close(self) -> None:
        self._drafts.shutdown()
        self.unload()
        self._prompts.shutdown()
