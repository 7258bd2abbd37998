"""Decoding a picture's file into an `Image` part, and that part into pixels."""

import contextlib
import functools
import hashlib
import io
import math
import warnings
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tui.base import text
from tui.base.errors import DeckError
from tui.message.parts import Image

if TYPE_CHECKING:
    import PIL.Image

_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif"),
    *(".heic", ".heif", ".hif", ".avif", ".tif", ".tiff", ".bmp"),
)
MAX_BYTES = 32 << 20
MAX_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "AVIF", "TIFF", "BMP")

_NEARLY_WHITE = 224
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


def has_suffix(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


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
        is_turned &= picture.format != "TIFF"  # whose size is already the upright one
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


@functools.cache
def _formats() -> tuple[str, ...]:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return (*_FORMATS, "HEIF")


def _without_bad_metadata(data: bytes) -> bytes:
    """Browsers skip a PNG's optional chunk whose checksum is wrong, and Pillow refuses the file."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, at = [data[:8]], 8
    while (kind := data[at + 4 : at + 8]).isalpha() and kind != b"IDAT":
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4])]
        if kind[:1].isupper() or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            kept.append(chunk)
        at += len(chunk)
    return b"".join((*kept, data[at:]))


@contextlib.contextmanager
def _opened(name: str, data: bytes) -> Iterator["PIL.Image.Image"]:
    import PIL.Image

    too_large = BadImage(f"{name} has more than the limit of {MAX_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of its size, or of odd metadata
            picture = PIL.Image.open(io.BytesIO(_without_bad_metadata(data)), formats=_formats())
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            yield picture
    except PIL.UnidentifiedImageError:
        raise NotAnImage(
            f"{name} is not a PNG, JPEG, HEIC, AVIF, WebP, GIF, TIFF or BMP file."
        ) from None
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError, IndexError, EOFError, RuntimeError) as error:
        raise BadImage(f"{name} is damaged: {str(error).strip().rstrip('.')}.") from None


def _decode(name: str, data: bytes) -> "PIL.Image.Image":
    """The first frame, upright, opaque, in sRGB, and no larger than a model can use."""
    from PIL import ImageOps

    with _opened(name, data) as picture:
        profile = picture.info.get("icc_profile")
        if picture.format == "TIFF":
            picture.load()  # which turns it
        picture = _in_8_bits(picture)
        picture.thumbnail((_MAX_SIDE, _MAX_SIDE), reducing_gap=1.0)
        picture = ImageOps.exif_transpose(picture)
        if not picture.has_transparency_data:
            return _in_srgb(picture, profile)
        opacity = picture.getchannel("A")
        return _flattened(_in_srgb(picture.convert(picture.mode[:-1]), profile), opacity)


def _in_8_bits(picture: "PIL.Image.Image") -> "PIL.Image.Image":
    """In a mode that scales smoothly, with any transparency as a channel."""
    if picture.mode.startswith(("I", "F")):
        deep = picture.convert("F" if picture.mode == "F" else "I")
        scale = 255 if deep.mode == "F" else 1 / 257
        grey = deep.point(lambda value: value * scale + 0.5).convert("L")
        if (key := picture.info.get("transparency")) is not None:
            grey.putalpha(deep.point([255 * (value != key) for value in range(1 << 16)], "L"))
        return grey
    is_grey = picture.mode in ("1", "L", "LA")
    if picture.has_transparency_data:
        return picture.convert("LA" if is_grey else "RGBA")
    if picture.mode in ("L", "RGB", "CMYK"):
        return picture  # not decoded yet, so a JPEG can be scaled while it is
    return picture.convert("L" if is_grey else "RGB")


def _in_srgb(picture: "PIL.Image.Image", profile: bytes | None) -> "PIL.Image.Image":
    from PIL import ImageCms

    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers ignore a bad profile too
            srgb = ImageCms.createProfile("sRGB")
            source = io.BytesIO(profile)
            picture = ImageCms.profileToProfile(picture, source, srgb, outputMode="RGB") or picture
    return picture.convert("RGB")


def _flattened(picture: "PIL.Image.Image", opacity: "PIL.Image.Image") -> "PIL.Image.Image":
    """On white, or on black if it was drawn in white for a dark page and would vanish."""
    import PIL.Image

    shades = picture.convert("L").histogram(opacity)
    would_vanish = any(shades) and not any(shades[:_NEARLY_WHITE])
    page = PIL.Image.new("RGB", picture.size, "black" if would_vanish else "white")
    page.paste(picture, mask=opacity)
    return page
