"""Images in a prompt.

An image goes through the chat template as a mark, which is then replaced by the image's tokens.
Each of its embeddings is a token with a negative id, derived from the image's digest. So prompts
share a prefix only where their images are the same, and a saved KV cache needs nothing but its ids.
"""

import random
import re
import secrets
from collections.abc import Callable, Iterable, Sequence

from tui.message import parts
from tui.message.images import BadImage, decoded
from tui.message.parts import UNNAMED_IMAGE, Image, Part, Text, Turn

ImageTokens = Callable[[Image], list[int]]

_MARK_START = secrets.token_hex(16)  # so that no message can spell a mark
_MARK = re.compile(f"{_MARK_START}([0-9a-f]{{64}}) ?")  # a space after it only ended an @path


def embedding_ids(identity: str, count: int, positions: int) -> list[int]:
    """Ids for a chunk of embeddings. Under M-RoPE it takes fewer positions than it has tokens.

    As many ids as it takes positions are even, and the rest are odd.
    """
    numbers = random.Random(identity)
    return [-2 * numbers.randrange(1, 1 << 29) - (index >= positions) for index in range(count)]


def position_after(tokens: Sequence[int]) -> int:
    return len(tokens) - sum(token < 0 and token % 2 for token in tokens)


def end_of_images(tokens: Sequence[int]) -> int:
    """The index after the last embedding, or 0 if there is none."""
    if min(tokens, default=0) >= 0:
        return 0
    return next(end for end in range(len(tokens), 0, -1) if tokens[end - 1] < 0)


def before_image(tokens: Sequence[int], length: int) -> int:
    """`length`, moved back to the start of any embeddings that it ends in."""
    while length and tokens[length - 1] < 0:
        length -= 1
    return length


def images_in(turns: Sequence[Turn]) -> dict[str, Image]:
    return {image.digest: image for turn in turns for image in parts.images(turn.parts)}


def as_text(turns: Sequence[Turn], text_of: Callable[[Image], str | None]) -> list[Turn]:
    """The turns, with a text in place of each image for which there is one."""

    def replaced(part: Part) -> Part:
        return Text(text) if isinstance(part, Image) and (text := text_of(part)) else part

    return [turn._replace(parts=tuple(map(replaced, turn.parts))) for turn in turns]


def mark(image: Image) -> str:
    return _MARK_START + image.digest


def unseen(image: Image) -> str:
    """For a model that can't see."""
    is_named = image.name != UNNAMED_IMAGE
    return image.text if is_named else parts.left_out("image", "The model can't see images.")


def notes_of_damage(pictures: Iterable[Image], new: Sequence[Image]) -> dict[Image, str]:
    """Some damage shows only in the pixels. In a `new` image it is left to fail the request."""
    notes = {}
    for image in pictures:
        try:
            if not image.thumbnail and image not in new:
                decoded(image)
        except BadImage as error:
            notes[image] = parts.left_out("image", str(error))
    return notes


def tokenize(
    text: str, tokenize_text: Callable[[str], list[int]], image_tokens: dict[str, list[int]]
) -> list[int]:
    """`image_tokens` has each marked image's tokens, by its digest."""
    pieces = _MARK.split(text)  # text, digest, text, ...
    return [
        token
        for index, piece in enumerate(pieces)
        for token in (image_tokens[piece] if index % 2 else tokenize_text(piece))
    ]


def without_marks(text: str) -> str:
    return _MARK.sub("[image]", text)
