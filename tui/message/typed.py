"""What has a meaning only in the input box: an @mention of a file, and a command's slash.

Only a `Mention` names a file, and only the user's keys make one. An @ in a `Text` is plain text,
wherever that text goes.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from tui.message.parts import Mention, Part, Parts, Text, expand_labels

_CODE_OR_MENTION = re.compile(
    r"""```.*?```|`[^`\n]*`|(?<![^\s(])(@(?:"[^"\n]+"(?::\d+-\d+)?|[^\s"`]*))""", re.DOTALL
)
_PUNCTUATION = ".,;:!?)'"
_LIKE_A_COMMAND = re.compile(r"(/+)[A-Za-z]+(\s|$)")


def with_marked_mentions(
    message: Parts, is_typed: Callable[[Mention], bool] = lambda _: True
) -> Parts:
    """Make a `Mention` of each @word outside backticks, if the user typed it."""

    def split(text: str) -> Iterator[Part]:
        at = 0
        for found in _CODE_OR_MENTION.finditer(text) if "@" in text else ():
            if found[1] and is_typed(mention := Mention(found[1])):
                yield from (Text(text[at : found.start()]), mention)
                at = found.end()
        yield Text(text[at:])

    pieces = (split(part.text) if isinstance(part, Text) else [part] for part in message)
    return tuple(part for part in itertools.chain(*pieces) if part != Text(""))


def mentions(message: Iterable[Part]) -> list[Mention]:
    return [part for part in message if isinstance(part, Mention)]


def path_of(mention: Mention) -> tuple[str, str]:
    """The path, and the line number or punctuation that follows it."""
    word = mention.text[1:]
    if word.startswith('"'):
        path, _, rest = word[1:].partition('"')
        return path, rest
    path = re.sub(r":\d[\d:-]*$", "", word.rstrip(_PUNCTUATION))
    return path, word[len(path) :]


def from_editor(edited: str, labels: Iterable[tuple[str, Parts]], before: Parts) -> Parts:
    """The message that the user's editor made of `before`.

    It gains no mention, since what was typed in an editor can't be told from what was pasted there.
    """
    named = {path_of(mention)[0] for mention in mentions(before)}
    return with_marked_mentions(expand_labels(edited, labels), lambda m: path_of(m)[0] in named)


def merged(message: Iterable[Part]) -> Parts:
    """Adjacent texts become one."""
    joined: list[Part] = []
    for is_text, group in itertools.groupby(message, key=lambda part: isinstance(part, Text)):
        run = list(group)
        joined += [Text("".join(part.text for part in run))] if is_text else run
    return tuple(part for part in joined if part != Text(""))


def _leading_slashes(message: Parts) -> int:
    found = message and isinstance(message[0], Text) and _LIKE_A_COMMAND.match(message[0].text)
    return len(found[1]) if found else 0


def for_box(message: Parts) -> Parts:
    """A stored message as it is typed. One that looks like a command gets another slash."""
    return (Text(f"/{message[0].text}"), *message[1:]) if _leading_slashes(message) else message


def as_sent(message: Parts) -> Parts:
    """The inverse of `for_box`. A mention that is left names no file, and becomes text."""
    if _leading_slashes(message) > 1:
        message = (Text(message[0].text[1:]), *message[1:])
    return merged(Text(part.text) if isinstance(part, Mention) else part for part in message)
