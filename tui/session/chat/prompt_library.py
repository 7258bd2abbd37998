"""The saved system prompts, and setting the one in use.

A chat stores its system prompt's text and not its name, so a later change to the library never
changes an old chat. A saved prompt is in use when the texts are equal.
"""

from collections.abc import Callable

from tui.session.chat.conversation import check_size
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.tasks import SessionTasks, background
from tui.store.system_prompts import SystemPrompt


class PromptLibrary:
    def __init__(self, tasks: SessionTasks, home: Home, preferences: Preferences) -> None:
        self.saved: tuple[SystemPrompt, ...] = ()
        self._tasks = tasks
        self._home = home
        self._files = home.system_prompts
        self._preferences = preferences
        self._picked = ""  # tells apart prompts with one text

    @property
    def text(self) -> str:
        return (self._preferences.requested.settings.system or "").strip()

    @property
    def in_use(self) -> str | None:
        """The name of the saved prompt that the next reply gets."""
        current = self.text
        names = [prompt.name for prompt in self.saved if current and prompt.text == current]
        return self._picked if self._picked in names else next(iter(names), None)

    async def refresh(self) -> None:
        self.saved = await background(self._files.listing)
        self._tasks.changed()

    def set_text(self, content: str) -> None:
        check_size(content)
        inherited = self._home.settings(self._preferences.requested.target, {}).system
        # "" is needed to override a system prompt from the config or the model.
        self._preferences.change({"system": content.strip() or ("" if inherited else None)})

    async def use(self, name: str) -> None:
        self._picked, content = await background(
            lambda: (self._files.existing(name).stem, self._files.load(name))
        )
        self.set_text(content)
        await self.refresh()

    async def save(self, name: str, content: str, replace: bool) -> None:
        """If that prompt is in use, the chat follows the change."""
        follows = name == self.in_use
        await self._change(lambda: self._files.save(name, content, replace))
        if follows or content.strip() == self.text:
            await self.use(name)

    async def rename(self, name: str, new_name: str) -> None:
        await self._change(lambda: self._files.rename(name, new_name))

    async def delete(self, name: str) -> None:
        await self._change(lambda: self._files.delete(name))

    async def _change(self, work: Callable[[], object]) -> None:
        await background(work)
        await self.refresh()
