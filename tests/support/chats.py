"""Chats made from plain texts."""

from tui.message import parts
from tui.store.chat import Chat
from tui.store.message import Message
from tui.store.tree import Tree


def chat_of(*texts, title="stored", system=None):
    """The user and the model take turns."""
    messages = []
    for index, text in enumerate(texts):
        role, content = (
            ("assistant", parts.parse_think_tags(text))
            if index % 2
            else ("user", (parts.Text(text),))
        )
        messages.append(Message(role, content, parent=messages[-1].key if messages else None))
    return Chat(title, system, Tree.of(messages))


def store(chats, *texts, **head):
    chat = chat_of(*texts, **head)
    return chats.save(chat, chat.messages)


def contents(chat):
    return [message.content for message in chat.messages]


def files_holding(home, secret):
    """The names of the files anywhere in the home whose bytes have this text."""
    paths = (path for path in home.paths.data.rglob("*") if path.is_file())
    return sorted(path.name for path in paths if secret.encode() in path.read_bytes())
