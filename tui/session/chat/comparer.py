"""Regenerating a reply with another model, and then going on with one of the two.

The other model replaces the loaded one, so the two never need memory at once, and neither is timed
while the other runs. Until its reply is kept, it isn't the user's choice for the next run.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from tui.base.errors import DeckError
from tui.library.info import ModelInfo
from tui.session.chat.conversation import Conversation
from tui.session.models.target_switcher import TargetSwitcher
from tui.session.preferences import Preferences
from tui.session.snapshot import Comparison
from tui.session.tasks import SessionTasks
from tui.store.message import Message


@dataclass(frozen=True)
class _Trial:
    first: Message
    earlier: frozenset[str]  # the keys of the versions that there were before it
    model: ModelInfo
    starting: asyncio.Task[None]
    go_back: Callable[[], object] | None  # None if no other model was loaded


class Comparer:
    def __init__(
        self,
        tasks: SessionTasks,
        conversation: Conversation,
        switcher: TargetSwitcher,
        preferences: Preferences,
    ) -> None:
        self._tasks = tasks
        self._conversation = conversation
        self._switcher = switcher
        self._preferences = preferences
        self._trial: _Trial | None = None

    @property
    def comparison(self) -> Comparison | None:
        trial, tree = self._trial, self._conversation.chat.tree
        if trial is None or trial.first.key not in tree.messages:
            return None
        second = next((k for k in tree.versions(trial.first) if k not in trial.earlier), None)
        running = not trial.starting.done() or bool(self._conversation.writing)
        return Comparison(trial.first.key, second, trial.model, running)

    @property
    def is_last_turn(self) -> bool:
        """Whether the chat still ends with the second answer, and its model is still in use."""
        now, tree = self.comparison, self._conversation.chat.tree
        if not (now and now.second and now.model == self._switcher.target):
            return False
        return tree.answer_from(now.second)[-1].key == tree.path[-1]

    def reply_at(self, message: Message | None) -> Message:
        """The start of the answer in this message's turn, or else in the last turn."""
        self._conversation.require_idle()
        branch = self._conversation.chat.messages
        end = [m.key for m in branch].index(message.key) + 1 if message else len(branch)
        asked = max((at for at in range(end) if branch[at].role == "user"), default=len(branch))
        if asked + 1 >= len(branch) or branch[asked + 1].role != "assistant":
            raise DeckError("There is no reply to compare yet.")
        return branch[asked + 1]

    def begin(self, first: Message, model: ModelInfo) -> None:
        self._conversation.require_ready()
        model.require_usable()
        switcher, is_loaded = self._switcher, model == self._switcher.target

        async def start() -> None:
            if not is_loaded:
                await asyncio.wait([loading := switcher.try_out(model)])
                if loading.cancelled() or loading.exception():  # which has been reported
                    return
            self._conversation.regenerate(first)

        earlier = frozenset(self._conversation.chat.tree.versions(first))
        go_back = None if is_loaded else switcher.way_back()
        # Prompt lookup could copy the first reply, which would flatter the second model's speed.
        self._conversation.drafts_from_versions = False
        self._trial = _Trial(first, earlier, model, self._tasks.spawn(start()), go_back)

    def keep_second(self) -> None:
        """Go on with the other model, and with its reply even if that is still being written."""
        self._end()
        self._preferences.adopt_pairing()

    async def keep_first(self) -> None:
        """Return to the first reply and to the earlier pairing. The second stays as a version."""
        trial = self._end()
        if not trial.starting.done():
            trial.starting.cancel()
            self._switcher.stop()
        await self._conversation.halt()
        if trial.first.key in self._conversation.chat.tree.messages:
            self._conversation.choose_version(trial.first.key)
        if trial.go_back:
            trial.go_back()

    def _end(self) -> _Trial:
        trial, self._trial = self._trial, None
        assert trial
        self._conversation.drafts_from_versions = True
        self._tasks.changed()
        return trial
