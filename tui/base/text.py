"""Decoding bytes, and formatting text and numbers safely for a terminal."""

import time
from collections.abc import Iterable

_ENCODINGS = [
    *("utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1251", "gb2312", "gb18030", "big5", "cp932", "euc_jp", "cp949"),
]
# UTF-8 with a stray byte is valid in most code pages. These read it about as well as Windows-1252
# does, which keeps the detector unsure of it. They are never used.
_DECOYS = ["cp1255", "cp1256", "cp1258", "cp855"]
_BIDI_OVERRIDES = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE = {
    **{code: f"^{chr(code ^ 0x40)}" for code in (*range(0x20), 0x7F) if chr(code) not in "\n\t"},
    **{code: f"\\x{code:02x}" for code in range(0x80, 0xA0)},
    **{code: f"\\u{code:04x}" for code in (*_BIDI_OVERRIDES, 0x2028, 0x2029)},
    **dict.fromkeys(range(0xD800, 0xE000), "\ufffd"),
}


def _encoding(data: bytes) -> str:
    import bytesense  # slow to import

    found = bytesense.from_bytes(
        data,
        cp_isolation=_ENCODINGS + _DECOYS,
        min_confidence=0.52,
        sample_size=128,  # in a longer one, the ASCII outweighs the accents
        encoding_hint="gb2312",  # a few sentences of Chinese score too low without it
    ).encoding
    # Python's GB2312 has other characters for GBK's dash and middle dot.
    return found.replace("gb2312", "gb18030") if found in _ENCODINGS else "utf_8"


def decode(data: bytes, errors: str = "replace") -> str:
    """Text from a file in Unicode or a common legacy encoding, with its line ends as LF."""
    decoded = data.decode(_encoding(data), errors).removeprefix("\ufeff")
    return decoded.replace("\r\n", "\n").replace("\r", "\n")


def encode_like(old: bytes, text: str) -> bytes:
    """Encode `text` with the encoding and the line endings of `old`.

    Raises `UnicodeDecodeError` if `old` isn't valid text, and `UnicodeEncodeError` if its encoding
    lacks a character.
    """
    encoding = _encoding(old)
    if "\r\n" in old.decode(encoding):
        text = text.replace("\r\n", "\n").replace("\n", "\r\n")
    return wellformed(text).encode(encoding)


def wellformed(text: str) -> str:
    """Replace the lone surrogates that stand for undecodable bytes in arguments and names."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape control characters that a terminal would interpret. Newlines and tabs are kept."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str) -> str:
    """Like `printable`, but newlines and tabs become spaces."""
    return printable(text).replace("\n", " ").replace("\t", " ")


def size(count: float) -> str:
    """Bytes in binary units, as `ls -h` and `free -h` give them: 138M, 1.7G."""
    for unit in ("B", "K", "M", "G"):
        if count < 999.5:
            return f"{count:.1f}{unit}" if count < 99.95 and unit == "G" else f"{count:.0f}{unit}"
        count /= 1024
    return f"{count:.1f}T"


def parameters(count: float) -> str:
    """A parameter count as model names give it: 135M, 1.7B, 32B."""
    if count >= 999.5e6:
        return f"{count / 1e9:.1f}B" if count < 9.95e9 else f"{count / 1e9:.0f}B"
    return f"{count / 1e6:.0f}M" if count >= 1e6 else f"{count / 1e3:.0f}K"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "Did you mean" sentence with its leading space, or nothing."""
    import difflib

    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


class Speedometer:
    """Formats a transfer's progress, with its average speed since the stage began."""

    def __init__(self) -> None:
        self._start = ("", 0.0, 0)

    def describe(self, stage: str, done: int, total: int) -> str:
        if stage != self._start[0] or done < self._start[2]:
            self._start = (stage, time.monotonic(), done)
        seconds = time.monotonic() - self._start[1]
        speed = f", {size((done - self._start[2]) / seconds)}/s" if seconds > 0.5 else ""
        return f"{size(done)} of {size(total)}{speed}" if total else ""


def overlap(text: str, marker: str) -> int:
    """The length of the longest suffix of `text` that is an incomplete prefix of `marker`."""
    lengths = range(min(len(text), len(marker) - 1), 0, -1)
    return next((length for length in lengths if text.endswith(marker[:length])), 0)
