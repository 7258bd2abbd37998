"""Unloading the models that no client has used for a while."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from tui.base.errors import DeckError
from tui.server.model_routes import ModelRoutes
from tui.session.session import Session

_CHECK_SECONDS = 0.5


async def sleep_when_idle(
    session: Session, about: ModelRoutes, seconds: float, write: Callable[[str], None]
) -> None:
    """Runs until cancelled."""
    pool = session.requests.models

    def is_occupied() -> bool:
        now = session.snapshot
        return now.preparing or now.switching or bool(now.writing or (now.race and now.race.live))

    occupied_at = time.monotonic()
    while True:
        await asyncio.sleep(min(seconds, _CHECK_SECONDS))
        moment = time.monotonic() - seconds
        if pool.unused_since(moment) and session.snapshot.pairing.target:
            with contextlib.suppress(DeckError):  # the user has unloaded it meanwhile
                await about.props()  # while they can be read
        if is_occupied():
            occupied_at = time.monotonic()
        for model in pool.sleep(moment if occupied_at < moment else -math.inf):
            write(f"{model.name} is unloaded until the next request, after {seconds:g} s idle")
