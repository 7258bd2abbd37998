"""From a JSON schema to llguidance's grammar, and to a matcher over a model's tokens."""

import atexit
import functools
import json
import threading
from typing import TYPE_CHECKING, Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tui.base import files, text
from tui.base.child_process import ChildProcess
from tui.base.errors import BadSchema
from tui.config.settings import names_a_file
from tui.prompt.reasoning_formats import CODE_OF_TAG
from tui.prompt.vocab import Vocab, encode_mid_text

if TYPE_CHECKING:
    from llguidance._lib import JsonCompileOptions

_MAX_BYTES = 1 << 20
_LIMITS = LLParserLimits(verbose_errors=False)
_SPECIAL = b"\xff"  # llguidance never takes a token that starts with this for text
_LONGEST_REASON = 300
_SPELLINGS = 256  # kept, since a schema's keys come up at every record and every guess
_PLAINER = {
    "coerce_one_of": "the cases of a oneOf may overlap. Use anyOf",
    "NoExtensionBias": "nothing fits it",
    "short lexemes": "it is too complex, or refers to itself without end",
}
# A model that is denied its line break after a bracket tends to close the bracket at once. One that
# is given any white space may never leave it.
_LAYOUT: "JsonCompileOptions" = {
    "whitespace_pattern": r"\n[ \t]{0,40}",
    "item_separator": ", ?",
    "key_separator": ": ",
}
_EXACT_INTEGERS = 1 << 53  # llguidance holds numbers as doubles
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_NOTES = ("default", "examples")

_trial, _trying = ChildProcess(["-m", "tui.prompt.schema_trial"]), threading.Lock()
atexit.register(_trial.close)


def unenforceable(reason: str) -> BadSchema:
    reason = next((plain for sign, plain in _PLAINER.items() if sign in reason), reason)
    reason = " ".join(reason.replace("<non-verbose/>", "").split())[:_LONGEST_REASON].rstrip(".")
    return BadSchema(f"The JSON schema can't be enforced: {reason}.")


def grammar(setting: str) -> str:
    """`setting` is a schema's text, or the path of one."""
    if not names_a_file("sampling.json_schema", setting):
        return _compile(setting, "The schema")
    path = files.expand(setting)
    return _compile(text.decode(files.read_limited(path, _MAX_BYTES)), str(path))


@functools.lru_cache(maxsize=8)
def _compile(source: str, name: str) -> str:
    try:
        schema = json.loads(source)
        if not isinstance(schema, dict):
            raise BadSchema(f"{name} must be a JSON object.")
        made = LLMatcher.grammar_from_json_schema(
            json.dumps(_prepared(schema), allow_nan=False), _LAYOUT
        )
    except (ValueError, RecursionError) as error:
        raise BadSchema(f"{name} is not valid JSON: {error}.") from None
    with _trying:
        complaints = _trial.ask({"grammar": made})
    if complaints is None or complaints:
        raise unenforceable(complaints[0] if complaints else "it is too deep or too complex")
    return made


def _prepared(schema: Any) -> Any:
    """Without what llguidance would refuse in vain. What it would get wrong is refused."""
    if isinstance(schema, list):
        return [_prepared(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        # The first holds llguidance's options, which could loosen the rest.
        if key in ("x-guidance", *_NOTES) or (key == "uniqueItems" and value is False):
            continue
        if key == "minProperties" and value not in (0, 1):
            raise unenforceable("a repeated key would count towards minProperties above 1")
        if key in ("const", "enum"):
            kept[key] = json.loads(json.dumps(value), parse_int=_exact)
        elif key in _BOUNDS and isinstance(value, int) and abs(value) > _EXACT_INTEGERS:
            if (value > 0) != key.endswith("aximum"):
                _exact(str(value))
            kept[key] = _EXACT_INTEGERS if value > 0 else -_EXACT_INTEGERS  # which is stricter
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[key] = {name: _prepared(inner) for name, inner in value.items()}
        else:
            kept[key] = _prepared(value)
    return kept


def _exact(digits: str) -> int:
    if abs(int(digits)) > _EXACT_INTEGERS:
        raise unenforceable(f"{digits[:40]} is beyond 2^53, and would be rounded. Use a string")
    return int(digits)


class _Speller:
    """A vocabulary as llguidance takes it. A token that isn't shown as its letters is special."""

    bos_token_id = None

    def __init__(self, vocab: Vocab) -> None:
        self._vocab = vocab
        self.tokens = [vocab.piece(token) for token in range(vocab.size)]
        self.ends = [token for token in range(vocab.size) if vocab.ends_turn(token)]
        if not self.ends:
            raise unenforceable("the model has no token that ends a reply")
        self.eos_token_id = self.ends[0]
        tags = {tag.encode() for tag in CODE_OF_TAG}
        hidden = {*self.ends, *filter(vocab.is_control, vocab.specials.values())}
        for token, piece in enumerate(self.tokens):
            if token in hidden or piece in tags:
                self.tokens[token] = _SPECIAL + piece
        self._bytes = {
            piece[0]: token for token, piece in enumerate(self.tokens) if len(piece) == 1
        }
        self._spelt = functools.lru_cache(_SPELLINGS)(self._spell)

    def __call__(self, words: str) -> list[int]:
        return self._spelt(words)

    def _spell(self, words: str) -> list[int]:
        """Exactly these letters, as the model would write them in mid-line if it can."""
        wanted = str.encode(words)
        tokens = encode_mid_text(self._vocab, words)
        if b"".join(self.tokens[token] for token in tokens) == wanted:
            return tokens
        return [self._bytes[byte] for byte in wanted if byte in self._bytes]


class Matchers:
    """Setting one up reads the whole vocabulary, so it is kept with the model."""

    def __init__(self, vocab: Vocab) -> None:
        speller = _Speller(vocab)
        self.tokenizer = LLTokenizer(
            TokenizerWrapper(speller), eos_token=speller.ends, slices=LLTokenizer.json_slices()
        )

    def matcher(self, setting: str, written: str = "") -> LLMatcher:
        """It stands after `written`, the answer that is being continued."""
        made = LLMatcher(self.tokenizer, grammar(setting), log_level=0, limits=_LIMITS)
        if made.is_error():
            raise unenforceable(made.get_error())
        if not made.consume_tokens(self.tokenizer.tokenize_str(written.lstrip())):
            raise BadSchema("The reply so far doesn't fit the JSON schema, so it can't go on.")
        return made
