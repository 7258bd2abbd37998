"""Decoding a picture's file into an `Image` part, and that part into pixels."""

import functools
import hashlib
import io
import warnings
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


class NotAnImage(DeckError):
    pass


def from_bytes(name: str, data: bytes) -> Image:
    """`name` is what the user calls it. The whole file is decoded, so that damage shows now."""
    if len(data) > MAX_BYTES:
        raise DeckError(f"{name} is larger than the limit of {text.size(MAX_BYTES)} for an image.")
    return _checked(text.wellformed(name), data)


@functools.lru_cache(maxsize=4)  # a mentioned file is read again at each pause in typing
def _checked(name: str, data: bytes) -> Image:
    picture = _decode(name, data)
    width, height = picture.size
    if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
        raise DeckError(f"{name} is more than {_MAX_ASPECT_RATIO} times as long as it is wide.")
    picture.thumbnail(_THUMBNAIL_SIZE)
    rgb, row = picture.tobytes(), 3 * picture.width
    thumbnail = tuple(rgb[start : start + row] for start in range(0, len(rgb), row))
    return Image(name, data, hashlib.sha256(data).hexdigest(), width, height, thumbnail)


def pixels(image: Image) -> bytes:
    """RGB, row by row, at the part's width and height."""
    return _decode(image.name, image.data).resize((image.width, image.height)).tobytes()


def _decode(name: str, data: bytes) -> "PIL.Image.Image":
    """The first frame, upright, on white, and no larger than a model can use."""
    import PIL.Image  # slow to import
    from PIL import ImageOps

    too_large = DeckError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of its size, or of odd metadata
            picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            if picture.mode == "I;16":
                picture = picture.point(lambda value: value / 257)
            picture.thumbnail((_MAX_SIDE, _MAX_SIDE), reducing_gap=1.0)
            picture = ImageOps.exif_transpose(picture)
            if picture.has_transparency_data:
                white = PIL.Image.new("RGBA", picture.size, "white")
                picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
            return picture.convert("RGB")
    except PIL.UnidentifiedImageError:
        raise NotAnImage(f"{name} is not a PNG, JPEG, WebP or GIF file.") from None
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        raise DeckError(f"{name} is damaged: {error}.") from None
