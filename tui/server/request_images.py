"""The images in a request. Their pixels are decoded only when a model is about to see them."""

import base64
import re

from tui.message import images
from tui.message.parts import Image
from tui.server.errors import HttpError

MAX_IMAGES = 1000
MAX_PIXELS = 1_500_000_000
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


def not_inline(rule: str, param: str) -> HttpError:
    return HttpError(f"{rule} The server fetches no URL and opens no file.", param=param)


class RequestImages:
    def __init__(self, can_see: bool) -> None:
        self._max_pixels = MAX_PIXELS if can_see else None  # or else none will be decoded
        self._count = self._pixels = 0

    def from_url(self, url: object, param: str) -> Image:
        """Only a data URL is taken. The server never fetches an address or opens a path."""
        found = _DATA_URL.match(url) if isinstance(url, str) else None
        if found is None:
            raise not_inline("image_url must be a data: URL in base64.", param)
        return self.from_base64(found.string[found.end() :], param)

    def from_base64(self, encoded: object, param: str) -> Image:
        self._count += 1
        if self._count > MAX_IMAGES:
            raise HttpError(f"A request may have up to {MAX_IMAGES} images.", param=param)
        try:
            image, pixels = images.from_header("The image", base64.b64decode(str(encoded)))
        except images.BadImage as error:
            raise HttpError(str(error), param=param) from None
        except ValueError:
            raise HttpError("An image's data is not valid base64.", param=param) from None
        self._pixels += pixels
        if self._max_pixels and self._pixels > self._max_pixels:
            words = f"A request's images may have up to {MAX_PIXELS // 10**6} megapixels in all."
            raise HttpError(words, param=param)
        return image
