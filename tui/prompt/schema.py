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
_SPECIAL = b"\xff"  # llguidance treats a token with this prefix as special, never as text
_MAX_REASON_LENGTH = 300
_ENCODE_CACHE_SIZE = 256  # a schema's keys are encoded again for every record and draft token
_ERROR_WORDING = {
    "coerce_one_of": "the cases of a oneOf may overlap. Use anyOf",
    "NoExtensionBias": "nothing fits it",
    "short lexemes": "it is too complex, or refers to itself without end",
}
# If no line break is allowed after a bracket, a model tends to close the bracket at once. If any
# white space is allowed, it may write white space for ever.
_WHITESPACE: "JsonCompileOptions" = {
    "whitespace_pattern": r"\n[ \t]{0,40}",
    "item_separator": ", ?",
    "key_separator": ": ",
}
_MAX_SAFE_INTEGER = 1 << 53  # llguidance holds numbers as doubles
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_ANNOTATIONS = ("default", "examples")

_validator, _validator_lock = ChildProcess(["-m", "tui.prompt.schema_trial"]), threading.Lock()
atexit.register(_validator.close)


def unenforceable(reason: str) -> BadSchema:
    reason = next((plain for sign, plain in _ERROR_WORDING.items() if sign in reason), reason)
    reason = " ".join(reason.replace("<non-verbose/>", "").split())[:_MAX_REASON_LENGTH].rstrip(".")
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
            json.dumps(_prepared(schema), allow_nan=False), _WHITESPACE
        )
    except (ValueError, RecursionError) as error:
        raise BadSchema(f"{name} is not valid JSON: {error}.") from None
    with _validator_lock:
        problems = _validator.request({"grammar": made})
    if problems is None or problems:
        raise unenforceable(problems[0] if problems else "it is too deep or too complex")
    return made


def _prepared(schema: Any) -> Any:
    """Remove harmless keywords that llguidance refuses, and reject those that it gets wrong."""
    if isinstance(schema, list):
        return [_prepared(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        # x-guidance holds llguidance's options, which could loosen the rest of the schema.
        if key in ("x-guidance", *_ANNOTATIONS) or (key == "uniqueItems" and value is False):
            continue
        if key == "minProperties" and value not in (0, 1):
            raise unenforceable("a repeated key would count towards minProperties above 1")
        if key in ("const", "enum"):
            kept[key] = json.loads(json.dumps(value), parse_int=_checked_integer)
        elif key in _BOUNDS and isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER:
            if (value > 0) != key.endswith("aximum"):
                _checked_integer(str(value))
            kept[key] = _MAX_SAFE_INTEGER if value > 0 else -_MAX_SAFE_INTEGER  # which is stricter
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            kept[key] = {name: _prepared(inner) for name, inner in value.items()}
        else:
            kept[key] = _prepared(value)
    return kept


def _checked_integer(digits: str) -> int:
    if abs(int(digits)) > _MAX_SAFE_INTEGER:
        raise unenforceable(f"{digits[:40]} is beyond 2^53, and would be rounded. Use a string")
    return int(digits)


class _VocabAdapter:
    """A vocabulary in llguidance's form. Tokens that never appear as text are marked special."""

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
        self._cached_encode = functools.lru_cache(_ENCODE_CACHE_SIZE)(self._encode)

    def __call__(self, words: str) -> list[int]:
        return self._cached_encode(words)

    def _encode(self, words: str) -> list[int]:
        """Tokens for exactly this text: the usual mid-line tokens if possible, else bytes."""
        wanted = str.encode(words)
        tokens = encode_mid_text(self._vocab, words)
        if b"".join(self.tokens[token] for token in tokens) == wanted:
            return tokens
        return [self._bytes[byte] for byte in wanted if byte in self._bytes]


class Matchers:
    """Makes matchers for a model. Setting up reads the whole vocabulary, so it is done once."""

    def __init__(self, vocab: Vocab) -> None:
        adapter = _VocabAdapter(vocab)
        self.tokenizer = LLTokenizer(
            TokenizerWrapper(adapter), eos_token=adapter.ends, slices=LLTokenizer.json_slices()
        )

    def matcher(self, setting: str, written: str = "") -> LLMatcher:
        """A matcher that has consumed `written`, the start of an answer being continued."""
        made = LLMatcher(self.tokenizer, grammar(setting), log_level=0, limits=_LIMITS)
        if made.is_error():
            raise unenforceable(made.get_error())
        if not made.consume_tokens(self.tokenizer.tokenize_str(written.lstrip())):
            raise BadSchema("The reply so far doesn't fit the JSON schema, so it can't go on.")
        return made
