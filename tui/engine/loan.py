"""A command's use of the model that a running instance has loaded.

It imports little, since that would be most of the wait for the first token.
"""

import contextlib
import functools
import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tui.base.errors import DeckError
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.decoding.events import Round
from tui.engine.request import Listener, Reply, Request
from tui.instances import sockets
from tui.message import deltas
from tui.message.parts import Parts

if TYPE_CHECKING:
    from tui.engine.events import Pairing

# They choose the files that a name means, the devices and kernels, or a template's date.
_DECISIVE_VARIABLE = re.compile(
    r"HOME|TZ|XDG_\w+_HOME|HF_HOME|\w+_HUB_CACHE|LLAMA_CACHE|OLLAMA_MODELS|DRAFTDECK_MAX_ISA"
    r"|GGML_\w+|\w+_VISIBLE_DEVICES"
)


def decisive_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in environment.items() if _DECISIVE_VARIABLE.fullmatch(name)
    }


class Borrow(NamedTuple):
    """The answer is `Lent`, or the end of the connection. `Request`s then follow, one at a time."""

    flags: Layer
    profile: str | None
    resume: bool
    chat_id: int | None
    folder: str
    environment: dict[str, str]


class Lent(NamedTuple):
    settings: Settings  # that the command would have had alone
    notices: list[str]
    pairing: bytes  # pickled, so that its modules are imported only when it is needed


class Stop(NamedTuple):
    """End the reply, as far as it has got."""


class CountTokens(NamedTuple):
    messages: Sequence[Parts]


class Warned(NamedTuple):
    text: str


class Refused(NamedTuple):
    """In place of a result."""

    why: str
    exit_code: int


class Loan:
    def __init__(self, lender: sockets.Instance, lent: Lent) -> None:
        self.settings, self.notices = lent.settings, lent.notices
        self.pid = lender.pid
        self._lender, self._pairing = lender, lent.pairing

    @functools.cached_property
    def pairing(self) -> "Pairing":
        pairing: Pairing = pickle.loads(self._pairing)
        return pairing

    def send(self, message: Request | Stop | CountTokens) -> None:
        with contextlib.suppress(OSError):  # the next answer will tell
            self._lender.channel.send(message)

    def _receive(self) -> object:
        match message := self._lender.channel.receive():
            case None:
                raise DeckError(f"The draftdeck that lent its model ({self.pid}) has ended.")
            case Refused(why, exit_code):
                error = DeckError(why)
                error.exit_code = exit_code
                raise error
        return message

    def reply(self, listen: Listener, warn: Callable[[str], None]) -> Reply:
        """To the request that was sent last."""
        parts: Parts = ()
        while not isinstance(message := self._receive(), Reply):
            if isinstance(message, Warned):
                warn(message.text)
            elif isinstance(message, Round):
                parts = deltas.apply(parts, message.deltas)
                listen(replace(message, parts=parts))
            else:
                listen(message)  # type: ignore[arg-type]
        return message

    def count_tokens(self, messages: Sequence[Parts]) -> list[int]:
        self.send(CountTokens(messages))
        counts = self._receive()
        assert isinstance(counts, list)
        return counts

    def close(self) -> None:
        self._lender.channel.close()


def find(
    home: Path, flags: Layer, profile: str | None, resume: bool, chat_id: int | None
) -> Loan | None:
    """From an instance whose model would write what a command with these flags writes alone."""
    for instance in sockets.reachable(home):
        with contextlib.suppress(FileNotFoundError):  # the working folder has been deleted
            asked = Borrow(
                flags, profile, resume, chat_id, str(Path.cwd()), decisive_variables(os.environ)
            )
            if isinstance(lent := instance.answer_to(asked), Lent):
                return Loan(instance.kept(), lent)
    return None
