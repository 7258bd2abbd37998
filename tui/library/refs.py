"""References to models on the Hugging Face Hub, and the files that they select."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from tui.library.describe import model_name, shard_paths
from tui.library.info import QUANTIZATION

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
_REF = re.compile(
    rf"(?P<site>(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)?(?P<repo>{_PART}/{_PART})"
    r"(?::(?P<tag>[^:?#]+?\.(?i:gguf)|[\w.+-]+))?(?P<rest>[/?#].*)?"
)
_REPO_PATH = re.compile(
    r"/(?P<view>blob|resolve|raw|tree|commit)/(?P<revision>refs/\w+/[^/?#]+|[^/?#]+)"
    r"/?(?P<path>[^?#]*)"
)
_SHOWN_FILE = re.compile(r"[?&]show_file_info=([^?#&]+)")
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")
_PREFERRED = ("Q8_0", "Q4_K_M", "Q4_0")
MAIN = "main"


@dataclass(frozen=True)
class HubRef:
    repo: str
    tag: str | None = None  # a quantization, or another word of a file's name
    file: str | None = None
    revision: str = MAIN
    folder: str = ""  # the folder of the repository to choose from

    def __str__(self) -> str:
        revision = quote(self.revision, safe="")
        if self.file:
            return f"huggingface.co/{self.repo}/blob/{revision}/{quote(self.file)}"
        name = f"{self.repo}:{self.tag}" if self.tag else self.repo
        if self.revision == MAIN and not self.folder:
            return name
        return f"huggingface.co/{name}/tree/{revision}/{quote(self.folder)}".rstrip("/")

    def _simplest_first(self, paths: Iterable[str]) -> list[str]:
        inside = (path for path in paths if not self.folder or path.startswith(f"{self.folder}/"))
        return sorted(inside, key=lambda path: (path.count("/"), len(_stem(path)), path))

    def certain_match(self, paths: Iterable[str]) -> str | None:
        """The file that this reference selects, whatever other files the repository may have."""
        paths = self._simplest_first(paths)
        if self.file:
            return _first(paths, _first_shard(self.file).__eq__)
        if self.tag:
            return _first(
                paths, lambda path: _normalized(quantization_of(path)) == _normalized(self.tag)
            )
        return _preferred(paths)

    def choose(self, paths: Iterable[str]) -> str | None:
        """The file that this reference selects, given the repository's complete file list."""
        paths = self._simplest_first(paths)
        if found := self.certain_match(paths):
            return found
        if self.file:
            ending = f"/{_first_shard(self.file)}".lower()
            return _first(paths, lambda path: f"/{path}".lower().endswith(ending))
        if not self.tag or QUANTIZATION.fullmatch(self.tag):
            return HubRef(self.repo, f"UD-{self.tag}").certain_match(paths)
        word = re.compile(rf"(?i)(?<![^-_. /]){re.escape(self.tag)}(?![^-. /])")
        stems = {path: str(PurePosixPath(path).with_name(_stem(path))) for path in paths}
        containing = [path for path in paths if word.search(stems[path])]
        ending_with_tag = (p for p in containing if stems[p].lower().endswith(self.tag.lower()))
        return next(ending_with_tag, None) or _preferred(containing)


def _first(paths: list[str], fits: Callable[[str], bool]) -> str | None:
    return next(filter(fits, paths), None)


def _first_shard(path: str) -> str:
    return str(shard_paths(PurePosixPath(path))[0])


def _stem(path: str) -> str:
    return model_name(PurePosixPath(path))


def _preferred(paths: list[str]) -> str | None:
    ranks = [name for plain in _PREFERRED for name in (plain, f"UD-{plain}")]
    known = [path for path in paths if quantization_of(path) in ranks]
    first = paths[0] if paths else None
    return min(known, key=lambda path: ranks.index(quantization_of(path)), default=first)


def _normalized(quantization: str | None) -> str:
    return (quantization or "").upper().replace("FP", "F")


def quantization_of(path: str) -> str:
    found = QUANTIZATION.findall("/".join(PurePosixPath(path).parts[-2:]))
    return str(found[-1]).upper() if found else ""


def parse_ref(name: str) -> HubRef | None:
    """Parse owner/repo[:TAG] or a huggingface.co link. None for anything else."""
    found = _REF.fullmatch(name.strip())
    if not found or "--" in found["repo"] or ".." in found["repo"]:
        return None
    if not found["site"] and (found["rest"] or found["repo"].endswith(".gguf")):
        return None  # a relative path
    place, shown = _REPO_PATH.match(found["rest"] or ""), _SHOWN_FILE.search(found["rest"] or "")
    revision = unquote(place["revision"]) if place else MAIN
    if not _REVISION.fullmatch(revision):
        return None
    path = unquote(shown[1] if shown else place["path"] if place else "").strip("/")
    for named in (path, found["tag"] or ""):
        if named.lower().endswith(".gguf"):
            return HubRef(found["repo"], None, named, revision)
    folder, tag = path if place and place["view"] == "tree" else "", found["tag"] or ""
    tag = tag.upper() if QUANTIZATION.fullmatch(tag) else tag
    named_tag = None if tag.lower() in ("", "latest") else tag
    return HubRef(found["repo"], named_tag, None, revision, folder)
