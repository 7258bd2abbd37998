"""Writing a partial reply back in the model's own reasoning format, so that it can be continued."""

from collections.abc import Callable
from typing import NamedTuple

from tui.message import parts
from tui.message.parts import Parts, Reasoning
from tui.prompt.reasoning_formats import ModelFormats, ReasoningFormat


class OpenReasoning(NamedTuple):
    """Reasoning that a prompt has started and not ended."""

    format: ReasoningFormat
    text: str  # all that follows the opening marker


def render_partial_reply(
    reply: Parts,
    opened: OpenReasoning | None,
    formats: ModelFormats,
    escape: Callable[[str], str],
) -> tuple[str, OpenReasoning | None]:
    """Returns the reply's text, and the reasoning that is still open at its end.

    `opened` is reasoning that the chat template has started. `escape` keeps ordinary text from
    being tokenized as markers.
    """
    first = next((part for part in reply if isinstance(part, Reasoning) or part.text.strip()), None)
    written, still_open = "", None
    if not isinstance(first, Reasoning):
        written = formats.closing_text(*opened) if opened else formats.own[0].direct
        opened = None
    for part in reply:
        if not isinstance(part, Reasoning):
            written += escape(parts.content([part]))
            continue
        own = opened.format if opened else _format_of(part, formats)
        opening, closing = _markers(part, own)
        ended = part.closed or part is not reply[-1]
        written += f"{'' if opened else opening}{escape(part.text)}{closing if ended else ''}"
        if not ended:
            still_open = OpenReasoning(own, (opened.text if opened else "") + part.text)
        opened = None
    return written, still_open


def _format_of(part: Reasoning, formats: ModelFormats) -> ReasoningFormat:
    matching = (own for own in formats.own if own.opening == part.notation.opening)
    return next(matching, formats.own[0])


def _markers(part: Reasoning, own: ReasoningFormat) -> tuple[str, str]:
    """The markers to write around this reasoning. Another model's markers are never used."""
    recorded = part.notation
    # A channel's header may be worded in several ways, so the recorded one is kept.
    if own.headers and recorded.opening and own.signature in recorded.opening:
        return recorded.opening, recorded.closing or own.closing
    return "" if own.implied and not recorded.opening else own.opening, own.closing
