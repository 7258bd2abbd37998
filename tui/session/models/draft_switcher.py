"""Switching drafts without stopping the target."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from tui.base.errors import Cancelled, DeckError, explain
from tui.engine.core import Core
from tui.engine.draft import OFF, Draft, DraftModel, has_weights, require_usable_draft
from tui.engine.engine import Engine
from tui.engine.events import Notice
from tui.hub.starters import suggest_draft
from tui.library.info import ModelInfo
from tui.session.models.library import Library
from tui.session.preferences import Preferences, Undo
from tui.session.tasks import LatestTask, SessionTasks, background

_log = logging.getLogger("draftdeck.session")


class DraftSwitcher:
    def __init__(
        self,
        tasks: SessionTasks,
        engine: Engine,
        preferences: Preferences,
        library: Library,
        target: Callable[[], ModelInfo],
    ) -> None:
        self._paused = self._postponed = False
        self._tasks = tasks
        self._engine = engine
        self._preferences = preferences
        self._library = library
        self._target = target
        self._switch = LatestTask(tasks)
        self._undo: Undo | None = None  # back to the last choice that took effect
        self._failed: dict[str, dict[str, str]] = {}  # reasons, by target's key and then draft's

    @property
    def switching(self) -> bool:
        return self._switch.busy

    @property
    def failures(self) -> dict[str, str]:
        loaded = self._engine.pairing.target
        return self._failed.get(loaded.model.key, {}) if loaded else {}

    def note_failure(self, draft: Draft, reason: str | None) -> None:
        """Record why a draft failed for this target. None clears the record."""
        if has_weights(draft) and (loaded := self._engine.pairing.target):
            others = {key: why for key, why in self.failures.items() if key != draft.key}
            self._failed[loaded.model.key] = others | ({draft.key: reason} if reason else {})

    async def choose(self, draft: Draft) -> None:
        """A reply in progress carries on, and switches between two rounds."""
        target = self._target()
        if draft not in self._library.listing.choices:
            await background(lambda: require_usable_draft(target, draft))
            self._library.update_verdicts(target, draft)
        undo = self._preferences.choose_draft(draft)
        self._undo = self._undo or undo
        self.apply()

    async def choose_named(self, name: str) -> None:
        """Choose a draft by its name, or by its digit in the list."""
        choices = self._library.listing.choices
        if name not in map(str, range(max(len(choices), 10))):
            await self.choose(await self._library.find_draft(name))
        elif int(name) < len(choices):
            await self.choose(choices[int(name)])
        else:
            raise DeckError(f"There is no draft {name}. The last is {len(choices) - 1}.")

    async def cycle(self, step: int) -> None:
        """Choose the next or previous draft, skipping those that have failed for this target."""
        failed = self._failed.get(self._target().key, {})
        choices = [draft for draft in self._library.listing.worth_trying if draft.key not in failed]
        keys = [draft.key for draft in choices]
        starts = (
            self._preferences.requested.draft.key,
            self._engine.pairing.draft.key,
            OFF.key,
        )
        start = next(keys.index(key) for key in starts if key in keys)
        await self.choose(choices[(start + step) % len(choices)])

    async def suggest(self) -> bool:
        """Fetch a small draft for the target, and use it. False if the target changed meanwhile."""
        target = self._target()
        source = suggest_draft(target)
        if source is None:
            raise DeckError(f"{target.label} is too small for a draft model. Lookup needs none.")
        model = await self._library.fetch(source.sources)
        if self._preferences.requested.target != target:
            return False
        await self.choose(DraftModel(model))
        return True

    def apply(self) -> None:
        """Put the requested draft and speculation settings into effect."""
        self._postponed = self._paused
        if not self._paused and self._engine.pairing.target:
            self._switch.run(self._switch_draft)

    async def _switch_draft(self) -> None:
        engine, result = self._engine, self._tasks.result
        requested = self._preferences.requested
        draft, speculation = requested.draft, requested.settings.speculation
        try:
            await result(engine.switch_draft(draft, speculation))
        except Cancelled:
            raise
        except Exception as error:
            self.failed(draft, error)
            self._undo_choice()
            return
        self._undo = None
        self.note_failure(draft, None)
        self._preferences.remember_pairing()
        if speculation.exact or (draft != OFF and not engine.pairing.calibrated):
            await result(engine.submit(Core.measure))

    def failed(self, draft: Draft | None, error: BaseException) -> None:
        _log.warning("a draft failed", exc_info=error)
        if draft:
            self.note_failure(draft, explain(error))
        self._tasks.emit(Notice(f"The draft is not used. {explain(error)}", "error"))

    def stop(self) -> None:
        """Cancel a switch, and keep the draft that is in use."""
        self._undo_choice()
        if not self._engine.pairing.calibrated:  # any draft would restart the calibration
            self._preferences.choose_draft(OFF)
        self.apply()

    def _undo_choice(self) -> None:
        if self._undo:
            self._undo()
        self._undo = None

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """While a target loads, a draft choice is only recorded. It is applied afterwards."""
        self._paused, self._undo = True, None
        try:
            await self._switch.stopped()
            yield
        finally:
            self._paused = False
            if self._postponed:
                self.apply()
