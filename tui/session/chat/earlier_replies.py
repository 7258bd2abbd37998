"""The replies outside the prompt that prompt lookup may draft from."""

import itertools
from collections.abc import Callable, Iterable

from tui.base.errors import DeckError
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.database import DatabaseDamaged

# The limit for other chats, and again for this chat: indexing delays the first token.
_MAX_CHARACTERS = 32_000
_MAX_REPLIES, _REPLY_CHARACTERS = 100, 4_000


def earlier_replies(
    chats: Chats, chat: Chat, with_versions: bool, warn: Callable[[str], None]
) -> list[str]:
    """Other chats' latest replies, and then this chat's other versions, which match more often.

    They are read anew for each reply and stored nowhere, so a deleted chat is never quoted.
    """
    earlier: list[str] = []
    try:
        earlier = chats.recent_replies(chat.key, _MAX_REPLIES, _REPLY_CHARACTERS)
    except DatabaseDamaged as notice:  # only the first caller to meet the damage gets this error
        warn(str(notice))
    except DeckError:
        pass  # the autosave reports a database that can't be used
    shown = set(chat.tree.path)
    versions = (
        message.content[:_MAX_CHARACTERS]
        for message in reversed(list(chat.tree.messages.values()))
        if with_versions and message.role == "assistant" and message.key not in shown
    )
    return _within_limit(earlier)[::-1] + _within_limit(versions)[::-1]


def _within_limit(texts: Iterable[str]) -> list[str]:
    kept, lengths = itertools.tee(texts)
    ends = itertools.accumulate(map(len, lengths))
    return [text for text, end in zip(kept, ends, strict=True) if end <= _MAX_CHARACTERS]
