"""Classifying a repository's GGUF files as models, draft heads or auxiliary files.

File names can mislead, so a file is classified by its GGUF header. The name is the fallback when
the header isn't read or is inconclusive.
"""

import contextlib
import functools
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Literal, cast

import huggingface_hub

from tui.base.errors import DeckError
from tui.hub import client
from tui.hub.transfer import Transfer
from tui.library import feature_heads
from tui.library.describe import kind_of, shard_paths
from tui.library.header import MAX_HEADER_BYTES, BadFile, Header, read_start
from tui.library.heads import name_words, named_after, read_head_layers
from tui.library.info import HEAD_NAMES
from tui.library.projectors import fit_by_name, has_projector_name
from tui.library.refs import HubRef, quantization_of

# A "non_chat" file, such as an embedding model, is offered if the repository has nothing better.
# An "auxiliary" file, such as an importance matrix, is never offered, and nor is a projector.
# A head's role is its kind, as in `HEAD_NAMES`.
Role = Literal[
    "model", "mtp", "dspark", "dflash2", "dflash", "eagle3", "projector", "non_chat", "auxiliary"
]

_MAX_HEADER_READS = 12  # a header takes up to about 15 MB
_MAX_SIZE_RATIO = 20  # between the largest and the smallest quantization of a model
_NON_MTP_HEAD_PREFIXES = ("eagle3-", "dflash-", "dflash2-", "dspark-")


class Contents:
    def __init__(self, repo: client.Repository, transfer: Transfer) -> None:
        self._repo = repo
        self._transfer = transfer
        paths = (PurePosixPath(name) for name in sorted(repo.sizes))
        shards = (shard_paths(path) for path in paths if path.suffix.lower() == ".gguf")
        # The shards of each GGUF, keyed by its first shard. An unsplit file is its own only shard.
        self.shards = {str(names[0]): [*map(str, names)] for names in shards}

    def _size(self, first: str) -> int:
        return sum(self._repo.sizes.get(name) or 0 for name in self.shards[first])

    def _quantization_groups(self) -> list[list[str]]:
        """Group the quantizations of each model, largest first, so one header classifies all."""
        groups: dict[object, list[str]] = defaultdict(list)
        for first in sorted(self.shards, key=self._size, reverse=True):
            words = ("-".join(name_words(part)) for part in first.split("/"))
            name = (*filter(None, words), bool(quantization_of(first)))
            largest = self._size(groups[name][0]) if name in groups else 0
            too_small_for_group = largest > _MAX_SIZE_RATIO * self._size(first)
            groups[first if too_small_for_group else name].append(first)
        return list(groups.values())

    @functools.cached_property
    def _roles(self) -> dict[str, Role]:
        groups, roles = self._quantization_groups(), dict[str, Role]()
        for index, group in enumerate(groups):
            role = self._role_from_name(group[0])
            if index < _MAX_HEADER_READS and (len(groups) > 1 or role != "model"):
                role = self._role_from_header(group[0]) or role
            roles |= dict.fromkeys(group, role)
        return roles

    def _role_from_name(self, first: str) -> Role:
        path, largest = PurePosixPath(first.lower()), max(map(self._size, self.shards))
        words, small = name_words(path.name), self._size(first) < largest / 2
        if "mmproj" in words:
            return "projector"
        if "imatrix" in words and not quantization_of(first):
            return "auxiliary"
        if path.name.startswith(_NON_MTP_HEAD_PREFIXES):
            return "non_chat"  # only its header can tell whether it is a variant that runs here
        is_head = path.name.startswith("mtp-") or (path.parent.name == "mtp" and small)
        return "mtp" if is_head else "model"

    def _role_from_header(self, first: str) -> Role | None:
        self._transfer.step("Asking the hub", 0, 0)
        try:
            header = self._header(first)
        except DeckError:
            return None
        kind = kind_of(header)
        if kind in ("chat", "base"):
            return "model"
        if len(self.shards[first]) > 1 and kind != "projector":
            return None  # the kind depends on tensors that only the other shards list
        family = header.text("general.architecture")
        if kind == "draft-head" and read_head_layers(header, family):
            return "mtp"
        if kind == "draft-head" and family in feature_heads.ARCHITECTURES:
            with contextlib.suppress(BadFile):
                return cast("Role", feature_heads.read_feature_head(header, family).kind)
        if kind == "projector":
            return "projector"
        return "auxiliary" if kind == "other" else "non_chat"

    def _header(self, name: str) -> Header:
        size = client.total_size(self._repo, [name])
        url = huggingface_hub.hf_hub_url(self._repo.name, name, revision=self._repo.commit)
        start = f"0-{min(size, MAX_HEADER_BYTES) - 1}"
        with client.translate_errors(self._repo.name), client.stream(url, start) as response:
            chunks = response.iter_bytes()

            def read(count: int) -> bytes:
                data = bytearray()
                while len(data) < count and (chunk := next(chunks, b"")):
                    data += chunk
                return bytes(data)

            return read_start(read, size)

    def _with_role(self, *roles: str) -> list[str]:
        return sorted(first for first, role in self._roles.items() if role in roles)

    def candidates(self) -> list[str]:
        """The first shard of each GGUF to offer: models, else heads, else non-chat files."""
        return (
            self._with_role("model") or self._with_role(*HEAD_NAMES) or self._with_role("non_chat")
        )

    def choose(self, ref: HubRef) -> str | None:
        """The first shard of the GGUF that `ref` names, or None if there is no GGUF to offer."""
        first = ref.choose(self.shards if ref.file else self.candidates())
        if first is None and self.candidates():
            known = sorted({quantization_of(name) or name for name in self.candidates()})
            wanted = ref.file or ref.tag or f"model in {ref.folder}"
            raise DeckError(f"{ref.repo} has no {wanted}. It has {', '.join(known)}.")
        return first

    def companion_files(self, model_file: str) -> list[str]:
        """What is downloaded with a model: its draft head and its vision projector."""
        return self.head_files(model_file) + self.projector_files(model_file)

    def projector_files(self, model_file: str) -> list[str]:
        """Prefers a projector that is named after the model, and then the smallest."""
        names = filter(has_projector_name, self._with_role("projector"))
        if self._roles.get(model_file, "model") != "model":
            return []

        def rank(name: str) -> tuple[int, int]:
            words = fit_by_name(PurePosixPath(model_file).name, PurePosixPath(name).name, [])
            return -1 if words is None else words, -self._size(name)

        return self.shards.get(max(names, key=rank, default=""), [])

    def head_files(self, model_file: str) -> list[str]:
        """The files of one head for a model, of the best kind that the repository has for it."""
        if self._roles.get(model_file, "model") != "model":
            return []
        choices = (self._choose_head(model_file, self._with_role(kind)) for kind in HEAD_NAMES)
        return next(filter(None, choices), [])

    def _choose_head(self, model_file: str, heads: list[str]) -> list[str]:
        """Prefers a head that is named after the model, and one in the same quantization."""
        others = {head for other in self._with_role("model") for head in named_after(other, heads)}
        heads = named_after(model_file, heads) or [head for head in heads if head not in others]
        quantization = quantization_of(model_file).removeprefix("UD-")
        same = HubRef(self._repo.name, quantization).choose(heads)
        return self.shards.get(same or HubRef(self._repo.name).choose(heads) or "", [])
