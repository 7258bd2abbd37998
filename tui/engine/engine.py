"""Owns a target and its drafts, and runs requests. It is used only on the engine's thread."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path

from tui.base.errors import Cancelled, DeckError, KVCacheFull
from tui.config.settings import Load, Settings, Speculation
from tui.decoding.events import PrefillProgress
from tui.decoding.planning.planner import DraftSetup
from tui.engine import read_ahead
from tui.engine.draft import LOOKUP, OFF, Draft
from tui.engine.draft_pool import DraftPool
from tui.engine.drafter_kinds.table import kind_of
from tui.engine.events import DraftFailed, Event, Notice, Pairing
from tui.engine.generation import Generation, build_constraint, build_prompt, new_sequence
from tui.engine.jobs import CancelToken, reporting
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.prompt_cache import PromptCache
from tui.engine.request import Listener, PromptBuilt, Reply, Request, seeded
from tui.engine.scheduler import Scheduler
from tui.engine.speculation import Speculator
from tui.engine.target import Target
from tui.engine.vision import Vision
from tui.library import projectors
from tui.library.info import ModelInfo
from tui.message import parts
from tui.message.parts import Parts
from tui.prompt.builder import count_tokens
from tui.prompt.template import Sandbox


class NoModel(DeckError):
    def __init__(self) -> None:
        super().__init__("No model is loaded. Choose one in the library.")


class Engine:
    def __init__(
        self,
        loader: Loader,
        cache_folder: Path,
        prompt_cache: PromptCache,
        emit: Callable[[Event], None],
        publish: Callable[[Pairing], None],
        between_rounds: Callable[[], None],
    ) -> None:
        """`between_rounds` runs the jobs that needn't wait for a read-ahead's end."""
        self.pairing = Pairing()
        self.prompt_cache = prompt_cache
        self._loader = loader
        self._cache_folder = cache_folder
        self._emit = emit
        self._publish_to = publish
        self._between_rounds = between_rounds
        self._sandbox = Sandbox()
        self._pool = DraftPool()
        self._target: Target | None = None
        self._speculator: Speculator | None = None
        self._scheduler: Scheduler | None = None
        self._is_racing = False
        self._load = Load()
        self._draft: Draft = OFF
        self._speculation = Speculation()
        self._warned: set[str] = set()  # about this target's prompts

    @property
    def target(self) -> Target:
        if self._target is None:
            raise NoModel
        return self._target

    @property
    def speculator(self) -> Speculator:
        if self._speculator is None:
            raise NoModel
        return self._speculator

    @property
    def is_busy(self) -> bool:
        """Whether requests are running or waiting, so that `step` has work to do."""
        return self._scheduler is not None and self._scheduler.is_busy

    def start(
        self, request: Request, listen: Listener, cancel: CancelToken, result: Future[Reply]
    ) -> None:
        """Check a request, and give it to the scheduler. Every front end's come through here."""
        target = self.target
        request = dataclasses.replace(request, settings=seeded(request.settings))
        prompt = build_prompt(target, request)
        constraint, relaxed = build_constraint(target, request, prompt)
        if prompt.chat:  # any other prompt uses no template
            self._warn_once([prompt.warning, *relaxed])
        listen(PromptBuilt(prompt, target.info))
        sequence = new_sequence(target, request, prompt, constraint, cancel)
        assert self._scheduler
        self._scheduler.add(Generation(request, prompt, sequence, listen, cancel, result))

    def step(self) -> None:
        """One step of the scheduler. Afterwards, act on a failed draft and on lost exactness."""
        assert self._scheduler
        self._scheduler.step()
        for generation in self._scheduler.running:
            if not generation.request.trial:
                self._handle_draft_failure(generation)
        if not self._is_racing and self.target.check_invariance():
            self._set_drafters()

    def fail_requests(self, error: Exception) -> None:
        if self._scheduler:
            self._scheduler.fail_all(error)

    def _handle_draft_failure(self, generation: Generation) -> None:
        planner = generation.sequence.planner
        failure, planner.failure = planner.failure, None
        if isinstance(failure, KVCacheFull) and generation.slot and len(self.target.slots) > 1:
            generation.has_neural_drafter = self.speculator.make_room_in_draft(generation.slot)
        elif failure and self._draft != LOOKUP:  # another sequence may have met the same failure
            self._fall_back_to_lookup(failure)

    def generate(self, request: Request, listen: Listener, cancel: CancelToken) -> Reply:
        """Write a reply from within a job that has the engine to itself, such as a race."""
        result: Future[Reply] = Future()
        self.start(request, listen, cancel, result)
        while not result.done():
            self.step()
        return result.result()

    def read_ahead(
        self, request: Request, report: Callable[[PrefillProgress], None], cancel: CancelToken
    ) -> None:
        """Prefill, in the target and the draft, a request whose message is still being typed."""
        cancel.check()
        target = self.target
        if self._speculation.exact and not target.native.batch_invariant:
            return  # where the batches end could change the rounding
        prompt = build_prompt(target, request)
        settled = read_ahead.settled_tokens(target, request, prompt)
        slot = read_ahead.choose_slot(target, self.prompt_cache, request, settled)
        with cancel.interrupting(target.native.interrupt):
            for done in read_ahead.prefill_target(target, slot, request, prompt, settled, cancel):
                report(done)
                self._between_rounds()
                cancel.check()
        for drafter in self.speculator.setup(slot).drafters:
            try:
                for _ in (
                    read_ahead.prefill_draft(slot, drafter, prompt) if drafter.reads_ahead else ()
                ):
                    self._between_rounds()
                    cancel.check()
                    if drafter not in self.speculator.setup(slot).drafters:  # it has been switched
                        return
            except KVCacheFull:
                self.speculator.make_room_in_draft(slot)

    def _warn_once(self, warnings: Iterable[str | None]) -> None:
        for warning in filter(None, warnings):
            if warning not in self._warned:
                self._warned.add(warning)
                self._emit(Notice(warning))

    @contextlib.contextmanager
    def trials(self, cancel: CancelToken) -> Iterator[Callable[[Draft, Speculation], DraftSetup]]:
        """For a race. Yields a function that loads any draft and makes a `Trial`'s setup."""

        def trial_setup(draft: Draft, speculation: Speculation) -> DraftSetup:
            if self.target.check_invariance():
                self.probe(cancel)
            self._load_draft(draft, cancel)
            self._evict_idle_drafts(keep=draft)
            return self.speculator.trial_setup(draft, speculation)

        self.calibrate(cancel)
        self.probe(cancel)
        self.speculator.release_pair()
        self._is_racing = True
        try:
            yield trial_setup
        finally:
            self._is_racing = False
            self._set_drafters()

    def count_tokens(self, message: Parts) -> int:
        vision = self.target.vision
        seen = parts.images(message) if vision else []
        words = parts.content(part for part in message if part not in seen)
        image_tokens = sum(len(vision.tokens(image)) for image in seen if vision)
        return count_tokens(self.target.native.vocab, words) + image_tokens

    def save_chat_cache(self, chat_key: str) -> Callable[[], None] | None:
        """Start saving the chat's KV cache to disk. Any thread can run the function returned."""
        if self._target is None:
            return None
        return self.prompt_cache.save_chat_to_disk(self._target, chat_key)

    def save_repeated_prefix(self) -> Callable[[], None] | None:
        """`save_chat_cache`, after a reply outside a chat whose prompt repeated a long prefix."""
        return self.prompt_cache.save_prefix_to_disk(self._target) if self._target else None

    def survey(self, workers: tuple[str, ...] = ()) -> None:
        self._loader.hardware.survey(workers)

    def load(self, model: ModelInfo, draft: Draft, settings: Settings, cancel: CancelToken) -> None:
        """Load a target in place of the present one. If the draft fails, lookup is used."""
        model.require_usable()
        cancel.check()
        self.unload()
        self._sandbox.start()
        self._load, self._speculation = settings.load, settings.speculation
        loaded = self._loader.target(model, draft.model, settings.load, cancel)
        vision = None
        if projector := projectors.in_use(model, settings.load):
            max_tokens, hardware = settings.load.image_max_tokens, self._loader.hardware
            vision = Vision(projector, loaded[0], max_tokens, hardware, self._emit, self._publish)
        self._target = Target(*loaded, self._cache_folder, self._sandbox, vision)
        self._speculator = Speculator(self._target, self._pool)
        self._scheduler = Scheduler(self._target, self._speculator, self.prompt_cache)
        self._draft = OFF if draft == OFF else LOOKUP
        self._publish()
        try:
            self._load_draft(draft, cancel)
            self._draft = draft
        except Cancelled:
            pass  # the calibration below is cancelled too, and the target is left usable
        except Exception as error:
            self._emit(DraftFailed(draft, error))
        self._loader.hardware.survey(settings.load.rpc, connected=True)
        self._set_drafters()
        self.measure(cancel)
        cancel.check()

    def unload(self) -> None:
        target, self._target = self._target, None
        self._speculator = self._scheduler = None
        self._warned.clear()
        self.prompt_cache.clear()
        self._pool.evict(0, keep=set())
        if target:
            target.close()
        self._publish()

    def close(self) -> None:
        self.unload()
        self._sandbox.close()

    def add_draft(self, draft: ResidentDraft, loaded_for: Pairing) -> None:
        """Take over a draft that another thread has loaded, unless the target has changed."""
        if loaded_for.target is self.pairing.target and draft.loaded.key not in self._pool:
            self._pool.add(draft)
            self._publish()
        else:
            draft.native.close()

    def switch_draft(self, draft: Draft, speculation: Speculation, cancel: CancelToken) -> None:
        """It is safe between two rounds. If it fails, the last draft stays in use."""
        cancel.check()
        self._load_draft(draft, cancel)
        last, self._draft, self._speculation = self._draft, draft, speculation
        try:
            self._use_draft()
        except Exception:
            self._draft = last
            self._set_drafters()
            raise

    def _load_draft(self, draft: Draft, cancel: CancelToken) -> None:
        if (kind := kind_of(draft, self.target.info)) and draft.key not in self._pool:
            self._pool.add(kind.load(self._loader, draft, self.target, self.pairing, cancel))

    def _use_draft(self) -> None:
        self._publish()
        self.speculator.use(self._draft, self._speculation)
        self._evict_idle_drafts(keep=self._draft)

    def _set_drafters(self) -> None:
        """`_use_draft`, with lookup in the draft's place if that fails."""
        try:
            self._use_draft()
        except (DeckError, MemoryError) as error:
            self._fall_back_to_lookup(error)

    def _fall_back_to_lookup(self, error: Exception) -> None:
        failed, self._draft = self._draft, LOOKUP
        self._use_draft()
        self._emit(DraftFailed(failed, error))

    def _evict_idle_drafts(self, keep: Draft) -> None:
        budget = self._load.draft_memory_mb << 20
        for key in self._pool.evict(budget, keep={keep.key, self._draft.key}):
            self.speculator.drop(key)
        self._publish()

    def _publish(self) -> None:
        target, speculation = self._target, self._speculation
        held = self.pairing.device_bytes
        if target is None:
            self.pairing = Pairing()
        else:
            speculating = self._draft != OFF
            why_plain = target.why_plain(speculation) if speculating else None
            self.pairing = Pairing(
                target=target.resident.loaded,
                load=self._load,
                draft=OFF if why_plain else self._draft,
                drafts=self._pool.listing(),
                slots=len(target.slots),
                can_see=target.vision is not None,
                projector=target.vision.loaded if target.vision else None,
                calibrated=target.calibration is not None,
                exact=not speculating or target.is_exact(speculation),
                why_plain=why_plain,
            )
        if held != self.pairing.device_bytes:
            self._loader.hardware.refresh(released=held - self.pairing.device_bytes)
        self._publish_to(self.pairing)

    def measure(self, cancel: CancelToken) -> None:
        """Calibrate and probe the target, as far as the next reply can't do without that."""
        # With `--exact`, the probe decides whether passes are padded, with a draft or without.
        must_probe = self._speculation.exact and not self.target.native.batch_invariant
        if self._draft != OFF or must_probe:
            self.calibrate(cancel)
        if must_probe:
            self.probe(cancel)

    def calibrate(self, cancel: CancelToken) -> None:
        """Time the target's passes, as speculation needs, unless that has been done."""
        target = self.target
        if target.calibration is None:
            what = f"Calibrating {target.info.label} (once)"
            self.prompt_cache.save_before_measurement(target)
            try:
                with reporting(what, self._emit), cancel.interrupting(target.native.interrupt):
                    target.calibrate(cancel)
            finally:
                self._set_drafters()

    @property
    def needs_probe(self) -> bool:
        return self._target is not None and self._target.needs_probe and self._draft != OFF

    def probe(self, cancel: CancelToken) -> None:
        """Find the target's exact batch widths, unless they are known."""
        if self.target.needs_probe:
            what = f"Checking where {self.target.info.label} is lossless (once)"
            with reporting(what, self._emit) as report:
                self.probe_quietly(cancel, report)

    def probe_quietly(
        self, cancel: CancelToken, report: Callable[[float], None] = lambda fraction: None
    ) -> None:
        target = self.target
        target.probe(cancel, report, lambda: self.prompt_cache.save_before_measurement(target))
        self._set_drafters()
