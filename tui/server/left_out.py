"""A part of a client's message that no model can take."""

from typing import NamedTuple

from tui.message import parts
from tui.server.errors import HttpError


class LeftOut(NamedTuple):
    """In a new message it is refused. Anywhere else the model gets a note in its place."""

    kind: str
    reason: str  # a sentence
    param: str

    @property
    def note(self) -> str:
        return parts.left_out(self.kind, self.reason)

    @property
    def refusal(self) -> HttpError:
        return HttpError(self.reason, param=self.param)
