"""`uniqueItems`, which no grammar can enforce, so it is checked once an answer is whole."""

import json
from collections.abc import Iterable
from decimal import Decimal

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from tui.base.errors import DeckError
from tui.prompt.schema_rewrite import Schema


class RepeatedItem(DeckError):
    def __init__(self) -> None:
        super().__init__(
            "The model repeated an item in an array that has `uniqueItems`. Try again, or take "
            "that keyword out of the schema."
        )


def check(schema: Schema, answer: bytes) -> None:
    """The grammar has seen to all else. Calls, which aren't one JSON value, pass."""
    try:
        value = json.loads(answer, parse_float=Decimal)
    except ValueError:
        return
    dialect = validators.validator_for(schema, Draft202012Validator)
    # Python's regular expressions and floats differ from the standard's.
    skipped = dict.fromkeys(("pattern", "multipleOf"), lambda *_: ())
    lenient = validators.extend(dialect, skipped)  # type: ignore[no-untyped-call]
    if _has_repeat(lenient(schema, registry=Registry()).iter_errors(value)):  # it fetches no $ref
        raise RepeatedItem


def _has_repeat(errors: Iterable[ValidationError]) -> bool:
    return any(e.validator == "uniqueItems" or _has_repeat(e.context) for e in errors)
