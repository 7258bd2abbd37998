"""From a JSON schema to llguidance's grammar, and to a matcher over a model's tokens."""

import functools
import json
import re

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from tui import files, text
from tui.errors import BadSchema
from tui.prompt.markup import CODES
from tui.prompt.vocab import Vocab

_MAX_BYTES = 1 << 20
_LIMITS = LLParserLimits(verbose_errors=False)
_SPECIAL = b"\xff"  # llguidance never takes a token that starts with this for text
_COUNTS_KEYS = re.compile(r'(?<!\\)"minProperties": (?:[2-9]|1\d)')
_LONGEST_REASON = 300


def unenforceable(reason: str) -> BadSchema:
    reason = " ".join(reason.replace("<non-verbose/>", "").split())[:_LONGEST_REASON].rstrip(".")
    return BadSchema(f"The JSON schema can't be enforced: {reason}.")


def grammar(setting: str) -> str:
    """`setting` is a schema's text, or the path of one."""
    if "{" in setting:
        return _compile(setting, "The schema")
    path = files.expand(setting)
    return _compile(text.decode(files.read_limited(path, _MAX_BYTES)), str(path))


@functools.lru_cache(maxsize=8)
def _compile(source: str, name: str) -> str:
    try:
        schema = json.loads(source)
        if not isinstance(schema, dict):
            raise BadSchema(f"{name} must be a JSON object.")
        schema.pop("x-guidance", None)  # llguidance's options, which could loosen the rest
        source = json.dumps(schema, allow_nan=False)
        # With one layout the punctuation is forced, and no model gets lost in white space.
        made = LLMatcher.grammar_from_json_schema(
            source, {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        )
    except (ValueError, RecursionError) as error:
        raise BadSchema(f"{name} is not valid JSON: {error}.") from None
    if _COUNTS_KEYS.search(source):
        raise unenforceable("a repeated key would count towards minProperties above 1")
    _, complaints = LLMatcher.validate_grammar_with_warnings(made, limits=_LIMITS)
    if complaints:
        raise unenforceable(complaints[0])
    return made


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
        tags = {tag.encode() for tag in CODES}
        hidden = {*self.ends, *filter(vocab.is_control, vocab.specials.values())}
        for token, piece in enumerate(self.tokens):
            if token in hidden or piece in tags:
                self.tokens[token] = _SPECIAL + piece
        self._bytes = {
            piece[0]: token for token, piece in enumerate(self.tokens) if len(piece) == 1
        }

    def __call__(self, words: str) -> list[int]:
        """Exactly these letters, as the model would write them in mid-line if it can."""
        wanted = str.encode(words)
        tokens = self._vocab.encode(f"\n{words}" if self._vocab.spaces_first_word else words)
        for start in range(len(tokens[:3])):  # past a space and that newline
            if b"".join(self.tokens[token] for token in tokens[start:]) == wanted:
                return tokens[start:]
        return [self._bytes[byte] for byte in wanted if byte in self._bytes]


class Matchers:
    """Setting one up reads the whole vocabulary, so it is kept with the model."""

    def __init__(self, vocab: Vocab) -> None:
        speller = _Speller(vocab)
        self._tokenizer = LLTokenizer(
            TokenizerWrapper(speller), eos_token=speller.ends, slices=LLTokenizer.json_slices()
        )

    def matcher(self, setting: str, written: str = "") -> LLMatcher:
        """It stands after `written`, the answer that is being continued."""
        made = LLMatcher(self._tokenizer, grammar(setting), log_level=0, limits=_LIMITS)
        if made.is_error():
            raise unenforceable(made.get_error())
        if not made.consume_tokens(self._tokenizer.tokenize_str(written.lstrip())):
            raise BadSchema("The reply so far doesn't fit the JSON schema, so it can't go on.")
        return made
