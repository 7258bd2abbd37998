"""The description of how a model family writes tool calls, and its form for one vocabulary.

A reply holds blocks of calls. A block is:

    opening  before_first  call  (separator call)*  closing

and a call is:

    head  arguments.opening  (key value value_end, with separators)  arguments.closing  tail
"""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tui.prompt.tools.literals import BARE_KEY, JSON, Literals, json_text
from tui.prompt.tools.markup import Atoms, Literal, Markup, Slot, Space, Tag, Tags, usual_text
from tui.prompt.tools.raw_values import RawValues, ValueEnd

ID_PATTERN, INDEX_PATTERN = "[A-Za-z0-9_-]{1,40}", "[0-9]{1,6}"


@dataclass(frozen=True)
class Arguments:
    key: Markup
    values: Literals | RawValues
    value_end: Markup = ""
    opening: Markup = ""
    separator: Markup = ""
    closing: Markup = ""


JSON_OBJECT = Arguments('~"$key"~:', JSON, opening="{", separator="~, ", closing="~}")


@dataclass(frozen=True)
class ToolNotation:
    opening: Markup  # once the model has written this, it is held to the rest
    head: Markup
    tail: Markup = ""
    arguments: Arguments = JSON_OBJECT
    before_first: Markup = ""
    separator: Markup | None = None  # None if each call is a block of its own
    closing: Markup = ""
    # In a notation where a call is a message of its own, this ends the message before it, even
    # if that is reasoning.
    message_end: str = ""
    optional_opening: bool = False  # a whole head, with a declared name, opens a call too
    single: bool = False  # a reply ends with its first call
    id_format: str = ""  # how the template expects a call's id, if it can't be anything


class Syntax:
    """A notation's atoms, for a vocabulary with these special tokens."""

    def __init__(self, notation: ToolNotation, specials: Mapping[str, int]) -> None:
        arguments = notation.arguments
        self.notation, self.values = notation, arguments.values
        delimiter = self.values.delimiter if isinstance(self.values, Literals) else ""
        frame = (notation.opening, notation.before_first, notation.head, notation.tail)
        between = (notation.separator or "", notation.closing, notation.message_end)
        members = (arguments.key, arguments.value_end, arguments.opening, arguments.closing)
        self.tags = Tags((frame, between, members, delimiter), specials)
        atoms = self.tags.atoms
        self.message_end = atoms(notation.message_end)
        self.opening = atoms(notation.opening)
        self.before_first = atoms(notation.before_first)
        self.head = atoms((notation.head, arguments.opening))
        self.key = atoms(arguments.key)
        self.value_end = atoms(arguments.value_end)
        self.member_separator = atoms(arguments.separator)
        self.tail = atoms((arguments.closing, notation.tail))
        self.separator = None if notation.separator is None else atoms(notation.separator)
        self.closing = atoms(notation.closing)
        self._lengthen_value_end()

    def _lengthen_value_end(self) -> None:
        """A closing tag in plain letters ends a value only if another tag follows it.

        So a value can mention that tag. The "<" moves from the start of a key or a tail to the
        end of what comes before.
        """
        key, tail = _without_bracket(self.key), _without_bracket(self.tail)
        in_letters = self.value_end and all(isinstance(a, Literal) for a in self.value_end)
        if in_letters and key and tail:
            moved = (Space("\n"), Literal("<"))
            self.head, self.value_end = self.head + moved, self.value_end + moved
            self.key, self.tail = key, tail

    @property
    def raw_value_end(self) -> ValueEnd:
        key = itertools.takewhile(lambda atom: not isinstance(atom, Slot), self.key)
        return ValueEnd(self.value_end, ((*self.member_separator, *key), self.tail))

    @property
    def message_end_token(self) -> int | None:
        return next((atom.token for atom in self.message_end if isinstance(atom, Tag)), None)

    @property
    def opening_token(self) -> int | None:
        """The special token that every call starts with, if there is one."""
        return self.opening[0].token if isinstance(self.opening[0], Tag) else None

    @property
    def key_pattern(self) -> str:
        """What a key that no schema lists may be."""
        return r'[^"\\\x00-\x1f]+' if self.values == JSON else BARE_KEY

    def spell_key(self, key: str) -> str:
        return json_text(key) if self.values == JSON else key

    def write(self, calls: Sequence[tuple[str, Mapping[str, object]]]) -> str:
        """Calls in the usual spelling, for a template that can't show them or list tools."""

        def member(key: str, value: object) -> str:
            text, label = json.dumps(value, ensure_ascii=False), ""
            if self.notation.arguments == JSON_OBJECT:
                text = f" {text}"
            elif isinstance(self.values, RawValues) and isinstance(value, str):
                text, label = value.join(self.values.padding), self.values.string_label
            elif (
                isinstance(self.values, Literals)
                and isinstance(value, str)
                and self.values.delimiter
            ):
                text = f"{self.values.delimiter}{value}{self.values.delimiter}"
            key = usual_text(self.key, {"key": self.spell_key(key), "type": label})
            return key + text + usual_text(self.value_end, {})

        def one(name: str, arguments: Mapping[str, object]) -> str:
            members = (member(key, value) for key, value in arguments.items())
            inside = usual_text(self.member_separator, {}).join(members)
            return usual_text(self.head, {"name": name}) + inside + usual_text(self.tail, {})

        opening = usual_text(self.opening + self.before_first, {})
        closing = usual_text(self.closing, {})
        if self.separator is None:
            return "\n".join(opening + one(*call) + closing for call in calls)
        return opening + usual_text(self.separator, {}).join(one(*call) for call in calls) + closing


def _without_bracket(atoms: Atoms) -> Atoms | None:
    """The atoms after their leading "<". None if they start otherwise."""
    first, *rest = atoms[1:] if isinstance(atoms[0], Space) else atoms
    if isinstance(first, Literal) and re.match("<.", first.text):
        return (Literal(first.text[1:]), *rest)
    return None
