"""Tool calls through the real builder, parser and grammar, on a vocabulary that needs no file."""

import json
import os
import re

from tui.engine.constraints import constraint_for
from tui.message import deltas, parts
from tui.message.parts import Text, ToolCall, ToolResult, Turn
from tui.prompt.builder import PromptBuilder
from tui.prompt.output_parser import OutputParser
from tui.prompt.prompt import ChatOptions
from tui.prompt.reasoning_formats import TAGS
from tui.prompt.schema import Matchers
from tui.prompt.template import ChatTemplate
from tui.prompt.tools.toolset import Tool, Toolset

# What real vocabularies have special tokens for.
SPECIAL = re.compile(
    r"<[|｜](?!DSML)[^<>]*>|<[\w/]+\|>|｜DSML｜|\[/?[A-Z_]{4,}\]"
    r"|</?(?:\w+[:|])?(?:tool_calls?|tool_response|tool_sep|arg_key|arg_value|think)(?::\w+)?>"
)
END, LAST = "<|the end|>", "the last value"
QUESTION = Turn.of("user", "Please do it.")


def described(**properties):
    return {key: {**schema, "description": key} for key, schema in properties.items()}


EDIT = Tool(
    "edit",
    "Changes a file",
    {
        "type": "object",
        "properties": described(
            code={"type": "string"},
            count={"type": "integer"},
            force={"type": "boolean"},
            lines={"type": "array", "items": {"type": "number"}},
            mode={"type": "string", "enum": ["add", "add more"]},
            options={"type": "object", "additionalProperties": True},
            text={"type": "string"},
        ),
        "required": ["text"],
    },
)
EDIT_ALL = Tool("edit_all", "Changes all", {"type": "object", "properties": {}})
ARGUMENTS = {
    "code": "007",
    "count": -12,
    "force": True,
    "lines": [1, 2.5],
    "mode": "add more",
    "options": {"deep": {"a": [False, "x"]}, "none": None},
    "text": "  two é\n\tlines, <b>{x}</b> \n",
}


class Vocab:
    """Bytes, an end of turn, the special tokens, and then any piece that a test asks for."""

    bos, eos, wants_bos, adds_space_prefix, infill_marks = None, 256, False, False, {}

    def __init__(self, specials=(), pieces=()):
        names = [END, *dict.fromkeys(specials)]
        self.specials = {name: 256 + index for index, name in enumerate(names)}
        self.pieces = [bytes([byte]) for byte in range(256)] + [name.encode() for name in names]
        self.pieces += [piece.encode() for piece in pieces]
        self.size = len(self.pieces)
        self._split = re.compile(f"({'|'.join(map(re.escape, names))})").split

    def piece(self, token):
        return self.pieces[token]

    def ends_turn(self, token):
        return token == self.eos

    def is_control(self, token):
        return token in self.specials.values() and bool(re.search(rb"\||^\[", self.pieces[token]))

    def strips(self, token):
        return False, False

    def encode(self, text):
        """As in llama.cpp, a special token that is no control token is matched in any text."""
        tokens = []
        for piece in self._split(text):
            token = self.specials.get(piece)
            tokens += list(piece.encode()) if token is None or self.is_control(token) else [token]
        return tokens

    def written(self, text, rng=None):
        """Tokens that a model may write. With `rng`, plain text is cut at random, not into bytes.

        A special token's name is spelt in letters if it has a soft hyphen in it.
        """
        tokens = []
        for piece in self._split(text):
            data = piece.replace("\xad", "").encode()
            while data and piece not in self.specials:
                length = rng.choice((1, 2, 3, 5, 9, 40)) if rng else 1
                cut, data = data[:length], data[length:]
                if cut.decode(errors="replace") in (*self.specials, *TAGS):
                    cut, data = cut[:1], cut[1:] + data
                self.pieces += [] if len(cut) == 1 else [cut]
                tokens.append(cut[0] if len(cut) == 1 else len(self.pieces) - 1)
            tokens += [self.specials[piece]] if piece in self.specials else []
        return tokens


class Model:
    """A chat template with a vocabulary. Without `has_tokens`, all markers are plain letters."""

    def __init__(self, source, sandbox, has_tokens=True, more_text="", pieces=()):
        self.vocab = Vocab(SPECIAL.findall(source + more_text) if has_tokens else (), pieces)
        self.builder = PromptBuilder(self.vocab, ChatTemplate(source, self.vocab, sandbox), 1 << 20)
        self._matchers = {}

    def matchers(self, markers):
        if markers not in self._matchers:
            self._matchers[markers] = Matchers(self.vocab, markers)
        return self._matchers[markers]

    def prompt(self, turns=(QUESTION,), tools=(EDIT, EDIT_ALL), system=None, **toolset):
        options = ChatOptions(Toolset(tuple(tools), **toolset))
        return self.builder.build(system, list(turns), may_drop=False, options=options)

    def constraint(self, prompt, schema=None):
        return constraint_for(self.matchers, prompt, schema)

    def parse(self, prompt, tokens, ended=True):
        """The reply's parts. `ended` is False for a reply that is cut off."""
        constraint, _ = self.constraint(prompt)
        parser = OutputParser(self.vocab, prompt, (), constraint.calls.patterns)
        streamed = [delta for token in tokens for delta in parser.push(token)]
        streamed += parser.finish(constraint.accepts if ended else None)
        reply = deltas.apply((), streamed)
        assert parts.content(reply) == deltas.content(streamed)
        return reply

    def allows(self, prompt, block):
        """Whether the grammar takes this text as whole calls."""
        constraint, _ = self.constraint(prompt)
        return constraint.accepts(self.vocab.written(block.lstrip()))

    def rendered_reply(self, calls):
        """What the template shows for these calls, from where a model would start writing.

        The last value must be `LAST`.
        """
        reply = Turn("assistant", (Text(""), *calls))
        results = [Turn("tool", (ToolResult(call.id, "ok"),)) for call in calls]
        prompt, history = self.prompt().text, self.prompt([QUESTION, reply, *results]).text
        start = len(os.path.commonprefix([prompt, history]))  # noqa: RUF071
        if history.rfind("<", 0, start) > history.rfind(">", 0, start):
            start = history.rfind("<", 0, start)
        if prompt.endswith("</think>") and history.startswith("</think>", start):
            start += len("</think>")
        return history[
            start : history.rindex(LAST) + len(LAST) + self.builder.tool_support.block_tail
        ]


def call(name, arguments, call_id="call_1"):
    return ToolCall(call_id, name, json.dumps(arguments))


def called(reply):
    """Each whole call's name and arguments."""
    return [(c.name, json.loads(c.arguments)) for c in parts.calls(reply) if c.closed]
