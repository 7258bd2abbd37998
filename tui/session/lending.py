"""Lends a loaded model to `ask`, if it will write the text that `ask` would write alone."""

import asyncio
import dataclasses
import os
import pickle
from collections.abc import Awaitable
from pathlib import Path
from typing import NamedTuple

import psutil
from msgspec import structs

from tui.base import files
from tui.base.errors import DeckError, explain
from tui.config import layers
from tui.config.settings import TEXT_OR_PATH, LoadSettings, Settings, names_a_file
from tui.decoding.events import Round
from tui.engine.draft import BUILT_IN, DraftModel
from tui.engine.engine import Engine
from tui.engine.events import Pairing, PlacedModel
from tui.engine.kernels import OWN
from tui.engine.loan import Borrow, CountTokens, Lent, Refused, Stop, Warned, decisive_variables
from tui.engine.prompter import template_source
from tui.engine.request import Priority, Reply, ReplyEvent, Request
from tui.instances.peer import Peer
from tui.library.info import ModelInfo
from tui.library.memory import context_size
from tui.session.session import Session
from tui.session.setup.home import Home
from tui.session.setup.launch import for_command
from tui.session.tasks import background

_NEVER_DECISIVE = ("parallel", "draft_memory_mb", "ctx_size")  # the last is checked apart
_DECISIVE_IF_SET = ("threads", "draft_gpu_layers", "mmap", "mlock", "swa_full")
_ROPE_FOLLOWS_CONTEXT = ("phi3", "phimoe", "minicpm", "minicpm3")
_UNLOADED = "The draftdeck that lent its model ({pid}) has unloaded it."


class _Terms(NamedTuple):
    engine: Engine
    pairing: Pairing
    settings: Settings
    n_ctx: int
    notices: list[str]


def _find(home: Home, name: str, folder: str, as_draft: bool = False) -> ModelInfo:
    """As a command in that folder would."""
    if os.path.isfile(path := Path(folder) / files.expand(name)):  # noqa: PTH113
        name = str(path)
    elif files.exists(files.expand(name)):
        raise DeckError(f"{name} is a file only here.")
    return home.catalog.find(name, as_draft)


def _loads_alike(wanted: LoadSettings, loaded: LoadSettings) -> bool:
    usual = LoadSettings()
    unset = [name for name in _DECISIVE_IF_SET if getattr(wanted, name) == getattr(usual, name)]
    free = {name: getattr(loaded, name) for name in (*_NEVER_DECISIVE, *unset)}
    return structs.replace(wanted, **free) == loaded


def _terms(session: Session, asked: Borrow) -> _Terms | None:
    if asked.environment != decisive_variables(psutil.Process().environ()):
        return None
    home = Home(session.home.paths)  # the config may have changed since this process read it
    launch = for_command(home, asked.flags, asked.profile, asked.resume, asked.chat_id)
    if (name := home.settings(None, launch.layer).target) is None:
        return None
    model, flags = _find(home, name, asked.folder), layers.flatten(asked.flags)
    if any(str(flags.get(key)).startswith(("/dev/", "/proc/")) for key in TEXT_OR_PATH):
        return None
    settings, draft = home.settings(model, launch.layer), None
    if name := flags.get("draft"):  # any other draft will do, since the text is the same
        draft = BUILT_IN.get(name) or DraftModel(_find(home, name, asked.folder, as_draft=True))
    n_ctx = context_size(model, settings.load.ctx_size)
    for engine in session.engines:
        pairing = engine.pairing
        if not (engine.is_ready and (loaded := pairing.target)):
            continue
        own_n_ctx = context_size(model, pairing.load.ctx_size)
        may_be_larger = model.family not in _ROPE_FOLLOWS_CONTEXT
        if (
            (loaded.model.path, loaded.model.key) == (model.path, model.key)
            and loaded.model.projector == model.projector
            and (own_n_ctx == n_ctx or (own_n_ctx > n_ctx and may_be_larger))
            and _loads_alike(settings.load, pairing.load)
            and settings.speculation == pairing.speculation
            and (draft is None or draft.key == pairing.draft.key)
        ):
            return _Terms(engine, pairing, settings, n_ctx, launch.notices)
    return None


class _Lending:
    def __init__(self, session: Session, terms: _Terms, peer: Peer) -> None:
        self._session, self._terms, self._peer = session, terms, peer
        self._warned: set[str] = set()
        self._loop = asyncio.get_running_loop()
        self._stopped = self._loop.create_future()

    async def run(self) -> None:
        terms = self._terms
        self._peer.send(Lent(terms.settings, terms.notices, pickle.dumps(terms.pairing)))
        async with asyncio.TaskGroup() as answers:
            try:
                while (message := await self._peer.receive()) is not None:
                    match message:
                        case Request():
                            self._stopped = self._loop.create_future()
                            answers.create_task(self._answer(self._reply(message)))
                        case CountTokens(messages):
                            job = terms.engine.count_tokens(messages)
                            answers.create_task(self._answer(asyncio.wrap_future(job.future)))
                        case Stop():
                            self._stopped.cancel()
            finally:
                self._stopped.cancel()

    async def _answer(self, result: Awaitable[object]) -> None:
        try:
            self._peer.send(await result)
        except Exception as error:
            self._peer.send(Refused(explain(error), getattr(error, "exit_code", 1)))

    async def _reply(self, asked: Request) -> Reply:
        def request_for(loaded: PlacedModel) -> Request:
            if loaded != self._terms.pairing.target:
                raise DeckError(_UNLOADED.format(pid=os.getpid()))
            settings, prompting = asked.settings, asked.settings.prompt
            source = template_source(prompting.template) if prompting.template else None
            if source and not names_a_file("prompt.template", source):
                prompting = structs.replace(prompting, template=source)  # as the file is now
            is_invariant = loaded.kernels == OWN and not loaded.devices
            return dataclasses.replace(
                asked,
                settings=structs.replace(settings, prompt=prompting),
                priority=Priority.NORMAL,
                n_ctx=self._terms.n_ctx,
                # Elsewhere, a cached prefix would move the ends of the prefill's chunks.
                cold=not is_invariant and len(asked.prompt) == 1,  # type: ignore[arg-type]
                chat_key=None,
                store=False,
                warn=lambda words: self._loop.call_soon_threadsafe(self._warn, words),
            )

        requests, stopped = self._session.requests, self._stopped
        reply = await requests.lend(self._terms.engine, request_for, self._pass_on, stopped)
        if reply.stats.stop_reason == "cancelled" and not stopped.done():
            raise DeckError(_UNLOADED.format(pid=os.getpid()))
        return reply

    def _pass_on(self, event: ReplyEvent) -> None:
        self._peer.send(dataclasses.replace(event, parts=()) if isinstance(event, Round) else event)

    def _warn(self, words: str) -> None:
        if words not in self._warned:
            self._warned.add(words)
            self._peer.send(Warned(words))


async def lend(session: Session, asked: Borrow, peer: Peer) -> None:
    try:
        terms = await background(lambda: _terms(session, asked))
    except DeckError:  # the command will find that mistake itself
        return
    if terms:
        with session.requests.lending(terms.engine):
            await _Lending(session, terms, peer).run()
