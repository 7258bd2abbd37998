"""A grammar never turns a value that fits its schema into another."""

import dataclasses
import json

import jsonschema
import numpy as np
import pytest

from tests.support import calls, scripted
from tests.support.calls import Model, called
from tests.support.tool_templates import TEMPLATES
from tui.config.settings import Sampling
from tui.message import parts
from tui.prompt.tools.markup import usual_text
from tui.prompt.tools.notation import Syntax
from tui.prompt.tools.notations import NOTATIONS
from tui.prompt.tools.raw_values import RawValues
from tui.prompt.tools.toolset import Tool

STRINGS = Tool("f", "", {"properties": {key: {"type": "string"} for key in "ab"}})


def recite(model, prompt, text, schema=None):
    """The reply of a model that wants to write this, and would rather stop than differ."""
    vocab, (constraint, _) = model.vocab, model.constraint(prompt, schema)
    fallback = np.array([float(piece in b'",}]<\n1') for piece in vocab.pieces])

    def script(tokens):
        rest, row = text.encode()[len(b"".join(map(vocab.piece, tokens[1:]))) :], fallback.copy()
        fitting = [token for token, piece in enumerate(vocab.pieces) if rest.startswith(piece)]
        row[max(fitting, key=lambda token: len(vocab.piece(token)), default=vocab.eos)] = 9
        return row

    rig = scripted.decoder(scripted.Model(script, n_ctx=1500), vocab=vocab)
    prompt = dataclasses.replace(prompt, tokens=[1])
    *_, last = rig.generate(prompt, Sampling(temperature=0, seed=0), constraint=constraint)
    return last.parts


@pytest.mark.parametrize("has_tokens", [True, False])
@pytest.mark.parametrize("notation", NOTATIONS, ids=lambda n: str(NOTATIONS.index(n)))
def test_a_string_may_hold_any_marker(sandbox, monkeypatch, notation, has_tokens):
    slots = {"name": "f", "id": "abc", "index": "0"}  # which `write` leaves empty
    monkeypatch.setattr(
        "tui.prompt.tools.notation.usual_text", lambda atoms, own: usual_text(atoms, slots | own)
    )
    markup = repr(notation).replace("\\'", "'") + "<think></think>"
    model = Model(TEMPLATES["json in tags"], sandbox, has_tokens, markup)
    prompt = model.prompt(tools=[STRINGS])
    syntax = Syntax(notation, model.vocab.specials)
    prompt = dataclasses.replace(prompt, tools=prompt.tools._replace(syntax=syntax))
    end = str(notation.arguments.value_end)
    values = [" x ".join(["", *dict.fromkeys(calls.SPECIAL.findall(markup)), ""])]
    if isinstance(syntax.values, RawValues):
        values += [f"a{end}b {end}\n c", f"a{end}{end}", f"a{end}\n"]
    for value in values:
        arguments = {"a": value, "b": value[::-1]}
        text = syntax.write([("f", arguments)]).lstrip()
        assert called(recite(model, prompt, text)) == [("f", arguments)]


@pytest.mark.parametrize(
    ("schema", "written", "is_valid"),
    [
        ({"type": "number", "minimum": 0}, "3e-4", True),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, "3.5E-04", True),
        ({"type": "number", "maximum": -1}, "-1e+21", True),
        ({"type": "number", "multipleOf": 0.5}, "15e-1", True),
        ({"type": "integer"}, "1e3", True),
        ({"type": "integer", "minimum": 1000}, "2.5e3", True),
        ({"enum": [0.001, 0.01]}, "1e-3", True),
        ({"type": "number", "minimum": 0}, "-3e-4", False),
        ({"type": "number", "maximum": 1}, "3e4", False),
        ({"type": "integer"}, "1e-3", False),
        ({"type": "integer", "minimum": 1000}, "1e1", False),
        ({"type": "string", "pattern": "^a:[0-9]+$"}, '"a:1e2"', False),
    ],
)
def test_a_number_keeps_its_value_in_any_spelling(sandbox, schema, written, is_valid):
    whole = {"type": "object", "properties": {"v": schema, "w": schema}, "required": ["v", "w"]}
    found, text = [], f'{{"v": {written}, "w": {written}}}'
    model = Model(TEMPLATES["json in tags"], sandbox, pieces=(" 3", "e-", "04", '":'))
    reply = recite(model, model.prompt(choice="none"), text, json.dumps(whole))
    found.append(json.loads(parts.answer(reply)))
    for family in ("json in tags", "qwen coder", "glm", "gemma", "python") if is_valid else ():
        model = Model(TEMPLATES[family], sandbox)
        prompt = model.prompt(tools=[Tool("f", "", whole)], choice="required")
        spelt = prompt.tools.syntax.write([("f", {"v": 77, "w": 77})]).replace("77", written)
        found += [called(recite(model, prompt, spelt))[0][1]]
    for value in found:
        jsonschema.validate(value, whole)
        assert (value == json.loads(text)) == is_valid
