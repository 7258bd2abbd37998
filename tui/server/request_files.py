"""The files in a request, which are read as the chat's attachments are."""

import base64
import functools
from collections.abc import Callable

from tui.base import text
from tui.base.errors import DeckError
from tui.message import parts
from tui.message.parts import Image
from tui.server.errors import HttpError
from tui.server.left_out import LeftOut
from tui.server.request_images import DATA_URL, RequestImages
from tui.session.chat import folders
from tui.session.chat.attachments import Attacher

MAX_FILES = 200
MAX_CHARACTERS = 32 << 20
_MAX_NAME_LENGTH = 200
_NOT_INLINE = "A file must come in base64. The server stores no file, and fetches no URL."


class RequestFiles:
    def __init__(
        self, images: RequestImages, notes: list[str], can_see: Callable[[], bool]
    ) -> None:
        self._images, self._notes = images, notes
        self._can_see = functools.cache(can_see)
        self._count = self._characters = 0

    def read(self, name: object, encoded: object, param: str) -> list[str | Image | LeftOut]:
        """`encoded` is base64, or a data URL in it."""
        self._count += 1
        if self._count > MAX_FILES:
            raise HttpError(f"A request may have up to {MAX_FILES} files.", param=param)
        if not isinstance(encoded, str):
            return [LeftOut("file", _NOT_INLINE, param)]
        shown = text.one_line(str(name or "document")[:_MAX_NAME_LENGTH])
        try:
            data = base64.b64decode("".join(DATA_URL.sub("", encoded, 1).split()), validate=True)
        except ValueError:
            return [LeftOut("file", f"The data of {shown} is not valid base64.", param)]
        attacher = Attacher(self._can_see())
        try:
            found = attacher.from_bytes(shown, data)
        except DeckError as error:
            return [LeftOut("file", str(error), param)]
        if attacher.left_out:
            self._notes.append(f"Left out: {folders.listed(attacher.left_out, 3)}.")
        self._characters += sum(len(part.text) for part in found)
        if self._characters > MAX_CHARACTERS:
            words = f"A request's files may have up to {text.size(MAX_CHARACTERS)} of text."
            raise HttpError(words, param=param)
        return [
            self._images.from_bytes(part.name, part.data, param)
            if isinstance(part, Image)
            else parts.content([part])
            for part in found
        ]
