"""From a JSON schema to llguidance's grammar, and to a matcher over a model's tokens."""

import atexit
import functools
import hashlib
import json
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tui.base import files
from tui.base.child_process import ChildProcess
from tui.base.errors import BadSchema
from tui.config.settings import names_a_file
from tui.prompt.reasoning_formats import CODE_OF_TAG
from tui.prompt.schema_rewrite import Rewritten, Schema, Unenforceable, rewrite
from tui.prompt.vocab import Vocab, encode_mid_text

if TYPE_CHECKING:
    from llguidance._lib import JsonCompileOptions

_MAX_BYTES = 1 << 20
_LIMITS = LLParserLimits(verbose_errors=False)
_SPECIAL = b"\xff"  # llguidance treats a token with this prefix as special, never as text
_LONGEST_TOKEN = 1023  # in bytes, after that prefix. llguidance's trie panics at a longer one.
_ENCODE_CACHE_SIZE = 256  # a schema's keys are encoded again for every record and draft token
_CHECKS_KEPT, _MATCHERS_KEPT = 2048, 4
# If no line break is allowed after a bracket, a model tends to close the bracket at once. If any
# white space is allowed, it may write white space for ever.
WHITESPACE: "JsonCompileOptions" = {
    "whitespace_pattern": r"\n[ \t]{0,40}",
    "item_separator": ", ?",
    "key_separator": ": ",
}

_validator, _validator_lock = ChildProcess(["-m", "tui.prompt.schema_trial"]), threading.Lock()
atexit.register(_validator.close)
_problems: dict[bytes, list[str]] = {}  # by the digest of each grammar that was checked


def read(setting: str) -> Schema:
    """`setting` is a schema's text, or its path."""
    source, name = setting, "The schema"
    if names_a_file("sampling.json_schema", setting):
        path = files.expand(setting)
        source, name = files.read_text(path, _MAX_BYTES), str(path)
    try:
        schema = json.loads(source)
        json.dumps(schema, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise BadSchema(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise BadSchema(f"{name} must be a JSON object.")
    return schema


def load(setting: str, cancelled: threading.Event | None = None) -> Rewritten:
    """`read`, as a schema that can be enforced."""
    rewritten = rewrite(read(setting))
    check(rewritten.schema, cancelled)
    return rewritten


def grammar(schema: Schema) -> str:
    try:
        return LLMatcher.grammar_from_json_schema(json.dumps(schema), WHITESPACE)
    except ValueError as error:
        raise Unenforceable(str(error)) from None


def check(schema: Schema, cancelled: threading.Event | None = None) -> None:
    """Compile a schema in a child process, unless that has been done. It can take seconds."""
    made = grammar(schema)
    digest = hashlib.sha256(made.encode()).digest()
    if (problems := _problems.get(digest)) is None:
        with _validator_lock:
            answer = _validator.request({"grammar": made}, cancelled)
            if len(_problems) >= _CHECKS_KEPT:
                del _problems[next(iter(_problems))]
            problems = ["it is too deep or too complex"] if answer is None else answer
            _problems[digest] = problems
    if problems:
        raise Unenforceable(problems[0])


class _VocabAdapter:
    """A vocabulary in llguidance's form. Tokens that never appear as text are marked special."""

    bos_token_id = None

    def __init__(self, vocab: Vocab, markers: Collection[int]) -> None:
        self._vocab = vocab
        self.tokens = [vocab.piece(token) for token in range(vocab.size)]
        self.ends = [token for token in range(vocab.size) if vocab.ends_turn(token)]
        if not self.ends:
            raise Unenforceable("the model has no token that ends a reply")
        self.eos_token_id = self.ends[0]
        tags = {tag.encode() for tag in CODE_OF_TAG}
        hidden = {*markers, *self.ends, *filter(vocab.is_control, vocab.specials.values())}
        for token, piece in enumerate(self.tokens):
            if len(piece) > _LONGEST_TOKEN:  # shorter tokens can spell it
                self.tokens[token] = _SPECIAL + f"[{token}]".encode()
            elif token in hidden or piece in tags:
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

    def __init__(self, vocab: Vocab, markers: Collection[int] = ()) -> None:
        """`markers` are further tokens that a grammar names by id, and that are never text."""
        adapter = _VocabAdapter(vocab, markers)
        self.tokenizer = LLTokenizer(
            TokenizerWrapper(adapter), eos_token=adapter.ends, slices=LLTokenizer.json_slices()
        )
        self._compiled = functools.lru_cache(_MATCHERS_KEPT)(self._compile)

    def _compile(self, source: str) -> LLMatcher:
        made = LLMatcher(self.tokenizer, source, log_level=0, limits=_LIMITS)
        if made.is_error():
            raise Unenforceable(made.get_error())
        return made

    def for_grammar(self, source: str, written: str = "") -> LLMatcher:
        """A matcher that has consumed `written`, the start of an answer being continued."""
        made = self._compiled(source).deep_copy()
        if not made.consume_tokens(self.tokenizer.tokenize_str(written.lstrip())):
            raise BadSchema("The reply so far doesn't fit the JSON schema, so it can't go on.")
        return made

    def matcher(self, setting: str, written: str = "") -> LLMatcher:
        """`for_grammar`, for a schema's text or path."""
        return self.for_grammar(grammar(load(setting).schema), written)
