"""Building a grammar in llguidance's Lark syntax, one rule at a time."""

import json
from collections.abc import Callable, Iterable, Sequence

from tui.prompt.schema import WHITESPACE
from tui.prompt.schema_rewrite import Schema
from tui.prompt.tools.markup import any_of, quoted
from tui.prompt.tools.parameters import Members, Parameters

MAX_TRACKED_MEMBERS = 64  # a parametric rule has that many bits
_HEADER = r"WS: /[ \t\n]{1,40}/"  # with no limit, a model may write white space for ever
_JSON_SPACING = {
    **WHITESPACE,
    "whitespace_pattern": r"\n[ \t]{0,40}| ",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
}
_ASSERTIONS = {
    *("allOf", "pattern", "format", "minLength", "maxLength", "patternProperties"),
    *("minProperties", "maxProperties", "prefixItems", "minItems", "maxItems"),
}


class Rules:
    """Equal rules are made once, so many tools with like parameters give a small grammar."""

    def __init__(self) -> None:
        self.parameters = Parameters()  # of the tool whose rules are being made
        self.unenforced: list[str] = []  # what that tool's rules leave open
        self._lines = [_HEADER]
        self._names: dict[str, str] = {}

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def _named(self, key: str, prefix: str, lines: Callable[[str], Iterable[str]]) -> str:
        if key not in self._names:
            name = self._names[key] = f"{prefix}{len(self._names)}"
            self._lines.extend(list(lines(name)))
        return self._names[key]

    def rule(self, expression: str) -> str:
        return self._named(expression, "r", lambda name: [f"{name}: {expression}"])

    def terminal(self, expression: str) -> str:
        return self._named(f"T {expression}", "T", lambda name: [f"{name}: {expression}"])

    def lazy(self, expression: str) -> str:
        """A terminal that ends at its first match."""
        return self._named(f"L {expression}", "r", lambda name: [f"{name}[lazy]: {expression}"])

    def recursive(self, key: str, expression: Callable[[], str]) -> str:
        """A rule of the present tool that may refer to itself, by asking for the same key."""
        key = f"{id(self.parameters)} {key}"
        return self._named(key, "r", lambda name: [f"{name}: {expression()}"])

    def json(self, schema: Schema) -> str:
        whole = {**self.parameters.standalone(schema), "x-guidance": _JSON_SPACING}
        return self.rule(f"%json {json.dumps(whole)}")

    def check_keywords(self, case: Schema, enforced: Iterable[str]) -> None:
        """Note the keywords of a schema that its rule doesn't enforce."""
        self.unenforced += sorted(case.keys() & _ASSERTIONS - set(enforced))

    def other_key(self, pattern: str, listed: Iterable[str]) -> str:
        """Any key that fits the pattern and isn't listed."""
        taken = [quoted(key) for key in listed if key]
        return self.terminal(f"/{pattern}/ & ~{any_of(taken)}" if taken else f"/{pattern}/")

    def members(
        self, members: Members, member: Callable[[str | None, Schema], str], separator: str
    ) -> str:
        """An object's members in any order: each at most once, and all that are required.

        `member` gives the expression for a key and its value, where None is any other key.
        """
        keys = sorted(members.properties, key=lambda key: key not in members.required)
        listed = [self.rule(member(key, members.properties[key])) for key in keys]
        others = [] if members.others is None else [self.rule(member(None, members.others))]
        if listed and len(listed) <= MAX_TRACKED_MEMBERS:
            name = self._named(
                repr((listed, others, len(members.required), separator)),
                "r",
                lambda name: _any_order(name, listed, others, len(members.required), separator),
            )
            return f"{name}::0x0" if members.required else f"{self.rule(f'{name}::0x0')}?"
        if listed:
            self.unenforced.append(f"more than {MAX_TRACKED_MEMBERS} properties")
        if not listed and not others:
            return ""
        one = self.rule(any_of([*listed, *others]))
        return f"({one} ({separator} {one})*)?"


def _any_order(
    name: str, listed: Sequence[str], others: Sequence[str], required: int, separator: str
) -> list[str]:
    """Parametric rules, in which bit n says that member n is written. Required ones come first."""
    rest = f"{name}_rest"
    one = [f"{rule} {rest}::set_bit({n}) %if bit_clear({n})" for n, rule in enumerate(listed)]
    one += [f"{rule} {rest}::_" for rule in others]
    may_end = f" %if is_ones([0:{required}])" if required else ""
    may_go_on = "" if others else f" %if not(is_ones([0:{len(listed)}]))"
    return [
        f"{name}::_ : {' | '.join(one)}",
        f'{rest}::_ : ""{may_end} | {separator} {name}::_{may_go_on}',
    ]
