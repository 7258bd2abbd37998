"""The grammar that holds a model's calls to the declared names and their schemas."""

from collections.abc import Mapping
from typing import NamedTuple

from tui.prompt.schema_rewrite import Schema
from tui.prompt.tools.literals import Literals
from tui.prompt.tools.markup import SPACE_RULE, Atoms, OneOf, Slot, any_of, as_rule, quoted
from tui.prompt.tools.notation import ID_PATTERN, INDEX_PATTERN, JSON_OBJECT, Syntax
from tui.prompt.tools.parameters import Members, Parameters
from tui.prompt.tools.rules import MAX_TRACKED_MEMBERS, Rules

_SLOTS = {"id": f"/{ID_PATTERN}/", "index": f"/{INDEX_PATTERN}/", "start": ""}
_BEYOND_MEMBERS = {"allOf", "patternProperties", "minProperties", "maxProperties", "enum"}


class CallGrammar(NamedTuple):
    source: str  # in Lark's syntax
    relaxed: dict[str, str]  # why, for each tool whose schema isn't enforced in full


def call_grammar(
    syntax: Syntax, tools: Mapping[str, Parameters], parallel: bool, answer: Schema | None = None
) -> CallGrammar:
    """One or more blocks of calls, or else a JSON answer that fits the schema `answer`."""
    rules, bodies, relaxed = Rules(), {}, {}
    for name, parameters in tools.items():
        rules.parameters, rules.unenforced = parameters, []
        bodies[name] = _body(rules, syntax, parameters)
        if reason := parameters.relaxed or _unenforced(rules.unenforced):
            relaxed[name] = reason

    def call(atoms: Atoms) -> str:
        """The markup before the name is shared, which keeps the parser's work small."""
        at = atoms.index(Slot("name"))
        named = []
        for name, (opens_itself, body) in bodies.items():
            rest = atoms[at:-1] if opens_itself else atoms[at:]
            named.append(f"{as_rule(rest, {**_SLOTS, 'name': quoted(name)})} {body}")
        return rules.rule(f"{as_rule(atoms[:at], _SLOTS)} {rules.rule(any_of(named))}")

    opening = syntax.opening
    if syntax.notation.optional_opening:
        opening = (OneOf((opening, ())),)
    if syntax.message_end:
        opening = (OneOf(((), syntax.message_end)), *opening)
    block = call(opening + syntax.before_first + syntax.head)
    if parallel and syntax.separator is not None:
        block += f" {call(syntax.separator + syntax.head)}*"
    block = rules.rule(f"{block} {as_rule(syntax.closing, _SLOTS)} {SPACE_RULE}")
    start = f"{block}+" if parallel else block
    if answer is not None:
        rules.parameters = Parameters(definitions=answer.get("$defs", {}))
        start += f" | {rules.json(answer)}"
    return CallGrammar(rules.source(start), relaxed)


def _unenforced(keywords: list[str]) -> str | None:
    listed = ", ".join(dict.fromkeys(keywords))
    return f"the model's notation for calls can't enforce {listed}" if listed else None


def _body(rules: Rules, syntax: Syntax, parameters: Parameters) -> tuple[bool, str]:
    """A call's arguments and tail, and whether that includes the arguments' opening brace."""
    cases, members = list(parameters.cases(parameters.schema)), parameters.arguments()
    is_plain = len(cases) == 1 and not cases[0].keys() & _BEYOND_MEMBERS
    is_small = len(members.properties) <= MAX_TRACKED_MEMBERS
    if syntax.notation.arguments == JSON_OBJECT and not (is_plain and is_small):
        tail = as_rule(syntax.tags.atoms(syntax.notation.tail), _SLOTS)
        return True, f"{rules.json(parameters.schema)} {tail}"  # its keys are in the schema's order
    if not is_plain:
        rules.unenforced.append("a rule on the arguments as a whole")
    inside = rules.members(
        members,
        lambda key, schema: _member(rules, syntax, members, key, schema),
        as_rule(syntax.member_separator, {}),
    )
    return False, f"{inside} {as_rule(syntax.tail, _SLOTS)}"


def _member(rules: Rules, syntax: Syntax, members: Members, key: str | None, schema: Schema) -> str:
    if key is None:
        spelt = rules.other_key(syntax.key_pattern, map(syntax.spell_key, members.properties))
    else:
        spelt = quoted(syntax.spell_key(key))
    values = syntax.values
    if isinstance(values, Literals):
        ways = [("", f"{SPACE_RULE} {values.rule(rules, syntax.tags, schema)}")]
    else:
        ways = values.rules(rules, syntax.tags, schema, syntax.raw_value_end)
    return any_of(
        f"{as_rule(syntax.key, {'key': spelt, 'type': label})} {value}" for label, value in ways
    )
