"""Names of models on the hub."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote

from tui.library.describe import shard_paths
from tui.library.info import QUANTIZATION

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
_REF = re.compile(
    rf"(?P<site>(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)?(?P<repo>{_PART}/{_PART})"
    r"(?::(?P<quant>[A-Za-z0-9_.-]+))?(?P<rest>[/?#].*)?"
)
_FILE = re.compile(r"(?:/(?:blob|resolve)/[^/]+/|.*show_file_info=)([^?#&]+\.gguf)", re.IGNORECASE)
_PREFERRED = ("Q8_0", "Q4_K_M", "Q4_0")


@dataclass(frozen=True)
class HubRef:
    repo: str
    quantization: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        if self.file:
            return f"huggingface.co/{self.repo}/blob/main/{self.file}"
        return f"{self.repo}:{self.quantization}" if self.quantization else self.repo

    def choose(self, paths: list[str]) -> str | None:
        """Which of a repository's GGUF files this stands for."""
        if self.file:
            first = shard_paths(PurePosixPath(self.file))[0]
            matches = (path for path in paths if f"/{path}".endswith(f"/{first}"))
            return min(matches, key=len, default=None)
        for wanted in [self.quantization] if self.quantization else _PREFERRED:
            for path in paths:
                if _plain(quantization_of(path)) == _plain(wanted):
                    return path
        return paths[0] if paths and not self.quantization else None


def _plain(quantization: str) -> str:
    return quantization.upper().removeprefix("UD-").replace("FP", "F")


def quantization_of(path: str) -> str:
    found = QUANTIZATION.findall("/".join(PurePosixPath(path).parts[-2:]))
    return str(found[-1]).upper() if found else ""


def parse_ref(name: str) -> HubRef | None:
    """Read owner/repo[:QUANT] or a huggingface.co link. None for anything else."""
    found = _REF.fullmatch(name.strip())
    if not found or "--" in found["repo"] or ".." in found["repo"]:
        return None
    if not found["site"] and (found["rest"] or found["repo"].endswith(".gguf")):
        return None  # a relative path
    file = _FILE.match(found["rest"] or "")
    quantization = found["quant"].upper() if found["quant"] else None
    return HubRef(found["repo"], quantization, unquote(file[1]) if file else None)
