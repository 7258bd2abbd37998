"""The images in a request. Their pixels are decoded only when a model is about to see them."""

import base64
import re

from tui.message import images
from tui.message.parts import UNNAMED_IMAGE, Image
from tui.server.errors import HttpError
from tui.server.left_out import LeftOut

MAX_IMAGES = 1000
MAX_PIXELS = 1_500_000_000
DATA_URL = re.compile(r"\Adata:[^,]{0,200};base64,", re.IGNORECASE)


def not_inline(rule: str, param: str) -> LeftOut:
    return LeftOut("image", f"{rule} The server fetches no URL and opens no file.", param)


class RequestImages:
    def __init__(self, can_see: bool) -> None:
        self._max_pixels = MAX_PIXELS if can_see else None  # or else none will be decoded
        self._count = self._pixels = 0

    def from_url(self, url: object, param: str) -> Image | LeftOut:
        """Only a data URL is taken. The server never fetches an address or opens a path."""
        found = DATA_URL.match(url) if isinstance(url, str) else None
        if found is None:
            return not_inline("image_url must be a data: URL in base64.", param)
        return self.from_base64(found.string[found.end() :], param)

    def from_base64(self, encoded: object, param: str) -> Image | LeftOut:
        try:
            data = base64.b64decode(str(encoded))
        except ValueError:
            return LeftOut("image", "An image's data is not valid base64.", param)
        return self.from_bytes(UNNAMED_IMAGE, data, param)

    def from_bytes(self, name: str, data: bytes, param: str) -> Image | LeftOut:
        self._count += 1
        if self._count > MAX_IMAGES:
            raise HttpError(f"A request may have up to {MAX_IMAGES} images.", param=param)
        try:
            image, pixels = images.from_header(name, data)
        except images.BadImage as error:
            return LeftOut("image", str(error), param)
        self._pixels += pixels
        if self._max_pixels and self._pixels > self._max_pixels:
            words = f"A request's images may have up to {MAX_PIXELS // 10**6} megapixels in all."
            raise HttpError(words, param=param)
        return image
