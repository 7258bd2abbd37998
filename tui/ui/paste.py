"""Reading a bracketed paste as one text, whatever it holds.

Textual goes on parsing escape sequences inside a paste. It reissues those that it doesn't know as
keys, so pasted terminal output would send messages and run commands.
"""

from collections.abc import Iterator

from textual import events
from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.message import Message


class WholePasteParser(XTermParser):
    """Textual's parser gets a paste's brackets, and nothing of what is between them."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._pasted: list[str] | None = None  # while a paste is open
        self._tail = ""  # the end of the earlier input, where a bracket may have begun

    def feed(self, data: str) -> Iterator[Message]:
        if not data:  # the end of the input
            yield from super().feed(data)
        while data:
            bracket = BRACKETED_PASTE_START if self._pasted is None else BRACKETED_PASTE_END
            joined = self._tail + data
            _, found, data_after = joined.partition(bracket)
            taken, data = data[: len(data) - len(data_after)], data_after
            self._tail = "" if found else joined[1 - len(bracket) :]
            if self._pasted is None:
                yield from super().feed(taken)
                self._pasted = [] if found else None
                continue
            self._pasted.append(taken)
            if found:
                pasted, self._pasted = "".join(self._pasted).removesuffix(bracket), None
                for _empty_paste in super().feed(bracket):
                    pass
                yield events.Paste(pasted.replace("\0", ""))
