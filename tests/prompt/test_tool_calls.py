"""Each notation's parser and grammar, which must agree with its template and with each other."""

import dataclasses
import json
import random

import jsonschema
import numpy as np
import pytest

from tests.support import calls, scripted
from tests.support.calls import ARGUMENTS, EDIT, EDIT_ALL, LAST, Model, call, called
from tests.support.tool_templates import TEMPLATES
from tui.base.errors import BadTool
from tui.config.settings import Sampling
from tui.message import parts
from tui.prompt.tools.markup import usual_text
from tui.prompt.tools.notation import Syntax
from tui.prompt.tools.notations import NOTATIONS
from tui.prompt.tools.raw_values import RawValues
from tui.prompt.tools.toolset import Tool

each_template = pytest.mark.parametrize("family", TEMPLATES)
with_and_without_tokens = pytest.mark.parametrize("has_tokens", [True, False])
THINK = "<think></think>"
HERMES_CALL = '<tool_call>\n{"name": "edit", "arguments": {"text": "x"}}\n</tool_call>'
X = [("edit", {"text": "x"})]


@pytest.fixture
def model(sandbox):
    return lambda family, has_tokens=True, **more: Model(
        TEMPLATES[family], sandbox, has_tokens, THINK, **more
    )


def parsed(model, text, ended=True, **toolset):
    """The same at any cut into tokens. Gives the reasoning, the answer and the calls."""
    prompt, results = model.prompt(**toolset), []
    for rng in (None, *map(random.Random, range(8))):
        reply = model.parse(prompt, model.vocab.written(text, rng), ended)
        reasoning = parts.reasoning(reply)
        results.append((reasoning and reasoning.text, parts.answer(reply), called(reply)))
    assert all(result == results[0] for result in results), results
    return results[0]


@each_template
@with_and_without_tokens
def test_what_a_template_shows_parses_back_and_is_in_the_grammar(model, family, has_tokens):
    model = model(family, has_tokens)
    expected = [("edit_all", {}), ("edit", {**ARGUMENTS, "text": LAST, "code": ARGUMENTS["text"]})]
    expected = expected[not model.builder.tool_support.shows_several_calls :]
    reply = model.rendered_reply([call(*one, f"call_{n}") for n, one in enumerate(expected)])
    assert parsed(model, reply) == (None, "", expected)
    assert model.allows(model.prompt(), reply) and model.prompt().warning is None


@each_template
def test_a_call_that_is_cut_off_anywhere_is_never_whole(model, family):
    model = model(family)
    arguments = {"count": 12, "options": {"a": {}}, "text": LAST}
    tokens = model.vocab.written(model.rendered_reply([call("edit", arguments)]))
    prompt = model.prompt()
    for length in range(len(tokens)):
        for one in parts.calls(model.parse(prompt, tokens[:length], ended=False)):
            if one.closed:  # only the end of its block is missing
                assert json.loads(one.arguments) == arguments
            else:
                with pytest.raises(json.JSONDecodeError):
                    json.loads(one.arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Let me.\n\n{HERMES_CALL}\n{HERMES_CALL}\nDone. ", (None, "Let me.\nDone. ", X * 2)),
        (f"<think>So.</think>\n\n{HERMES_CALL}\n", ("So.", "", X)),
        (f"<think>So.\n{HERMES_CALL}\n{HERMES_CALL}", ("So.", "", X * 2)),
        (f"<think>Like {HERMES_CALL}.</think>No.", (f"Like {HERMES_CALL}.", "No.", [])),
        (f"<think>{HERMES_CALL}\n</think>{HERMES_CALL}", (f"{HERMES_CALL}\n", "", X)),
        ("<think>Use <tool_call> tags</think>No.", ("Use <tool_call> tags", "No.", [])),
        (
            f"<think>{HERMES_CALL.replace('text', 'txt')}",
            (HERMES_CALL.replace("text", "txt"), "", []),
        ),
        ("a < b <tool_\xadcall> ", (None, "a < b <tool_call> ", [])),
        ('<tool_call>{"name":"edit","arguments":{\n "text":"x"\n}}</tool_call>', (None, "", X)),
        (
            HERMES_CALL.replace('"x"', '"</tool_\xadcall>}"'),
            (None, "", [("edit", {"text": "</tool_call>}"})]),
        ),
    ],
)
def test_calls_among_text_and_reasoning(model, text, expected):
    assert parsed(model("json in tags"), text) == expected


def test_a_call_in_reasoning_that_is_cut_off_stays_reasoning(model):
    assert parsed(model("json in tags"), f"<think>{HERMES_CALL}", False) == (HERMES_CALL, "", [])


@pytest.mark.parametrize(
    ("family", "text", "expected"),
    [
        ("bare json", '{"name": "Bob", "age": 3}', (None, '{"name": "Bob", "age": 3}', [])),
        ("bare json", '{"type": "function", "name": "edit", "parameters": {"text": "x"}}', X),
        ("qwen coder", "<function=edit><parameter=text>x</parameter></function></tool_call>", X),
        (
            "json in tags",
            '<tool_call>{ "name": "edit", "arguments": { "text": "x" } }</tool_call>',
            X,
        ),
        ("gpt-oss", '<|channel|> commentary to=functions.edit<|message|> {"text": "x"}', X),
        (
            "gemma",
            '<|tool_call>call:edit{text:<|"|><|"|>,options:{"a b":1,<|"|>c<|"|>:None}}<tool_call|>',
            [("edit", {"text": "", "options": {"a b": 1, "c": None}})],
        ),
        ("python", "<|tool_call_start|>[edit(text='\\x78')]<|tool_call_end|>", X),
        (
            "gpt-oss",
            '<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{"text":"x"}',
            X,
        ),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>So to=functions.edit<|end|><|start|>assistant"
            '<|channel|>analysis to=functions.edit<|message|>{"text":"x"}',
            ("So to=functions.edit", "", X),
        ),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final<|message|>No.",
            ("So.", "No.", []),
        ),
    ],
)
def test_other_spellings(model, family, text, expected):
    model = model(family)
    assert parsed(model, text) == (
        expected if isinstance(expected, tuple) else (None, "", expected)
    )
    assert isinstance(expected, tuple) or model.allows(model.prompt(), text)


@pytest.mark.parametrize(
    ("schema", "raw", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "\n  a \n", "\n  a \n"),
        ({"type": "string"}, "", ""),
        ({"type": "string"}, '"</parameter>" and </function>', '"</parameter>" and </function>'),
        (
            {"type": "string"},
            "<p>x</parameter>\n  </parameter>\n</all>",
            "<p>x</parameter>\n  </parameter>\n</all>",
        ),
        ({"allOf": [{"type": "string"}, {"minLength": 1}]}, "123", "123"),
        ({"type": "boolean"}, "True", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}]}, "7", 7),
        ({"anyOf": [{"type": "string"}, {"type": "integer"}]}, "7 up", "7 up"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["1", 2]}, "2", 2),
        ({}, '{"a": 1}', {"a": 1}),
        ({"type": "array"}, '["</parameter>\\n<"]', ["</parameter>\n<"]),
    ],
)
def test_a_raw_value_gets_its_type_from_the_schema(model, schema, raw, value):
    model, tools = model("qwen coder"), [Tool("f", "", {"properties": {"v": schema}})]
    text = (
        f"<tool_call>\n<function=f>\n<parameter=v>\n{raw}\n</parameter>\n</function>\n</tool_call>"
    )
    assert parsed(model, text, tools=tools)[2] == [("f", {"v": value})]
    assert model.allows(model.prompt(tools=tools), text)


@pytest.mark.parametrize(
    ("name", "arguments", "allowed"),
    [
        ("edit", '{"text": "x", "code": "y"}', True),
        ("edit", '{"code": "y", "text": "\\u00e9"}', True),
        ("edit", '{"code": "y"}', False),
        ("edit", '{"text": "x", "text": "x"}', False),
        ("edit", '{"text": "x", "other": 1}', False),
        ("edit", '{"text": 1}', False),
        ("edit_all", '{"text": "x"}', False),
        ("remove", "{}", False),
    ],
)
def test_the_grammar_holds_names_and_schemas_but_not_the_order(model, name, arguments, allowed):
    model = model("json in tags")
    text = f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
    assert model.allows(model.prompt(), text) is allowed


HARD = {
    "$defs": {"node": {"properties": {"kids": {"items": {"$ref": "#/$defs/node"}, "maxItems": 2}}}},
    "properties": {
        "tree": {"$ref": "#/$defs/node"},
        "same": {"$ref": "#/properties/pick"},
        "pick": {"anyOf": [{"enum": ["a", "b\"'", 3, None]}, {"type": "boolean"}]},
        "map": {"type": "object", "additionalProperties": {"type": "integer", "minimum": 5}},
        "pair": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 2},
        "maybe": {"type": ["string", "null"]},
    },
    "required": ["pick"],
}
TOOLS = (EDIT, EDIT_ALL, Tool("hard", "", HARD), Tool("open", "", {"type": "object"}))
PIECES = ('":', '",', '"}', "}}", ">\n", "><", "</", "\n<", ", ", '": "', "ed", "edit", "]}", "()")


def _endings(syntax, vocab):
    """The tokens from a string's end to the next key, and to the call's end."""
    values, (mark, followers) = syntax.values, syntax.raw_value_end
    close = values.padding[1] if isinstance(values, RawValues) else values.delimiter or '"'
    return [vocab.written(close + usual_text((*mark, *each), {})) for each in followers]


def write_at_random(model, prompt, seed, schema=None, opening=()):
    """A reply from a model with random logits, which favour what closes something."""
    vocab, (constraint, _) = model.vocab, model.constraint(prompt, schema)
    liking = np.array([3.0 * any(c in piece for c in b"\"'}])<>/") for piece in vocab.pieces])
    liking[128:256], liking[256 : 256 + len(vocab.specials)] = -9, 5
    endings = _endings(prompt.tools.syntax, vocab) if prompt.tools else []

    def script(tokens):
        row = liking[: vocab.size].copy()
        for ending in endings:  # it mostly goes on with one that it has begun
            begun = max(n for n in range(len(ending)) if tokens[len(tokens) - n :] == ending[:n])
            row[ending[begun]] = max(row[ending[begun]], 11 if begun else 5.5)
        row += np.random.default_rng([seed, len(tokens)]).gumbel(size=vocab.size)
        if 0 <= len(tokens) - 1 < len(opening):
            row[opening[len(tokens) - 1]] = 99
        return row

    rig = scripted.decoder(scripted.Model(script, n_ctx=1500), vocab=vocab)
    prompt = dataclasses.replace(prompt, tokens=[1])
    *_, last = rig.generate(prompt, Sampling(temperature=0, seed=0), constraint=constraint)
    return last


def _strings(notation):
    return repr(notation).replace("\\'", "'")


@with_and_without_tokens
@pytest.mark.parametrize("notation", NOTATIONS, ids=lambda n: str(NOTATIONS.index(n)))
def test_whatever_the_grammar_allows_parses_and_fits_its_schema(sandbox, notation, has_tokens):
    end = str(notation.arguments.value_end)
    ends = [end, f"\n{end}" if end == "</parameter>" else "", '<|"|>']
    pieces = [
        *PIECES,
        *(end for end in ends if not (has_tokens and calls.SPECIAL.search(end)) and end),
    ]
    model = Model(TEMPLATES["json in tags"], sandbox, has_tokens, _strings(notation), pieces)
    prompt = model.prompt(tools=TOOLS, choice="required")
    tools = prompt.tools._replace(syntax=Syntax(notation, model.vocab.specials))
    prompt, whole = dataclasses.replace(prompt, tools=tools), 0
    assert model.constraint(prompt)[1] == ()
    for seed in range(12):
        last = write_at_random(model, prompt, seed)
        assert not parts.answer(last.parts), last.parts
        assert last.stats.stop_reason != "end" or all(c.closed for c in parts.calls(last.parts))
        for name, arguments in called(last.parts):
            jsonschema.validate(arguments, next(t.parameters for t in TOOLS if t.name == name))
            whole += 1
        if whole >= 6:  # some notations get there in a few long replies
            break
    assert whole >= 4


@pytest.mark.parametrize("parallel", [True, False])
def test_the_grammar_holds_from_the_opening_to_the_end_of_a_call(model, parallel):
    model = model("json in tags", pieces=PIECES)
    prompt, after = model.prompt(only=frozenset(["edit_all"]), parallel=parallel), []
    for seed in range(10):
        last = write_at_random(model, prompt, seed, opening=model.vocab.written("Hi <tool_call>"))
        assert last.parts[0] == parts.Text("Hi") and called(last.parts)[0] == ("edit_all", {})
        after += last.parts[2:]
    assert bool(after) is parallel


@each_template
def test_under_a_schema_the_answer_is_its_json_or_calls(model, family):
    model = model(family, pieces=PIECES)
    prompt, schema = model.prompt(tools=[EDIT_ALL]), '{"const": {"a": "<function=edit_all>"}}'
    reply = model.rendered_reply([call("edit", {"text": LAST})]).partition("edit")[0]
    as_call = write_at_random(model, prompt, 0, schema, model.vocab.written(f"{reply}edit_all"))
    as_json = write_at_random(model, prompt, 0, schema, model.vocab.written('{"a"'))
    assert called(as_call.parts)[0] == ("edit_all", {}) and not parts.answer(as_call.parts)
    assert json.loads(parts.answer(as_json.parts)) == json.loads(schema)["const"]


@pytest.mark.parametrize(
    ("family", "thought"),
    [
        ("json in tags", "<think>So.</think>No."),
        ("json in tags", f"<think>So.{calls.END}"),
        ("gpt-oss", "<|channel|>analysis<|message|>So.<|end|><|start|>assistant<|channel|>final"),
    ],
)
def test_a_required_call_comes_after_the_reasoning(model, family, thought):
    model = model(family, pieces=PIECES)
    prompt = model.prompt(tools=[EDIT_ALL], choice="required", parallel=False)
    reply = write_at_random(model, prompt, 1, opening=model.vocab.written(thought)).parts
    assert (parts.reasoning(reply).text, parts.answer(reply)) == ("So.", "")
    assert called(reply) == [("edit_all", {})]


@pytest.mark.parametrize(
    ("family", "schema", "words"),
    [
        ("json in tags", {"type": "string", "pattern": "^(?!a)"}, "look-around"),
        ("json in tags", {"type": "string", "not": {"const": "a"}}, "not"),
        ("json in tags", {"type": "string", "pattern": "("}, "regex"),
        ("json in tags", {"$ref": "other.json"}, "not within the schema"),
        ("json in tags", {"type": "string", "uniqueItems": True}, "unique"),
        ("qwen coder", {"type": "string", "maxLength": 9}, "maxLength"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_relaxed_unless_strict(model, family, schema, words):
    model, tool = (
        model(family),
        Tool("f", "", {"properties": {"text": schema}, "required": ["text"]}),
    )
    prompt = model.prompt(tools=[tool])
    (note,) = model.constraint(prompt)[1]
    assert words in note and "schema of f is relaxed" in note
    reply = model.rendered_reply([call("f", {"text": LAST})])
    assert model.allows(prompt, reply) and not model.allows(prompt, reply.replace("text", "next"))
    with pytest.raises(BadTool, match=words):
        model.constraint(model.prompt(tools=[dataclasses.replace(tool, strict=True)]))


@pytest.mark.parametrize("family", ["json in tags", "qwen coder", "gemma"])
def test_hundreds_of_tools_and_properties(model, family):
    model = model(family, pieces=(*PIECES, "\n</parameter>", "</parameter>"))
    wide = {f"key{n}": {"type": "integer"} for n in range(100)}
    tools = [dataclasses.replace(EDIT, name=f"edit{n}") for n in range(300)]
    for some in (tools, [Tool("wide", "", {"properties": wide})]):
        prompt = model.prompt(tools=some, choice="required", parallel=False)
        assert len(called(write_at_random(model, prompt, 3).parts)) == 1


@pytest.mark.parametrize(
    "impossible", [{"enum": []}, {"type": "integer", "minimum": 2, "maximum": 1}]
)
def test_one_impossible_property_relaxes_no_other_tool(model, impossible):
    model, odd = model("json in tags"), Tool("odd", "", {"properties": {"a": impossible}})
    prompt = model.prompt(tools=[odd, dataclasses.replace(EDIT, strict=True)])
    assert all("odd" in note and "%json" not in note for note in model.constraint(prompt)[1])
    assert model.allows(prompt, HERMES_CALL) and not model.allows(
        prompt, HERMES_CALL.replace("text", "a")
    )


@pytest.mark.parametrize("name", ["fs/read", "fs:read", "fs.read", "fs@1"])
def test_a_name_that_starts_with_another_tools_name(model, name):
    text = f"<tool_call>{name}</tool_call>"
    assert parsed(model("glm"), text, tools=[Tool("fs"), Tool(name)]) == (None, "", [(name, {})])


@pytest.mark.parametrize("family", ["qwen coder", "glm", "gemma", "deepseek", "python"])
def test_the_example_for_a_template_that_lists_no_tools_is_a_valid_call(model, family):
    model = model(family)
    assert parsed(model, model.builder.tool_support.write(X)) == (None, "", X)
