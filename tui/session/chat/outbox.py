"""The user's text, from the first keystroke until it is part of a chat."""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from tui.message import parts
from tui.message.parts import Parts
from tui.message.typed import for_box
from tui.store.journal import MessageRef, Unsent
from tui.store.message import Message

_MAX_HISTORY = 200


class Outbox:
    """Text moves from the input `box` to `waiting` (the queue), and is then sent.

    Text that can't be sent moves to `held`, and from there back to the box. Text that leaves the
    box is also added to the history. What the user has discarded is there until the process ends,
    and is never stored.
    """

    def __init__(
        self,
        store: Callable[[Sequence[Unsent], Sequence[Unsent]], None],
        changed: Callable[[], None],
    ) -> None:
        """`store` receives the pending messages, and those that the history has displaced."""
        self.box = Unsent()
        self.waiting: tuple[Unsent, ...] = ()
        self.held: tuple[Unsent, ...] = ()
        self.history: list[Unsent] = []
        self._sending: Unsent | None = None
        self._displaced: set[str] = set()  # keys of the history's entries that are stored
        self._discarded: set[str] = set()
        self._recalled: int | None = None  # the index of the history entry that the box shows
        self._original: Parts = ()  # of the last message that was opened for an edit
        self._store = store
        self._publish = changed

    def _save(self) -> None:
        everything = (self._sending, *self.waiting, *self.held, self.box)
        displaced = [entry for entry in self.history if entry.key in self._displaced]
        self._store([unsent for unsent in everything if unsent and unsent.parts], displaced)

    def _changed(self) -> None:
        self._save()
        self._publish()

    def restore(self, unsent: Iterable[Unsent], set_aside: Iterable[Unsent] = ()) -> None:
        """Restore the text that an earlier run left. None of it is sent automatically."""
        self.held += tuple(unsent)
        for entry in set_aside:
            self.history.append(entry)
            self._displaced.add(entry.key)
        self._changed()

    def add_history(self, sent: Iterable[Message]) -> None:
        known = {entry.key for entry in self.history}
        shown = None if self._recalled is None else self.history[self._recalled]
        self.history += (
            Unsent(for_box(m.parts), None, m.key, m.shown) for m in sent if m.key not in known
        )
        self.history.sort(key=lambda entry: entry.written)
        self._recalled = self.history.index(shown) if shown else None

    def forget(self, deleted: Collection[Message]) -> None:
        """Drop the copies of deleted messages. An edit with changes becomes a new message."""
        keys = {message.key for message in deleted}

        def left(entries: Iterable[Unsent]) -> list[Unsent]:
            return [
                replace(entry, edits=None) if entry.edits and entry.edits.message in keys else entry
                for entry in entries
                if not any(map(entry.is_copy_of, deleted))
            ]

        self.history, self._recalled = left(self.history), None
        self.held, self.box = tuple(left(self.held)), next(iter(left([self.box])), Unsent())
        self._changed()

    def type(self, typed: Parts) -> None:
        """Record what the front end's input box now holds."""
        if typed != self.box.parts:
            self.box = replace(self.box, parts=typed)
            self._save()

    def _add_to_history(self, typed: Parts) -> Unsent:
        """Add the text as the history's last entry."""
        entry = Unsent(typed)
        others = [old for old in self.history if old.parts != typed]
        # Sent text is also stored in a chat, so it never evicts unsent text from the history.
        unsent = [o.key for o in others if o.key in self._displaced or o.key in self._discarded]
        staying = {*unsent[-_MAX_HISTORY:], *(old.key for old in others[-_MAX_HISTORY:])}
        self.history = [*(old for old in others if old.key in staying), entry]
        self._recalled = None
        return entry

    def clear(self) -> None:
        """Empty the box after a slash command. An edit in progress continues."""
        self._add_to_history(self.box.parts)
        self.box = Unsent(edits=self.box.edits)
        self._changed()

    def discard(self) -> None:
        """Empty the box. Its text stays in the history."""
        if self.box.parts:
            typed, self.box = self.box.parts, replace(self.box, parts=())
            self.set_aside(typed)

    def set_aside(self, typed: Parts) -> None:
        """Keep text that the user has cleared or cancelled in the history."""
        self._discarded.add(self._add_to_history(typed).key)
        self._changed()

    def queue(self, message: Parts) -> None:
        """Empty the box, and queue the message that it held."""
        entry = self._add_to_history(self.box.parts)
        self.waiting += (replace(entry, parts=message, edits=self.box.edits),)
        self.box = Unsent()
        self._changed()

    def next_to_send(self) -> Unsent:
        self._sending, self.waiting = self.waiting[0], self.waiting[1:]
        self._changed()
        return self._sending

    def finish_sending(self, committed: bool) -> None:
        """If the message wasn't committed to the chat, hold it and the messages queued after it."""
        if self._sending and not committed:
            self.held, self.waiting = (self._sending, *self.waiting, *self.held), ()
        self._sending = None
        self._changed()

    def hold_waiting(self) -> None:
        self.held, self.waiting = self.waiting + self.held, ()
        self._changed()

    def return_held_to_box(self) -> bool:
        """Put held text in the box, before what is there. True if the box has changed.

        An edit of a message is never merged with other text, which stays held until the box is
        free.
        """
        if not self.held:
            return False
        occupied = self.box.parts or self.box.edits
        place = self.box.edits if occupied else self.held[0].edits
        returning = [unsent.parts for unsent in self.held if unsent.edits == place]
        if returning:
            self.held = tuple(unsent for unsent in self.held if unsent.edits != place)
            self.box, self._recalled = Unsent(parts.joined(*returning, self.box.parts), place), None
            self._changed()
        return bool(returning)

    def begin_edit(self, place: MessageRef, message: Parts) -> None:
        """Open a message for editing. Text that was being typed is held until the edit ends."""
        if self._has_changed_edit:
            self._displaced.add(self._add_to_history(self.box.parts).key)
        elif self.box.parts and not self.box.edits:
            self.held = (self.box, *self.held)
        self.box, self._original, self._recalled = Unsent(message, place), message, None
        self._changed()

    def finish_edit(self) -> None:
        """Empty the box, whose text is now in the chat."""
        self.box = Unsent()
        self._changed()

    @property
    def _has_changed_edit(self) -> bool:
        return self.box.edits is not None and self.box.parts not in ((), self._original)

    def cancel_edit(self) -> None:
        if self._has_changed_edit:
            self.set_aside(self.box.parts)
        self.finish_edit()

    def enter_chat(self, key: str) -> None:
        """Edits of another chat's messages become new messages."""

        def in_this_chat(unsent: Unsent) -> Unsent:
            return (
                unsent if unsent.edits and unsent.edits.chat == key else replace(unsent, edits=None)
            )

        self.box, self.held = in_this_chat(self.box), tuple(map(in_this_chat, self.held))
        self._changed()

    def recall(self, step: int) -> bool:
        """Show an earlier entry of the history (-1) or a later one (1). True if there is one."""
        end = len(self.history)
        place = end if self._recalled is None else self._recalled
        if not 0 <= place + step <= end:
            return False
        shown = self.history[place].parts if place < end else ()
        if self.box.parts not in ((), shown):
            self.history.append(typed := Unsent(self.box.parts, self.box.edits))
            self._displaced.add(typed.key)
        place += step
        if place == end:
            self._recalled, recalled = None, Unsent()
        elif step > 0 and place == end - 1 and self.history[place].key in self._displaced:
            # Unsent text moves back to the box.
            self._recalled, recalled = None, self.history.pop(place)
        else:
            self._recalled, recalled = place, self.history[place]
        self.box = replace(self.box, parts=recalled.parts)
        self._changed()
        return True
