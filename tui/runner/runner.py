"""The engine's thread. It owns the models, and takes jobs in the order that they come."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from msgspec.structs import replace

from tui.engine.calibration import fingerprint
from tui.engine.events import Reading, Round
from tui.errors import Cancelled, DeckError, explain
from tui.library import placement
from tui.library.info import ModelInfo
from tui.monitor.memory import read_memory
from tui.prompt.builder import Prompt
from tui.prompt.template import Sandbox
from tui.runner.drafts import Drafts
from tui.runner.events import Draft, Event, Notice, Pairing, Progress
from tui.runner.hardware import Hardware
from tui.runner.home import Home
from tui.runner.kernels import KernelChoice
from tui.runner.loading import load_model
from tui.runner.reply import Reply, Request, build_prompt, write_reply
from tui.runner.target import Target
from tui.settings import OFF, Load, Speculation

_log = logging.getLogger("draftdeck.runner")
_Result = TypeVar("_Result")


class Runner:
    """Public methods may be called from any thread. Those that give a future don't wait."""

    def __init__(
        self, home: Home, emit: Callable[[Event], None], probe_when_idle: bool = False
    ) -> None:
        self.pairing = Pairing()
        self.hardware = Hardware(KernelChoice(home.paths.kernel_speeds))
        self.drafts = Drafts(self.hardware, emit)
        self.target: Target | None = None
        self.load_settings = Load()
        self._speculation = Speculation()
        self._home = home
        self._emit = emit
        self._engine = ThreadPoolExecutor(1, "engine")
        self._sandbox = Sandbox()
        self._stops = 0  # a job is stopped once this differs from what it was at its submission
        self._job_stops = 0
        self._lock = threading.RLock()  # keeps `stop` away from a model that is being freed
        self._jobs = 0  # running or waiting
        self._probes_when_idle = probe_when_idle
        self._warned: str | None = None
        self._closed = False

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        stops = self._stops

        def run() -> _Result:
            with self._lock:
                self._job_stops = stops
                if self.target:
                    self.target.native.interrupt(self.stopping())
            try:
                return job()
            except Exception as error:
                if not isinstance(error, Cancelled | DeckError):
                    _log.exception("a job failed")
                raise

        with self._lock:  # `run` waits for it
            future = self._engine.submit(run)
            if self.target and not self._jobs:  # a probe within a job was asked for
                self.target.interrupt_probe()
            self._jobs += 1
        future.add_done_callback(self._job_ended)
        return future

    def _job_ended(self, _job: object) -> None:
        with self._lock:
            self._jobs -= 1
            if not self._jobs and self._probes_when_idle and not self._closed:
                self._engine.submit(self._probe_while_idle)

    def stop(self) -> None:
        """Stop the running job, and those that are waiting."""
        with self._lock:
            self._stops += 1
            if self.target:
                self.target.native.interrupt()
                self.target.interrupt_probe()

    def stopping(self) -> bool:
        return self._stops != self._job_stops

    def free_for(self) -> tuple[list[placement.Device], int]:
        """The devices and the RAM as they would be with our models unloaded."""
        pairing = self.pairing
        ours = [loaded for loaded in (pairing.target, *pairing.drafts) if loaded]
        devices = [
            placement.Device(
                d.name,
                d.kind,
                min(d.free + sum(o.devices.get(d.name, 0) for o in ours), d.total),
                d.total,
            )
            for d in self.hardware.devices
        ]
        memory = read_memory()
        return devices, min(memory.free + sum(o.private_bytes for o in ours), memory.total)

    def plan(self, model: ModelInfo, draft: Draft, load: Load) -> placement.Plan:
        """Where a pairing would go, by the last survey of the devices."""
        small = None if isinstance(draft, str) else draft
        return placement.plan(model, small, *self.free_for(), load)

    def load(
        self, model: ModelInfo, draft: Draft, load: Load, speculation: Speculation
    ) -> Future[None]:
        """Load a target in place of the present one. A draft that fails is only a notice."""
        self._speculation = speculation
        return self.submit(lambda: self._load(model, draft, load))

    def _load(self, model: ModelInfo, draft: Draft, load: Load) -> None:
        if not model.usable:
            raise DeckError(model.clause())
        if self.stopping():
            raise Cancelled
        self._unload()
        self._sandbox.start()
        self.drafts.wanted, self.load_settings = draft, load
        self._publish()
        with self._home.state.remember() as state:
            state.suspects = [*{*state.suspects, model.path}]
        try:
            self._load_target(model, None if isinstance(draft, str) else draft, load)
        finally:
            self._emit(Progress(f"Loading {model.label}", None))
            with self._home.state.remember() as state:
                state.suspects = [path for path in state.suspects if path != model.path]
        self._publish()
        self.drafts.want(self.drafts.wanted, self.target, load, self.stopping).result()
        self.hardware.survey(load.rpc, connected=True)
        self._settle()

    def _load_target(self, model: ModelInfo, draft: ModelInfo | None, load: Load) -> None:
        from tui.native.runtime import build_id

        self._emit(Progress(f"Loading {model.label}", 0.0))
        devices, ram = self.hardware.survey(load.rpc), read_memory().free

        def place(layers: int | None) -> placement.Placement:
            chosen = load if layers is None else replace(load, gpu_layers=layers)
            return placement.plan(model, draft, devices, ram, chosen).target

        def progress(fraction: float) -> bool:
            self._emit(Progress(f"Loading {model.label}", fraction))
            return not self.stopping()

        resident = load_model(
            model, place, load, load.cache_type, self.hardware, progress, self._notify
        )
        used = [d.description for d in devices if d.name in resident.placement.layers]
        conditions = f"{build_id()} {load.cache_type} {used}"
        on_workers = any(d.kind == "remote" for d in devices if d.name in resident.placement.layers)
        if on_workers:
            # A worker can come back on other kernels, which only its logits tell.
            conditions += f" {fingerprint(resident.native, resident.native.vocab)}"
        self.target = Target(resident, conditions, self._home.paths.cache, self._sandbox)
        if model.context and resident.loaded.n_ctx > model.context:
            self._notify(
                f"{model.label} was trained for {model.context} tokens; past that it may ramble."
            )
        alone = placement.plan(model, None, devices, ram, load).target
        if (displaced := alone.offloaded - place(None).offloaded) > 0:
            self._notify(
                f"The draft takes the room of {displaced} target layers, so rounding may differ "
                "from a run without it. -ngl fixes their number."
            )
        if not devices and (load.gpu_layers or load.draft_gpu_layers):
            self._notify(
                "This build has no GPU to use, so all runs on the CPU. See `draftdeck doctor`."
            )
        elif load.rpc and not on_workers:
            self._notify("The workers are idle: no layers were placed on them. See --tensor-split.")

    def _notify(self, text: str) -> None:
        self._emit(Notice(text))

    def set_draft(self, draft: Draft, speculation: Speculation | None = None) -> Future[None]:
        """A reply in progress carries on, and switches between two rounds."""
        self._speculation = speculation or self._speculation
        ready = self.drafts.want(draft, self.target, self.load_settings)
        ready.add_done_callback(lambda _: self._settle_soon())
        self._publish()
        return ready

    def _settle_soon(self) -> None:
        self._publish()
        with contextlib.suppress(RuntimeError):  # the runner has been closed
            self.submit(self._settle)

    def _settle(self) -> None:
        if self.target and self.drafts.wanted != OFF:
            with contextlib.suppress(Cancelled):
                self.calibrate()
        self._between_rounds()
        self._publish()

    def calibrate(self) -> Target:
        """On the engine's thread: make sure that the target has been measured."""
        target = self.loaded_target()
        if target.calibration is None:
            with self._progress(f"Calibrating {target.resident.loaded.model.label} (once)"):
                target.calibrate()
            self.drafts.unsettle()
        return target

    def probe(self) -> None:
        """On the engine's thread: find the target's exact widths now, unless they are known."""
        target = self.loaded_target()
        if target.needs_probe:
            label = target.resident.loaded.model.label
            with self._progress(f"Checking where {label} is exact (once)") as progress:
                self._probe(target, progress)

    def _probe_while_idle(self) -> None:
        """Any job that arrives takes over at once. The probe carries on after it."""

        def give_way(_fraction: float) -> None:
            if self._jobs:
                raise Cancelled

        target = self.target
        if self._jobs or not (target and target.needs_probe) or self.drafts.wanted == OFF:
            return
        try:
            self._probe(target, give_way)
        except Cancelled:
            pass
        except Exception as error:
            _log.exception("the probe failed")
            self._probes_when_idle = False
            self._emit(Notice(f"Exactness can't be checked. {explain(error)}", error=True))

    def _probe(self, target: Target, progress: Callable[[float], None]) -> None:
        target.probe(progress)
        self.drafts.unsettle()
        self._between_rounds()
        self._publish()

    @contextlib.contextmanager
    def _progress(self, what: str) -> Iterator[Callable[[float], None]]:
        """Gives a way to report a fraction, which raises once the job has been stopped."""

        def report(fraction: float) -> None:
            if self.stopping():
                raise Cancelled
            self._emit(Progress(what, fraction))

        try:
            report(0.0)
            yield report
        finally:
            self._emit(Progress(what, None))

    def _between_rounds(self) -> None:
        if self.target and self.drafts.settle(self.target, self._speculation, self.load_settings):
            self._publish()

    def _publish(self) -> None:
        with self._lock:
            target, drafts = self.target, self.drafts
            wanted, active = drafts.wanted, drafts.active
            if isinstance(wanted, str) or drafts.shelf.has(wanted.key):
                active = wanted  # it takes over before the next round
            why = target.why_plain(self._speculation) if target and active != OFF else None
            pairing = Pairing(
                target.resident.loaded if target else None,
                OFF if why or not target else active,
                wanted,
                drafts.shelf.listing(),
                not target or active == OFF or target.is_exact(self._speculation),
                why,
            )
            if pairing != self.pairing:
                self.pairing = pairing
                self._emit(pairing)

    def loaded_target(self) -> Target:
        if self.target is None:
            raise DeckError("No model is loaded. Choose one in the library.")
        return self.target

    def prompt(self, request: Request) -> Prompt:
        """On the engine's thread: the request as tokens."""
        target = self.loaded_target()
        prompt = build_prompt(target, request)
        warning = target.prompts(request.settings.prompt.template).template.warning
        if warning and warning != self._warned:
            self._notify(warning)
        self._warned = warning
        return prompt

    def write(
        self, prompt: Prompt, request: Request, listen: Callable[[Reading | Round], None]
    ) -> Reply:
        """On the engine's thread: write a reply, switching drafts as asked."""
        target = self.loaded_target()

        def heard(event: Reading | Round) -> None:
            listen(event)
            if failure := target.planner.take_failure():
                self.drafts.fail(self.drafts.active, failure)
            self._between_rounds()

        self._between_rounds()
        try:
            return write_reply(target, prompt, request.settings, heard, self.stopping)
        finally:
            target.remember()

    def reply(self, request: Request, listen: Callable[[Reading | Round], None]) -> Future[Reply]:
        return self.submit(lambda: self.write(self.prompt(request), request, listen))

    def unload(self) -> Future[None]:
        return self.submit(self._unload)

    def _unload(self) -> None:
        with self._lock:
            target, self.target, self._warned = self.target, None, None
        self.drafts.clear()
        if target:
            target.close()
        self._publish()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.stop()
            self.drafts.wanted = OFF
            self.unload()
            self._engine.shutdown()
            self.drafts.close()
            self._sandbox.close()
