"""Running tiny models through the real engine."""

import contextlib

from tui.config.settings import LoadSettings, Sampling, Settings, Speculation
from tui.engine.draft import OFF, Draft, DraftModel
from tui.engine.jobs import CancelToken
from tui.engine.registry import Registry
from tui.engine.request import Request
from tui.message.parts import Turn


def as_draft(home, draft):
    return draft if isinstance(draft, Draft) else DraftModel(home.catalog.find(str(draft)))


@contextlib.contextmanager
def running(home, target, draft=OFF, speculation=None, probe_when_idle=False, **load):
    """The main engine, with its `registry`, and its events in `heard`."""
    heard = []
    with contextlib.closing(Registry(home.paths, heard.append, probe_when_idle)) as registry:
        engine = registry.main
        engine.registry, engine.heard = registry, heard
        chosen = Settings(
            load=LoadSettings(**{"threads": 1, **load}), speculation=speculation or Speculation()
        )
        engine.load(home.catalog.find(str(target)), as_draft(home, draft), chosen).result()
        yield engine


def on_core(engine, look):
    return engine.submit(lambda core, _: look(core)).result()


def on_target(engine, look):
    return on_core(engine, lambda core: look(core.target))


def setup_of(core):
    """The first slot's drafters."""
    return core.speculator._setup(core.speculator.draft, core.target.slots[0])


def switch(engine, draft, speculation):
    """It comes before the next step. From within a reply, its job must not be waited for."""
    return engine._with_draft(
        draft, CancelToken(), lambda drafts: drafts.switch(draft, speculation)
    )


def settings(**sampling):
    return Settings(sampling=Sampling(**{"seed": 1, "max_tokens": 48, **sampling}))


def asking(runner, *texts, listen=lambda event: None, **sampling):
    turns = [Turn.of(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]
    request = Request(turns, settings(**sampling))
    return runner.generate(request, listen)


def ask(runner, *texts, **options):
    return asking(runner, *texts, **options).result()
