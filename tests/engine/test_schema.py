"""Replies under a JSON schema. The tiny models would never write JSON by themselves."""

import json

import jsonschema
import pytest

from tests.support.runs import as_draft, ask, running, switch
from tui.base.errors import BadSchema
from tui.config.settings import Speculation
from tui.engine.draft import LOOKUP, OFF
from tui.prompt import schema
from tui.selftest import tiny

SHORT = {"type": "string", "maxLength": 6}
INT64 = {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}
PERSON = {
    "type": "object",
    "properties": {"first_name": SHORT, "age": {"type": "integer", "minimum": 3, "maximum": 90}},
    "required": ["first_name", "age"],
    "additionalProperties": False,
}
LINKS = {str(n): {"properties": {"a": {"$ref": f"#/$defs/{n + 1}"}}} for n in range(3000)}
CHAIN = {"$defs": LINKS | {"3000": SHORT}, "$ref": "#/$defs/0"}
SCHEMAS = [
    PERSON,
    {"$defs": {"p": PERSON}, "type": "array", "items": {"$ref": "#/$defs/p"}, "maxItems": 3},
    {"anyOf": [{"enum": ["é<think>", "<|im_end|>", None]}, {"type": "boolean"}]},
    {"const": {"\n": ["<|im_start|>", "\U0001f600", 1.5]}},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    {"type": "string", "format": "date"},
    {"type": "integer", "minimum": -5, "maximum": 500, "multipleOf": 7},
    {"type": "array", "items": INT64, "maxItems": 2, "uniqueItems": False},
    {
        "properties": {"default": SHORT},
        "required": ["default"],
        "maxProperties": 1,
        "type": "object",
    },
    PERSON | {"x-guidance": {"key_separator": "="}},
]


def under(runner, wanted, *turns, **sampling):
    chosen = {"max_tokens": 900, "json_schema": json.dumps(wanted)} | sampling
    return ask(runner, *(turns or ["hello"]), **chosen)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_replies_validate_and_no_draft_changes_them(home, tmp_path, kind):
    made = {"quantized": True, "spoken": b'abcdefgh0123456789"{}[]:,'}
    target = tiny.write(tmp_path / "t.gguf", kind, **made)
    small = as_draft(home, tiny.write(tmp_path / "d.gguf", kind, noise=0.1, **made))
    samplings = [{"temperature": 0}, {"seed": 2}, {"top_k": 0, "min_p": 0, "repeat_penalty": 1.3}]
    sides = [(OFF, None), (LOOKUP, None), (small, None), (small, 5)]
    with running(home, target, LOOKUP) as runner:
        runner.probe().result()
        texts = []
        for draft, fixed in sides:
            switch(runner, draft, Speculation(draft_tokens=fixed, exact=True)).result()
            replies = [(s, under(runner, s, **how)) for s in SCHEMAS for how in samplings]
            for wanted, reply in replies:
                assert reply.stats.stop_reason == "end"
                jsonschema.validate(json.loads(reply.text), wanted)
            texts.append([reply.tokens for _, reply in replies])
    assert texts[1:] == texts[:1] * 3


def test_forced_tokens_are_free_guesses_and_a_draft_guesses_within_the_schema(home, models):
    digits = {"type": "string", "pattern": "^[0-9]{40}$"}  # the models' own picks are letters
    fixed = Speculation(draft_tokens=4, lookup=False)
    with running(home, models["big"], models["big"], fixed) as runner:
        by_source = under(runner, PERSON | {"properties": {"first_name": digits, "age": digits}})
    for source, least in {"schema": 10, "draft": 50}.items():
        drafted, accepted = by_source.stats.by_source[source]
        assert drafted == accepted >= least


def test_a_reply_that_was_cut_short_goes_on_within_the_schema(home, models):
    with running(home, models["big"]) as runner:
        whole = under(runner, PERSON, temperature=0).text
        start = under(runner, PERSON, temperature=0, max_tokens=18)
        assert start.stats.stop_reason == "max_tokens"
        assert under(runner, PERSON, "hello", start.text, temperature=0).text == whole
        with pytest.raises(BadSchema, match="so far doesn't fit"):
            under(runner, PERSON, "hello", "Sure!")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('{"not": {"type": "string"}, "x-guidance": {"lenient": true}}', "not"),
        pytest.param(
            json.dumps({"properties": {n: {} for n in range(501)}}), "limit is 500", id="wide"
        ),
        ('{"type": "string", "pattern": "(?=a)b"}', "look-around"),
        ('{"oneOf": [{"type": "integer"}, {"type": "number"}]}', "Use anyOf"),
        ('{"enum": [{"id": 1234567890123456789}]}', "would be rounded"),
        ('{"minimum": 1234567890123456789}', "would be rounded"),
        pytest.param(json.dumps(CHAIN), "too deep", id="chain"),
        ('{"type": "integer", "minimum": 2, "maximum": 1}', "nsatisfiable"),
        ('{"type": "object", "minProperties": 2}', "minProperties"),
        ('{"$ref": "file:///other.json"}', "other.json"),
        ('{"type": "thing"}', "thing"),
        ('{"type": "object",}', "not valid JSON.*column 19"),
        ('{"const": NaN}', "not valid JSON"),
        ('[{"type": "object"}]', "must be a JSON object"),
        pytest.param('{"items":' * 5000 + "{}" + "}" * 5000, "not valid JSON", id="deep"),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_the_reason(source, reason):
    with pytest.raises(BadSchema, match=reason):
        schema.load(source)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ask_and_profiles_take_a_file(models, cli, tmp_path, encoding):
    path = tmp_path / "person{1}.json"
    path.write_text(json.dumps(PERSON, indent=2), encoding, newline="\r\n")
    flags = ("-m", "big", "-t", "1", "-s", "1", "--json-schema", str(path))
    reply = cli("ask", *flags, "hello").out
    jsonschema.validate(json.loads(reply), PERSON)
    cli("profiles", "save", "people", *flags)
    assert cli("ask", "--profile", "people", "hello").out == reply
    assert "cut short" in cli("ask", *flags, "-q", "-n", 3, "hello").err
    path.write_text('{"if": {"type": "string"}, "then": false}')
    refused = cli("ask", *flags, "hello")
    assert (refused.status, refused.out) == (1, "") and "can't be enforced" in refused.err


def test_a_model_cannot_get_lost_in_white_space(home, tmp_path):
    with running(home, tiny.write(tmp_path / "blank.gguf", spoken=b" \t\n")) as runner:
        reply = under(runner, {"type": "array", "prefixItems": [{"const": 1}], "maxItems": 1})
    assert reply.stats.stop_reason == "end" and len(reply.text) < 100
