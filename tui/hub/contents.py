"""What a repository's GGUF files are: models, their heads, or side files.

A name can mislead, so the start of a file is read. Its name decides only where that fails.
"""

import functools
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Literal

import huggingface_hub

from tui.base.errors import DeckError
from tui.hub import client
from tui.hub.transfer import Transfer
from tui.library.describe import kind_of, shard_paths
from tui.library.header import MAX_HEADER_BYTES, Header, read_start
from tui.library.heads import name_words, named_after, read_head_layers
from tui.library.refs import HubRef, quantization_of

# A "rare" file can't chat, but may be all that a repository is for. A "side" file never is.
Role = Literal["model", "head", "rare", "side"]

_MOST_READS = 12  # a header takes up to about 15 MB
_WIDEST_SPREAD = 20  # between the sizes of one model's quantizations
_OTHER_HEADS = ("eagle3-", "dflash-", "dspark-")


class Contents:
    def __init__(self, repo: client.Repository, transfer: Transfer) -> None:
        self._repo = repo
        self._transfer = transfer
        paths = (PurePosixPath(name) for name in sorted(repo.sizes))
        shards = (shard_paths(path) for path in paths if path.suffix.lower() == ".gguf")
        self.files = {str(names[0]): [*map(str, names)] for names in shards}  # by the first

    def _size(self, first: str) -> int:
        return sum(self._repo.sizes.get(name) or 0 for name in self.files[first])

    def _groups(self) -> list[list[str]]:
        """The quantizations of one thing need only one look. The largest of each comes first."""
        groups: dict[object, list[str]] = defaultdict(list)
        for first in sorted(self.files, key=self._size, reverse=True):
            words = ("-".join(name_words(part)) for part in first.split("/"))
            name = (*filter(None, words), bool(quantization_of(first)))
            apart = name in groups and self._size(groups[name][0]) > _WIDEST_SPREAD * self._size(
                first
            )
            groups[first if apart else name].append(first)
        return list(groups.values())

    @functools.cached_property
    def _roles(self) -> dict[str, Role]:
        groups, roles = self._groups(), dict[str, Role]()
        for index, group in enumerate(groups):
            role = self._by_name(group[0])
            if index < _MOST_READS and (len(groups) > 1 or role != "model"):
                role = self._by_header(group[0]) or role
            roles |= dict.fromkeys(group, role)
        return roles

    def _by_name(self, first: str) -> Role:
        path, largest = PurePosixPath(first.lower()), max(map(self._size, self.files))
        words, small = name_words(path.name), self._size(first) < largest / 2
        if "mmproj" in words or ("imatrix" in words and not quantization_of(first)):
            return "side"
        if path.name.startswith(_OTHER_HEADS):
            return "rare"
        is_head = path.name.startswith("mtp-") or (path.parent.name == "mtp" and small)
        return "head" if is_head else "model"

    def _by_header(self, first: str) -> Role | None:
        self._transfer.step("Asking the hub", 0, 0)
        try:
            header = self._header(first)
        except DeckError:
            return None
        kind = kind_of(header)
        if kind in ("chat", "base"):
            return "model"
        if len(self.files[first]) > 1 and kind != "projector":
            return None  # the other shards hold tensors that would tell
        if kind == "draft-head" and read_head_layers(header, header.text("general.architecture")):
            return "head"
        return "side" if kind in ("projector", "other") else "rare"

    def _header(self, name: str) -> Header:
        size = client.total_size(self._repo, [name])
        url = huggingface_hub.hf_hub_url(self._repo.name, name, revision=self._repo.commit)
        start = f"0-{min(size, MAX_HEADER_BYTES) - 1}"
        with client.explained(self._repo.name), client.stream(url, start) as response:
            chunks = response.iter_bytes()

            def read(count: int) -> bytes:
                data = bytearray()
                while len(data) < count and (chunk := next(chunks, b"")):
                    data += chunk
                return bytes(data)

            return read_start(read, size)

    def _with(self, role: Role) -> list[str]:
        return sorted(first for first, found in self._roles.items() if found == role)

    def builds(self) -> list[str]:
        """What the repository is for, by first files."""
        return self._with("model") or self._with("head") or self._with("rare")

    def choose(self, ref: HubRef) -> str | None:
        """The file that is meant. None if there is no GGUF to choose from."""
        first = ref.choose(self.files if ref.file else self.builds())
        if first is None and self.builds():
            known = sorted({quantization_of(name) or name for name in self.builds()})
            wanted = ref.file or ref.tag or f"model in {ref.folder}"
            raise DeckError(f"{ref.repo} has no {wanted}. It has {', '.join(known)}.")
        return first

    def head_for(self, build: str) -> list[str]:
        """The files of a model's MTP head, in the same quantization if there is a choice."""
        heads = self._with("head")
        if self._roles.get(build, "model") != "model":
            return []
        others = {head for other in self._with("model") for head in named_after(other, heads)}
        heads = named_after(build, heads) or [head for head in heads if head not in others]
        same = HubRef(self._repo.name, quantization_of(build).removeprefix("UD-")).choose(heads)
        return self.files.get(same or HubRef(self._repo.name).choose(heads) or "", [])
