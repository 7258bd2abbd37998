"""Where an agent's next prompt is likely to differ from this one.

A model that can't rewind its cache takes a checkpoint there.
"""

from array import array
from collections.abc import Sequence

from tui.message import parts
from tui.message.parts import Turn
from tui.prompt.vocab import Vocab

_SAMPLE_CHARACTERS = 200
_MARGIN = 16  # in tokens, for the markers before a message, which change with its role


def likely_edits(vocab: Vocab, turns: Sequence[Turn], tokens: list[int]) -> tuple[int, ...]:
    """Where three messages start, as far as they can be found among the prompt's tokens.

    Another conversation differs from the first user's message on. A template drops the reasoning
    that follows the last user's message, and a client moves a reminder out of the newest message.
    """
    users = [turn for turn in turns if turn.role == "user"]
    packed, found = array("i", tokens).tobytes(), set[int]()
    for search, turn in (
        (packed.find, users[0]),
        (packed.rfind, users[-1]),
        (packed.rfind, turns[-1]),
    ):
        sample = vocab.encode(parts.answer(turn.parts).strip()[:_SAMPLE_CHARACTERS])
        inner = array("i", sample[1:-1] or sample)
        if inner and (at := search(inner.tobytes()) // inner.itemsize - _MARGIN) > 0:
            found.add(at)
    return tuple(sorted(found))
