"""One user's use of draftdeck, with no screen."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from tui import layers, text
from tui.errors import DeckError
from tui.library.info import ModelInfo
from tui.parts import Text
from tui.prompt.template import Turn
from tui.runner import events as reported
from tui.runner.engine import Engine, Listener, NoModel
from tui.runner.events import Notice
from tui.runner.jobs import Job
from tui.runner.reply import Reply, Request
from tui.runner.runner import Runner
from tui.session.archive import Archive
from tui.session.autosave import Autosave
from tui.session.builds import build_problems
from tui.session.conversation import Conversation
from tui.session.drafting import Drafting
from tui.session.events import Event
from tui.session.launch import Launch
from tui.session.library import Library
from tui.session.loading import Loading
from tui.session.meter import Meter
from tui.session.outbox import Outbox
from tui.session.preferences import Preferences
from tui.session.racing import Racing
from tui.session.requests import Requests
from tui.session.snapshot import Snapshot
from tui.session.typed import settled
from tui.session.watching import Watching
from tui.session.work import Work, background
from tui.stats import Stats
from tui.store.journal import Kept, Unsent

_RECENT_INPUTS = 200


class Session:
    """Commands are the methods of it and its public parts, called on the loop that started it.

    What happens comes back to `listen`. A command raises what it can refuse at once, and a later
    failure is a `Failed` event.
    """

    def __init__(self, launch: Launch, listen: Callable[[Event], None]) -> None:
        self.home = home = launch.home
        self._launch = launch
        self._work = work = Work(listen, lambda: self.snapshot)
        self._runner = runner = Runner(home.paths, self._from_runner, launch.interactive)
        self._autosave = Autosave(home.paths, lambda why: work.call(listen, Notice(why, "error")))
        self._watching = Watching(work, runner, self._written)
        self.preferences = Preferences(work, home, launch)
        self.library = Library(work, home, launch.interactive)
        self.outbox = Outbox(self._autosave.note_unsent, work.changed)
        self.drafting = Drafting(work, runner, self.preferences, self.library, self.target)
        self.conversation = Conversation(
            work,
            runner,
            self._autosave,
            home.chats,
            home.caches,
            self.outbox,
            self.preferences,
            self.target,
            lambda: self.loading.preparing,
        )
        self.loading: Loading = Loading(
            work,
            home,
            runner,
            self.preferences,
            self.library,
            self.drafting,
            self._free_engine,
            self.conversation.send_next,
        )
        self.requests = Requests(work, home, runner, self.preferences)
        self.meter = Meter(work, runner)
        self.archive = Archive(home, self._autosave, self.conversation)
        self.racing = Racing(
            work,
            runner,
            home.state,
            self.library,
            lambda: self.snapshot,
            self.drafting.note_failure,
        )

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(
            asked=self.preferences.asked,
            pairing=self._runner.pairing,
            target=self.loading.target,
            preparing=self.loading.preparing,
            switching=self.drafting.switching,
            failures=self.drafting.failures,
            problem=self.loading.problem,
            library=self.library.listing,
            chat=self.conversation.chat,
            writing=self.conversation.writing,
            box=self.outbox.box,
            box_size=self.meter.size,
            waiting=self.outbox.waiting,
            held=self.outbox.held,
            race=self.racing.race,
            serving=self.requests.serving,
            tasks=tuple(self._work.progress.values()),
            machine=self._watching.machine,
        )

    def _written(self) -> Stats | None:
        serving = self.requests.serving
        if serving and serving.requests and not self.conversation.writing:
            return serving.stats
        return self.conversation.written

    def target(self) -> ModelInfo:
        if self.loading.target is None:
            raise NoModel
        return self.loading.target

    def _from_runner(self, event: reported.Event) -> None:
        work = self._work
        match event:
            case reported.Pairing():
                work.changed()
            case reported.Progress() | reported.Finished():
                work.call(work.report, event)
            case reported.DraftFailed(draft, error):
                work.call(self.drafting.failed, draft, error)
            case reported.Failed(error):
                work.call(work.fail, error)
            case Notice():
                work.call(work.emit, event)

    def _free_engine(self) -> None:
        self.conversation.stop_reply()
        self.racing.stop()
        self.requests.stop()

    def start(self) -> None:
        """Join the running loop, and take up the chat and the text that the last run left."""
        self._work.start()
        if not self._launch.interactive:
            return
        kept, problems = self._autosave.recover()
        self.outbox.restore(kept.unsent, kept.set_aside)
        self._reopen(kept)
        for notice in (*self._launch.notices, *problems):
            self._work.emit(Notice(notice))

    def _reopen(self, kept: Kept) -> None:
        """An edit in progress brings its chat with it, unless another was named."""
        launch, chat = self._launch, self._launch.chat
        unsaved = {left.key: left.chat for left in kept.chats}
        if launch.resume:
            known = filter(None, (chat, *unsaved.values()))
            chat = max(known, key=lambda chat: chat.updated, default=None)
        edited = next((unsent.edits.chat for unsent in kept.unsent if unsent.edits), None)
        if edited and (launch.resume or chat is None):
            with contextlib.suppress(DeckError):
                chat = unsaved.get(edited) or self.home.chats.find(edited) or chat
        chat = chat or self.conversation.chat
        for left in kept.chats:
            if left.key == chat.key:
                chat = replace(chat, tree=chat.tree.merging(left.changes))
        self.conversation.show(chat)
        if launch.own_system or launch.system_set_in == chat.key:
            self.preferences.override_chat_system()

    def warm_up(self, then: Callable[[], None] = lambda: None) -> asyncio.Task[None]:
        """Load the pairing, scan the library and watch the machine. Done once they are known.

        `then` is called on the engine's thread, when llama.cpp has been loaded.
        """

        def survey(engine: Engine, _: object) -> str | None:
            then()
            engine.survey()
            return next(iter(build_problems()), None)

        async def look_around() -> None:
            self._watching.note_build_problem(await self._work.result(surveyed))
            await asyncio.wait([scanned])

        surveyed, scanned = self._runner.submit(survey), self.library.rescan()
        if self.preferences.asked.settings.target:
            self.loading.open(cautious=not self._launch.chosen)
        self._watching.start()
        self._work.spawn(self._recall())
        return self._work.spawn(look_around())

    async def _recall(self) -> None:
        state = self.home.state

        def forget_unsent() -> None:
            self._autosave.flush()
            if not self._autosave.shortfall():
                with state.remember() as stored:
                    stored.unsent = ""

        if unsent := (await background(state.read)).unsent:
            self.outbox.restore([Unsent((Text(text.wellformed(unsent)),))])
            await background(forget_unsent)
        self.outbox.add_history(
            await background(lambda: self.home.chats.recent_inputs(_RECENT_INPUTS))
        )

    def set(self, key: str, value: object) -> None:
        """Change a setting; None unsets it. A load setting takes effect at `loading.apply`."""
        if value is not None:
            layers.check_value(key, value, key)
            value = settled(key, value)
        self.preferences.change({key: value})
        if key.startswith("speculation."):
            self.drafting.apply()

    def complete(self, turns: Sequence[Turn], listen: Listener) -> Job[Reply]:
        """A reply outside the chat, which isn't stored. `listen` runs on the engine's thread."""
        request = Request(turns, self.preferences.asked.settings)
        return self._runner.submit(lambda engine, cancel: engine.reply(request, listen, cancel))

    async def open_last_chat(self, own_system: bool) -> None:
        """With `own_system`, the system prompt that was asked for replaces the chat's."""
        chats = self.home.chats
        if latest := (await background(chats.summaries))[:1]:
            self.conversation.show(await background(lambda: chats.load(latest[0].id)))
        if own_system:
            self.preferences.override_chat_system()

    async def probe(self) -> None:
        """Find the target's exact widths now, however long that takes."""
        await self._work.result(self._runner.submit(Engine.probe))

    def stop(self) -> bool:
        """Stop the nearest thing, as Esc does. False if there was nothing to stop."""
        if self.loading.preparing:
            self.conversation.stop()
            self.loading.stop()
        elif self.conversation.writing:
            self.conversation.stop()
        elif self.outbox.box.edits:
            self.outbox.cancel_edit()
        elif self.library.stop_transfers():
            self._work.tell("Stopped. Fetching it again carries on from here.")
        elif self.drafting.switching:
            self.drafting.stop()
        else:
            return False
        return True

    async def finished(self) -> None:
        """Wait until no command has anything left to do."""
        await self._work.finished()

    def fail(self, error: Exception) -> None:
        """Report a failure of the front end's own, as a command's would be."""
        self._work.fail(error)

    def leave_loop(self) -> None:
        """Before the loop ends: send nothing more, and give up what is under way."""
        self.conversation.halted = True
        self._watching.close()
        self._work.close()

    def rescue(self) -> str | None:
        """From any thread, as the process ends: send nothing more, and store everything.

        Gives words for the user, if something couldn't be stored as it should be.
        """
        self.conversation.halted = True
        self.library.stop_transfers()
        self._runner.cancel_all()
        self._autosave.flush()
        self.preferences.flush()
        return self._autosave.shortfall()

    def close(self) -> str | None:
        """`rescue`, and free the models."""
        self.leave_loop()
        self.rescue()
        self._runner.close()
        self._autosave.close()
        return self._autosave.shortfall()
