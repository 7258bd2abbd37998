"""The replies outside the prompt that lookup may quote."""

import itertools
from collections.abc import Callable, Iterable

from tui.base.errors import DeckError
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.database import SetAside

_CHARACTERS = 32_000  # of other chats, and as many of this one: indexing delays the first token
_REPLIES, _REPLY_CHARACTERS = 100, 4_000


def earlier_replies(chats: Chats, chat: Chat, warn: Callable[[str], None]) -> list[str]:
    """Other chats' latest replies, and then this chat's other versions, which match more often.

    They are read anew for each reply and stored nowhere, so a deleted chat is never quoted.
    """
    earlier: list[str] = []
    try:
        earlier = chats.recent_replies(chat.key, _REPLIES, _REPLY_CHARACTERS)
    except SetAside as notice:  # only whoever finds the damage hears of it
        warn(str(notice))
    except DeckError:
        pass  # the autosave reports a database that can't be used
    shown = set(chat.tree.path)
    versions = (
        message.content[:_CHARACTERS]
        for message in reversed(list(chat.tree.messages.values()))
        if message.role == "assistant" and message.key not in shown
    )
    return _within_limit(earlier)[::-1] + _within_limit(versions)[::-1]


def _within_limit(texts: Iterable[str]) -> list[str]:
    kept, lengths = itertools.tee(texts)
    ends = itertools.accumulate(map(len, lengths))
    return [text for text, end in zip(kept, ends, strict=True) if end <= _CHARACTERS]
