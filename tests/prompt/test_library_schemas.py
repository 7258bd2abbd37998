"""Schemas as pydantic and zod emit them: whatever the grammar allows, the library must accept."""

import datetime
import enum
import ipaddress
import json
import pathlib
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from tests.support.calls import Vocab
from tui.prompt.schema import Matchers, load

VOCAB = Vocab()
MATCHERS = Matchers(VOCAB)


def sample(schema, seed):
    """Random text that fits the grammar. It favours what ends a value."""
    matcher, rng, written = MATCHERS.matcher(json.dumps(schema)), random.Random(seed), bytearray()
    while not matcher.is_stopped():
        allowed = [t for t, bias in enumerate(matcher.compute_logit_bias()[:257]) if bias]
        weights = [8 if t == VOCAB.eos or t in b'"]},' else 1 if t < 128 else 0.01 for t in allowed]
        (token,) = rng.choices(allowed, weights)
        assert matcher.consume_token(token), matcher.get_error()
        written += b"" if token == VOCAB.eos else bytes([token])
    assert not matcher.is_error(), matcher.get_error()
    return written.decode()


class Cat(pydantic.BaseModel, extra="ignore"):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friend: Cat | None = None


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    "kind",
    [
        *(
            dict[str, bool],
            dict[Colour, bool],
            dict[Literal["a", "b"], bool],
            dict[uuid.UUID, bool],
        ),
        dict[Annotated[str, pydantic.Field(min_length=2, max_length=4)], bool],
        dict[Annotated[str, pydantic.Field(pattern="^k[0-9]$")], bool],
        *(set[bool], frozenset[Colour], tuple[bool, str], uuid.UUID, pydantic.UUID4),
        *(pathlib.Path, bytes, pydantic.SecretStr, pydantic.Base64Bytes),
        *(ipaddress.IPv4Address, ipaddress.IPv4Interface, pydantic.IPvAnyAddress, datetime.time),
        Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
    ],
    ids=str,
)
def test_pydantic(kind):
    model = pydantic.create_model("Holder", value=kind)
    for seed in range(5):
        text = sample(model.model_json_schema(), seed)
        assert list(json.loads(text)) == ["value"]
        model.model_validate_json(text)


def case(tag):
    return {"type": "object", "properties": {"k": {"const": tag}}, "required": ["k"]}


@pytest.mark.parametrize(
    "schema",
    [
        {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {"const": 1},
        },
        {
            "type": "object",
            "propertyNames": {"enum": ["a"]},
            "required": ["a"],
            "additionalProperties": {"const": 1},
        },
        {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.).+@.+$"},
        {"type": "string", "format": "cuid2", "pattern": "^[0-9a-z]+$"},
        {"type": "string", "format": "emoji", "pattern": "^(?=.).+$"},
        {"oneOf": [case("a"), case("b")]},
        {
            "allOf": [case("a"), {"$ref": "#/$defs/b"}],
            "$defs": {"b": {"properties": {"b": {"const": 1}}, "required": ["b"]}},
        },
        {**case("a"), "anyOf": [{"properties": {"b": {"const": 1}}, "required": ["b"]}]},
        {"type": "object", "properties": {f"k{n}": {"const": 1} for n in range(500)}},
    ],
    ids=lambda schema: str(schema)[:60],
)
def test_zod_and_composed_objects(schema):
    for seed in range(3):
        jsonschema.validate(json.loads(sample(schema, seed)), schema)


def test_an_object_gets_other_keys_only_if_it_asks_for_them():
    def takes_another_key(schema):
        matcher = MATCHERS.matcher(json.dumps(schema))
        return matcher.consume_tokens(list(b'{"k": "a", "other": 1}'))

    assert not takes_another_key(case("a"))
    assert takes_another_key({**case("a"), "additionalProperties": True})
    assert takes_another_key({"type": "object"})


def test_a_set_is_said_to_be_relaxed():
    assert "unique" in load('{"type": "array", "uniqueItems": true}').relaxed
    assert load('{"type": "array", "uniqueItems": false}').relaxed is None
