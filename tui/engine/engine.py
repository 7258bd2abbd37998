"""The models in memory and all that is done with them. Only the engine's thread has it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tui.base.errors import Cancelled, DeckError
from tui.config.settings import Load, Settings, Speculation
from tui.decoding.events import PrefillProgress, Round
from tui.engine import disk_cache
from tui.engine.draft import LOOKUP, OFF, Draft, has_weights
from tui.engine.draft_pool import DraftPool
from tui.engine.events import DraftFailed, Event, Notice, Pairing
from tui.engine.jobs import CancelToken, reporting
from tui.engine.loading import Loader, ResidentDraft
from tui.engine.prompt_cache import PromptCache
from tui.engine.request import Reply, Request, build_prompt, write_reply
from tui.engine.speculation import Speculator
from tui.engine.target import Target
from tui.library.info import ModelInfo
from tui.prompt.builder import Prompt, count_tokens
from tui.prompt.template import Sandbox
from tui.store.caches import ChatCaches

Listener = Callable[[PrefillProgress | Round], None]


class NoModel(DeckError):
    def __init__(self) -> None:
        super().__init__("No model is loaded. Choose one in the library.")


class Engine:
    def __init__(
        self,
        loader: Loader,
        cache: Path,
        emit: Callable[[Event], None],
        publish: Callable[[Pairing], None],
        between_rounds: Callable[[], None],
    ) -> None:
        self.pairing = Pairing()
        self.prefixes = PromptCache()
        self._loader = loader
        self._cache = cache
        self._emit = emit
        self._publish_to = publish
        self._between_rounds = between_rounds
        self._sandbox = Sandbox()
        self._shelf = DraftPool()
        self._target: Target | None = None
        self._guessing: Speculator | None = None
        self._load = Load()
        self._draft: Draft = OFF
        self._speculation = Speculation()
        self._template_warning: str | None = None

    @property
    def target(self) -> Target:
        if self._target is None:
            raise NoModel
        return self._target

    @property
    def guessing(self) -> Speculator:
        if self._guessing is None:
            raise NoModel
        return self._guessing

    def survey(self, workers: tuple[str, ...] = ()) -> None:
        self._loader.hardware.survey(workers)

    def load(self, model: ModelInfo, draft: Draft, settings: Settings, cancel: CancelToken) -> None:
        """Load a target in place of the present one. If the draft fails, lookup stands in."""
        model.require_usable()
        cancel.check()
        self.unload()
        self._sandbox.start()
        self._load, self._speculation = settings.load, settings.speculation
        loaded = self._loader.target(model, draft.model, settings.load, cancel)
        self._target = Target(*loaded, self._cache, self._sandbox)
        self._guessing = Speculator(self._target)
        self._draft = OFF if draft == OFF else LOOKUP
        self._publish()
        try:
            self._have_loaded(draft, cancel)
            self._draft = draft
        except Cancelled:
            pass  # calibrating is cancelled too, and the target is left usable
        except Exception as error:
            self._emit(DraftFailed(draft, error))
        self._loader.hardware.survey(settings.load.rpc, connected=True)
        if draft != OFF and self._target.calibration is None:
            self.calibrate(cancel)
        else:
            self._set_drafters()
        cancel.check()

    def unload(self) -> None:
        target, self._target, self._guessing = self._target, None, None
        self._template_warning = None
        self.prefixes.clear()
        self._shelf.trim(0, keep=set())
        if target:
            target.close()
        self._publish()

    def close(self) -> None:
        self.unload()
        self._sandbox.close()

    def shelve(self, draft: ResidentDraft, loaded_for: Pairing) -> None:
        """Take over a draft that another thread has loaded."""
        key = draft.loaded.key
        if loaded_for.target is self.pairing.target and not self._shelf.has(key):
            self._shelf.put(draft)
            self._publish()
        else:
            draft.native.close()

    def _have_loaded(self, draft: Draft, cancel: CancelToken) -> None:
        if not has_weights(draft) or self._shelf.has(draft.key):
            return
        if draft.model and not draft.model.is_head:
            self._shelf.put(self._loader.draft(draft.model, self.pairing, cancel))
        else:
            self._shelf.put(self._loader.head(draft, self.target.resident, self.pairing, cancel))

    def switch_draft(self, draft: Draft, speculation: Speculation, cancel: CancelToken) -> None:
        """It is safe between two rounds. If it fails, the last draft stays."""
        cancel.check()
        self._have_loaded(draft, cancel)
        last, self._draft, self._speculation = self._draft, draft, speculation
        try:
            self._try_drafters()
        except Exception:
            self._draft = last
            self._set_drafters()
            raise

    def _try_drafters(self) -> None:
        self._publish()
        self.guessing.remember()
        resident = self._shelf.take_up(self._draft.key)
        self.guessing.use(self._draft != OFF, resident, self._speculation)
        self._make_room(self._draft)

    def _set_drafters(self) -> None:
        try:
            self._try_drafters()
        except (DeckError, MemoryError) as error:
            self._give_up_draft(error)

    def _give_up_draft(self, error: Exception) -> None:
        failed, self._draft = self._draft, LOOKUP
        self._try_drafters()
        self._emit(DraftFailed(failed, error))

    def _make_room(self, using: Draft) -> None:
        budget = self._load.draft_memory_mb << 20
        for key in self._shelf.trim(budget, keep={using.key, self._draft.key}):
            self.guessing.drop(key)
        self._publish()

    def _publish(self) -> None:
        target, speculation = self._target, self._speculation
        held = self.pairing.device_bytes
        if target is None:
            self.pairing = Pairing()
        else:
            guessing = self._draft != OFF
            why_plain = target.why_plain(speculation) if guessing else None
            self.pairing = Pairing(
                target=target.resident.loaded,
                load=self._load,
                draft=OFF if why_plain else self._draft,
                drafts=self._shelf.listing(),
                calibrated=target.calibration is not None,
                exact=not guessing or target.is_exact(speculation),
                why_plain=why_plain,
            )
        if held != self.pairing.device_bytes:
            self._loader.hardware.refresh(released=held - self.pairing.device_bytes)
        self._publish_to(self.pairing)

    def calibrate(self, cancel: CancelToken) -> None:
        """Make sure that the target has been measured, as guessing needs."""
        target = self.target
        if target.calibration is None:
            what = f"Calibrating {target.resident.loaded.model.label} (once)"
            try:
                with reporting(what, self._emit), cancel.interrupting(target.native.interrupt):
                    target.calibrate(cancel)
            finally:
                self._set_drafters()

    @property
    def needs_probe(self) -> bool:
        return self._target is not None and self._target.needs_probe and self._draft != OFF

    def probe(self, cancel: CancelToken) -> None:
        """Find the target's exact widths, unless they are known."""
        target = self.target
        if target.needs_probe:
            what = f"Checking where {target.resident.loaded.model.label} is exact (once)"
            with reporting(what, self._emit) as report:
                target.probe(cancel, report)
            self._set_drafters()

    def probe_quietly(self, cancel: CancelToken) -> None:
        self.target.probe(cancel)
        self._set_drafters()

    def prompt(self, request: Request) -> Prompt:
        prompt = build_prompt(self.target, request)
        if prompt.warning and prompt.warning != self._template_warning:
            self._emit(Notice(prompt.warning))
        self._template_warning = prompt.warning
        return prompt

    def count(self, text: str) -> int:
        return count_tokens(self.target.native.vocab, text)

    def save_cache(self, caches: ChatCaches, chat: str) -> Callable[[], None] | None:
        """Call it after a reply in that chat. Gives work that any thread can finish."""
        if self._target is None or not self.prefixes.holds_chat:  # a request came between
            return None
        return disk_cache.save(self._target, caches, chat)

    def restore_cache(self, caches: ChatCaches, chat: str, prompt: Prompt) -> None:
        self.prefixes.prepare(self.target, prompt.tokens, for_chat=True)
        disk_cache.restore(self.target, caches, chat, prompt.tokens)

    def write(
        self,
        prompt: Prompt,
        settings: Settings,
        listen: Listener,
        cancel: CancelToken,
        recalled: Sequence[str] = (),
    ) -> Reply:
        """Write a reply, during which the draft may be switched. Lookup may quote `recalled`."""
        target = self.target
        self.guessing.recall(recalled)

        def heard(event: PrefillProgress | Round) -> None:
            listen(event)
            if failure := target.planner.take_failure():
                self._give_up_draft(failure)
            self._between_rounds()

        try:
            return write_reply(target, prompt, settings, heard, cancel)
        finally:
            self.guessing.remember()

    def reply(self, request: Request, listen: Listener, cancel: CancelToken) -> Reply:
        return self.write(self.prompt(request), request.settings, listen, cancel)

    @contextlib.contextmanager
    def trials(self, cancel: CancelToken) -> Iterator[Callable[[Draft, Speculation], None]]:
        """Gives a way to set up any draft with nothing learned. Ours is back afterwards."""

        def start_trial(draft: Draft, speculation: Speculation) -> None:
            self._have_loaded(draft, cancel)
            self._make_room(draft)
            self.guessing.start_trial(self._shelf.take_up(draft.key), draft != OFF, speculation)

        self.calibrate(cancel)
        self.probe(cancel)
        self.guessing.remember()
        try:
            yield start_trial
        finally:
            self._set_drafters()
