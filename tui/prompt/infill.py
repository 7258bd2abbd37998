"""Prompts for fill-in-the-middle, in the repository layout that code models are trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tui.base.errors import DeckError
from tui.prompt.vocab import Vocab

_MAX_REPLY_RESERVE = 256
_SNIPPET_BREAK = "\n\n--- snippet ---\n\n"  # for a model that has no token between files


class NoInfill(DeckError):
    def __init__(self) -> None:
        super().__init__("This model has no fill-in-the-middle tokens. Use a code model that has.")


@dataclass(frozen=True)
class Infill:
    prefix: str
    suffix: str
    middle: str = ""  # the start of what is to be written
    files: Sequence[tuple[str, str]] = ()  # names and texts, as further context


def infill_tokens(vocab: Vocab, request: Infill, n_ctx: int) -> tuple[list[int], bool]:
    """The prompt, and whether it was cut to fit. What is far from the cursor goes first."""
    marks: Mapping[str, int] = vocab.infill_marks
    if not marks.keys() >= {"prefix", "suffix", "middle"}:
        raise NoInfill
    prefix, suffix, middle = map(vocab.encode, (request.prefix, request.suffix, request.middle))
    context = _context(vocab, request.files)
    whole = len(context) + len(prefix) + len(suffix)
    room = max(n_ctx - min(_MAX_REPLY_RESERVE, n_ctx // 4) - len(middle) - 4, 0)
    suffix = suffix[: max(room // 4, room - len(prefix))]
    prefix = _last(prefix, room - len(suffix))
    context = _last(context, room - len(suffix) - len(prefix))
    tokens = [*context, marks["prefix"], *prefix, marks["suffix"], *suffix, marks["middle"]]
    return [*tokens, *middle], whole > room


def _last(tokens: list[int], count: int) -> list[int]:
    return tokens[max(len(tokens) - count, 0) :]


def _context(vocab: Vocab, files: Sequence[tuple[str, str]]) -> list[int]:
    marks = vocab.infill_marks
    if not files:
        return []
    if "file" not in marks:
        return vocab.encode("".join(_SNIPPET_BREAK + text for _, text in files))
    tokens = [marks["repository"], *vocab.encode("project\n")] if "repository" in marks else []
    for name, text in (*files, ("current", "")):
        tokens += [marks["file"], *vocab.encode(f"{name}\n{text}")]
    return tokens
