"""Decoding a picture's file into an `Image` part, and that part into pixels."""

import contextlib
import hashlib
import io
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tui.base import text
from tui.base.errors import DeckError
from tui.message.parts import Image

if TYPE_CHECKING:
    import PIL.Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif")
MAX_BYTES = 32 << 20
MAX_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MAX_ASPECT_RATIO = 200  # libmtmd would scale a thinner picture to nothing
_MAX_SIDE = 4096  # for libmtmd, which then scales it to what the projector takes
_THUMBNAIL_SIZE = (40, 20)  # two pixels to a character cell
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)  # an EXIF tag, and some of its values
_LOOKS_KEPT = 256
# Sizes and thumbnails by digest, since a mentioned file is read again at each pause in typing.
_looks: dict[str, tuple[int, int, tuple[bytes, ...]]] = {}


class BadImage(DeckError):
    pass


class NotAnImage(BadImage):
    pass


def from_header(name: str, data: bytes) -> tuple[Image, int]:
    """The part, with no thumbnail, and how many pixels the file has. None of them is decoded.

    `name` is what the user calls it.
    """
    import PIL.Image  # slow to import

    name = text.wellformed(name)
    if len(data) > MAX_BYTES:
        raise BadImage(f"{name} is larger than the limit of {text.size(MAX_BYTES)} for an image.")
    with _opened(name, data) as picture:
        sides = picture.size
        # PNG's own method would decode the file, to look behind its pixels.
        is_turned = PIL.Image.Image.getexif(picture).get(_ORIENTATION) in _ON_ITS_SIDE
        picture.verify()
    if max(sides) > _MAX_ASPECT_RATIO * min(sides):
        raise BadImage(f"{name} is more than {_MAX_ASPECT_RATIO} times as long as it is wide.")
    scale = min(_MAX_SIDE / max(sides), 1)
    width, height = (round(side * scale) for side in (sides[::-1] if is_turned else sides))
    return Image(name, data, hashlib.sha256(data).hexdigest(), width, height, ()), math.prod(sides)


def from_bytes(name: str, data: bytes) -> Image:
    return decoded(from_header(name, data)[0])


def decoded(image: Image) -> Image:
    """With its thumbnail. The whole file is decoded, so that damage shows now."""
    if (looks := _looks.get(image.digest)) is None:
        picture = _decode(image.name, image.data)
        width, height = picture.size
        picture.thumbnail(_THUMBNAIL_SIZE)
        rgb, row = picture.tobytes(), 3 * picture.width
        looks = width, height, tuple(rgb[at : at + row] for at in range(0, len(rgb), row))
        if len(_looks) >= _LOOKS_KEPT:
            _looks.clear()
        _looks[image.digest] = looks
    return Image(image.name, image.data, image.digest, *looks)


def pixels(image: Image) -> bytes:
    """RGB, row by row, at the part's width and height."""
    from PIL import ImageOps

    size = image.width, image.height
    return ImageOps.pad(_decode(image.name, image.data), size, color="white").tobytes()


@contextlib.contextmanager
def _opened(name: str, data: bytes) -> Iterator["PIL.Image.Image"]:
    import PIL.Image

    too_large = BadImage(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of its size, or of odd metadata
            picture = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            yield picture
    except PIL.UnidentifiedImageError:
        raise NotAnImage(f"{name} is not a PNG, JPEG, WebP or GIF file.") from None
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, IndexError) as error:
        raise BadImage(f"{name} is damaged: {error}.") from None


def _decode(name: str, data: bytes) -> "PIL.Image.Image":
    """The first frame, upright, on white, and no larger than a model can use."""
    import PIL.Image
    from PIL import ImageOps

    with _opened(name, data) as picture:
        if picture.mode == "I;16":
            picture = picture.point(lambda value: value / 257)
        picture.thumbnail((_MAX_SIDE, _MAX_SIDE), reducing_gap=1.0)
        picture = ImageOps.exif_transpose(picture)
        if picture.has_transparency_data:
            white = PIL.Image.new("RGBA", picture.size, "white")
            picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
        return picture.convert("RGB")
