"""The application's state and commands, independent of any front end."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from tui.base.errors import DeckError
from tui.config import layers
from tui.engine import events as engine_events
from tui.engine.disk_cache import CacheLimits
from tui.engine.engine import Engine, NoModel
from tui.engine.events import Notice
from tui.engine.jobs import Job
from tui.engine.registry import Registry
from tui.engine.request import Listener, Reply, Request
from tui.instances.messages import Wanted
from tui.library.info import ModelInfo
from tui.message.parts import Turn
from tui.message.stats import Stats
from tui.prompt.prompt import ChatOptions
from tui.session.chat.archive import Archive
from tui.session.chat.autosave import Autosave
from tui.session.chat.comparer import Comparer
from tui.session.chat.conversation import Conversation
from tui.session.chat.other_processes import ChatFollower
from tui.session.chat.outbox import Outbox
from tui.session.chat.prompt_library import PromptLibrary
from tui.session.chat.read_ahead import ReadAhead
from tui.session.chat.token_counter import TokenCounter
from tui.session.events import Event
from tui.session.machine.builds import build_problems
from tui.session.machine.monitor import MachineMonitor
from tui.session.models.draft_switcher import DraftSwitcher
from tui.session.models.library import Library
from tui.session.models.pool import ModelPool
from tui.session.models.racing import Racing
from tui.session.models.target_switcher import TargetSwitcher
from tui.session.preferences import Preferences
from tui.session.serving import ClientRequests
from tui.session.setup.launch import Launch
from tui.session.setup.path_settings import resolve_path_setting
from tui.session.snapshot import Snapshot
from tui.session.tasks import SessionTasks, background
from tui.session.tools.runner import ToolRunner
from tui.session.tools.toolbox import Toolbox
from tui.store.journal import JournalContents

_RECENT_INPUTS = 200


class Session:
    """Commands are the methods of this class and its public attributes.

    Call them on the event loop that called `start`. Events go to `listeners`. A command raises the
    errors that it finds at once, and a later failure is a `Failed` event.
    """

    def __init__(self, launch: Launch, listen: Callable[[Event], None]) -> None:
        self.home = home = launch.home
        self._launch = launch
        self.listeners = [listen]
        listen = self.tell
        self._tasks = tasks = SessionTasks(listen, lambda: self.snapshot)
        limits = CacheLimits(
            home.caches, home.prefix_memory, warn=lambda words: tasks.call(listen, Notice(words))
        )
        self._registry = registry = Registry(
            home.paths,
            self._on_engine_event,
            launch.interactive,
            limits,
            home.catalog.current,
            launch.loan,
        )
        engine = registry.main
        self._autosave = Autosave(home.paths, lambda why: tasks.call(listen, Notice(why, "error")))
        self._monitor = MachineMonitor(tasks, registry, self._latest_stats)
        self.preferences = Preferences(tasks, home, launch)
        self.library = Library(tasks, home, launch.interactive)
        self.outbox = Outbox(self._autosave.note_unsent, tasks.changed)
        self.draft_switcher = DraftSwitcher(
            tasks, engine, self.preferences, self.library, self.target
        )
        self.toolbox = Toolbox(
            tasks, launch, self.preferences, lambda: self.conversation.send_next()
        )
        self.tool_runner = ToolRunner(tasks, self.preferences, self.toolbox)
        self.conversation: Conversation = Conversation(
            tasks,
            engine,
            self._autosave,
            home,
            self.outbox,
            self.preferences,
            self.toolbox,
            self.tool_runner,
            self.target,
            lambda: self.target_switcher.preparing,
            launch.interactive,
        )
        self.target_switcher: TargetSwitcher = TargetSwitcher(
            tasks,
            home,
            registry,
            self.preferences,
            self.library,
            self.draft_switcher,
            self._free_engine,
            self.conversation.send_next,
        )
        models = ModelPool(
            tasks,
            home,
            registry,
            self.preferences,
            self.library,
            lambda: self.target_switcher.target,
        )
        self.requests = ClientRequests(tasks, home, registry, models)
        self.comparer = Comparer(tasks, self.conversation, self.target_switcher, self.preferences)
        self.prompts = PromptLibrary(tasks, home, self.preferences)
        self.token_counter = TokenCounter(tasks, engine)
        self.read_ahead = ReadAhead(
            tasks, engine, self.conversation, lambda: self.snapshot, home.config.read_ahead
        )
        self.follower = ChatFollower(tasks, home, self.conversation)
        self.note_dialog, self.editor_file = self._autosave.note_dialog, self._autosave.editor_file
        self.archive = Archive(home, self._autosave, self.conversation, self.outbox)
        self.racing = Racing(
            tasks,
            engine,
            home.state,
            self.library,
            lambda: self.snapshot,
            self.draft_switcher.note_failure,
        )

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(
            requested=self.preferences.requested,
            pairing=self._registry.main.pairing,
            target=self.target_switcher.target,
            preparing=self.target_switcher.preparing,
            switching=self.draft_switcher.switching,
            failures=self.draft_switcher.failures,
            problem=self.target_switcher.problem,
            library=self.library.listing,
            chat=self.conversation.chat,
            writing=self.conversation.writing,
            box=self.outbox.box,
            box_size=self.token_counter.size,
            read_ahead=self.read_ahead.progress,
            waiting=self.outbox.waiting,
            held=self.outbox.held,
            tools=tuple(self.toolbox.offered),
            race=self.racing.race,
            comparison=self.comparer.comparison,
            system_prompts=self.prompts.saved,
            system_name=self.prompts.in_use,
            serving=self.requests.serving,
            tasks=tuple(self._tasks.progress.values()),
            machine=self._monitor.machine,
            is_command=not self._launch.interactive,
        )

    def tell(self, event: Event) -> None:
        for listen in self.listeners:
            listen(event)

    @property
    def engines(self) -> list[Engine]:
        """The main one, and those that a server has loaded by name."""
        return list(self._registry.engines.values())

    def was_needed_since(self, moment: float) -> bool:
        """Whether it works, has an agent or text that is saved nowhere, or has had a client since.

        The moment is by `time.monotonic`.
        """
        now, idle_since = self.snapshot, self.requests.idle_since
        is_held = self.requests.agents or self._autosave.holds_only_copy
        if is_held or idle_since is None or idle_since > moment:
            return True
        call = now.writing and now.writing.call
        waits_for_user = (call and not call.running) or self.target_switcher.awaits_answer
        return bool(now.tasks or self.racing.is_running or (now.busy and not waits_for_user))

    def is_as_wanted(self, wanted: Wanted) -> bool:
        """Whether a start with those flags asks for nothing but what is running."""
        launch, now = self._launch, self.snapshot
        in_use = layers.flatten(self.preferences.layer)
        return (
            all(
                in_use.get(key) == value or self._is_in_use(key, value)
                for key, value in wanted.settings.items()
            )
            and wanted.profile in (None, now.requested.profile)
            and wanted.chat_id in (None, now.chat.id)
            and wanted.mcp_files in ((), self.preferences.mcp_files)
            and wanted.allowed_tools in ((), launch.allowed_tools)
        )

    def _is_in_use(self, key: str, name: str) -> bool:
        """A model has several names."""
        requested = self.preferences.requested
        model = {"target": requested.target, "draft": requested.draft.model}.get(key)
        with contextlib.suppress(DeckError):
            return bool(model and self.home.catalog.find(name, key == "draft").key == model.key)
        return False

    def _latest_stats(self) -> Stats | None:
        serving = self.requests.serving
        if serving and serving.requests and not self.conversation.writing:
            return serving.stats
        return self.conversation.latest_stats

    def target(self) -> ModelInfo:
        """For a command that needs the model, so this wakes one that is asleep."""
        if (pool := self.requests.models).is_asleep:
            self.target_switcher.wake(pool.main)
            return pool.main
        if self.target_switcher.target is None:
            raise NoModel
        return self.target_switcher.target

    def _on_engine_event(self, event: engine_events.Event) -> None:
        tasks = self._tasks
        match event:
            case engine_events.Pairing():
                tasks.changed()
            case engine_events.Progress() | engine_events.Finished():
                tasks.call(tasks.report, event)
            case engine_events.DraftFailed(draft, error):
                tasks.call(self.draft_switcher.failed, draft, error)
            case engine_events.Failed(error):
                tasks.call(tasks.fail, error)
            case Notice():
                tasks.call(tasks.emit, event)

    def _free_engine(self) -> None:
        self.conversation.stop_reply()
        self.racing.stop()
        self.requests.stop()

    def start(self) -> None:
        """Attach to the running event loop, and restore the last run's chat and unsent text."""
        self._tasks.start()
        problems: list[str] = []
        if self._launch.interactive:
            recovered, problems = self._autosave.recover()
            self.outbox.restore(recovered.unsent, recovered.set_aside)
            self._reopen(recovered)
        for notice in (*self._launch.notices, *problems):
            self._tasks.emit(Notice(notice))

    def _reopen(self, recovered: JournalContents) -> None:
        """Open the first chat. A recovered edit opens its own chat, unless another was named."""
        launch, chat = self._launch, self._launch.chat
        unsaved = {unsaved_chat.key: unsaved_chat.chat for unsaved_chat in recovered.chats}
        if launch.resume:
            known = filter(None, (chat, *unsaved.values()))
            chat = max(known, key=lambda chat: chat.updated, default=None)
        edited = next((unsent.edits.chat for unsent in recovered.unsent if unsent.edits), None)
        if edited and (launch.resume or chat is None):
            with contextlib.suppress(DeckError):
                chat = unsaved.get(edited) or self.home.chats.find(edited) or chat
        chat = chat or self.conversation.chat
        for unsaved_chat in recovered.chats:
            if unsaved_chat.key == chat.key:
                chat = replace(chat, tree=chat.tree.merging(unsaved_chat.changes))
        self.conversation.show(chat)
        if launch.own_system or launch.system_set_in == chat.key:
            self.preferences.override_chat_system()

    def warm_up(self, then: Callable[[], None] = lambda: None) -> asyncio.Task[None]:
        """Start loading the pairing, scanning the library and monitoring the machine.

        The task ends once the devices and the library are known. `then` is called on another
        thread, when llama.cpp has been loaded.
        """

        def survey(_: object) -> str | None:
            then()
            self._registry.hardware.survey()
            return next(iter(build_problems()), None)

        async def finish_startup() -> None:
            self._monitor.note_build_problem(await self._tasks.result(surveyed))
            self.toolbox.update()
            await asyncio.wait([scanned])

        surveyed, scanned = self._registry.main.run(survey), self.library.rescan()
        if self._launch.interactive and self.preferences.requested.settings.target:
            self.target_switcher.open(skip_if_crashed=not self._launch.chosen)
        self._monitor.start()
        self.follower.start()
        self._tasks.spawn(self._load_input_history())
        self._tasks.spawn(self.prompts.refresh())
        return self._tasks.spawn(finish_startup())

    async def _load_input_history(self) -> None:
        self.outbox.add_history(
            await background(lambda: self.home.chats.recent_inputs(_RECENT_INPUTS))
        )

    def set(self, key: str, value: object) -> None:
        """Change a setting; None unsets it. A load setting waits for `target_switcher.apply`."""
        if value is not None:
            layers.check_value(key, value, key)
            value = resolve_path_setting(key, value)
        self.preferences.change({key: value})
        if key.startswith("speculation."):
            self.draft_switcher.apply()
        elif key.startswith("tools."):
            self.toolbox.update()

    def complete(self, turns: Sequence[Turn], listen: Listener) -> Job[Reply]:
        """A reply outside the chat, which isn't stored. `listen` runs on the engine's thread."""
        settings, options = self.preferences.requested.settings, ChatOptions(self.toolbox.toolset)
        return self._registry.main.generate(Request(turns, settings, options=options), listen)

    async def open_stored_chat(self, chat_id: int | None, own_system: bool) -> None:
        """With no id, open the last chat, if there is one.

        With `own_system`, the system prompt that was asked for replaces the chat's.
        """
        chats = self.home.chats
        if chat_id is None:
            chat_id = next((chat.id for chat in await background(chats.summaries)), None)
        if chat_id is not None:
            self.conversation.show(await background(lambda: chats.load(chat_id)))
        if own_system:
            self.preferences.override_chat_system()

    async def probe(self) -> None:
        """Find the target's bit-exact batch widths now, however long that takes."""
        await self._tasks.result(self._registry.main.probe())

    def stop(self) -> bool:
        """Stop the most immediate activity, as Esc does. False if there was nothing to stop."""
        if self.target_switcher.preparing:
            self.conversation.stop()
            self.target_switcher.stop()
        elif self.conversation.writing:
            self.conversation.stop()
        elif self.outbox.box.edits:
            self.outbox.cancel_edit()
        elif self.library.stop_transfers():
            self._tasks.tell("Stopped. Downloading it again carries on from here.")
        elif self.draft_switcher.switching:
            self.draft_switcher.stop()
        elif self.toolbox.starting:
            self.conversation.stop()
            self.toolbox.stop_starting()
        else:
            return False
        return True

    async def finished(self) -> None:
        """Wait until no command has anything left to do."""
        await self._tasks.finished()

    def fail(self, error: Exception) -> None:
        """Report a front end's error in the same way as a command's."""
        self._tasks.fail(error)

    def leave_loop(self) -> None:
        """Call this before the event loop ends. It stops sending and cancels running tasks."""
        self.conversation.exiting = True
        self._monitor.close()
        self.follower.close()
        self._tasks.close()

    def save_for_exit(self) -> str | None:
        """Stop sending and store everything, as the process ends. Any thread may call this.

        Returns a warning for the user if something couldn't be stored.
        """
        self.conversation.exiting = True
        self.library.stop_transfers()
        self._registry.thread.cancel_all()
        self._autosave.flush()
        self.preferences.flush()
        return self._autosave.unsaved_warning()

    def close(self) -> str | None:
        """`save_for_exit`, and free the models."""
        self.leave_loop()
        self.save_for_exit()
        self._registry.close()
        self._autosave.close()
        self.toolbox.close()
        return self._autosave.unsaved_warning()
