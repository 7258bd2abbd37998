"""Running tiny models through the real runner."""

import contextlib

from tui.config.settings import Load, Sampling, Settings, Speculation
from tui.engine.draft import OFF, Draft, DraftModel
from tui.engine.request import Request
from tui.engine.thread import EngineThread
from tui.message.parts import Turn


def as_draft(home, draft):
    return draft if isinstance(draft, Draft) else DraftModel(home.catalog.find(str(draft)))


@contextlib.contextmanager
def running(home, target, draft=OFF, speculation=None, probe_when_idle=False, **load):
    """The runner has its events in `heard`."""
    heard = []
    with contextlib.closing(EngineThread(home.paths, heard.append, probe_when_idle)) as runner:
        runner.heard = heard
        chosen = Settings(
            load=Load(**{"threads": 1, **load}), speculation=speculation or Speculation()
        )
        model, small = home.catalog.find(str(target)), as_draft(home, draft)
        runner.submit(lambda engine, cancel: engine.load(model, small, chosen, cancel)).result()
        yield runner


def on_target(runner, look):
    return runner.submit(lambda engine, _: look(engine.target)).result()


def switch(runner, draft, speculation):
    """Gives the job. From within a reply, it must not be waited for."""
    if draft.model and not draft.model.is_head and not runner.pairing.holds(draft):
        runner.preload(draft.model).result()
    return runner.submit(
        lambda engine, cancel: engine.switch_draft(draft, speculation, cancel), between_rounds=True
    )


def settings(**sampling):
    return Settings(sampling=Sampling(**{"seed": 1, "max_tokens": 48, **sampling}))


def asking(runner, *texts, listen=lambda event: None, **sampling):
    turns = [Turn.of(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]
    request = Request(turns, settings(**sampling))
    return runner.generate(request, listen)


def ask(runner, *texts, **options):
    return asking(runner, *texts, **options).result()
