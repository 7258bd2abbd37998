"""What a server's clients can name: the profiles, and the library's models.

A name is only ever looked up in these lists, so no request can open a path or start a download.
"""

import asyncio
import contextlib
import difflib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tui.base.errors import DeckError, UsageError
from tui.config import layers
from tui.config.layers import Layer
from tui.engine.draft import BUILT_IN, Draft, DraftModel
from tui.library.describe import shard_paths
from tui.library.fingerprint import fingerprint
from tui.library.info import ModelInfo
from tui.session.models.embedding_names import EmbeddingNames
from tui.session.setup.home import Home
from tui.session.tasks import background

_MAX_NAME_LENGTH = 200


class NoSuchModel(UsageError):
    pass


@dataclass(frozen=True)
class Offer:
    name: str
    model: ModelInfo
    draft: Draft | None = None  # None for the model's usual one
    layer: Layer = field(default_factory=dict)  # a profile's settings


def _stamp(offer: Offer) -> list[tuple[int, ...] | None]:
    """It changes when one of the offer's files does."""

    def of(path: Path) -> tuple[int, ...] | None:
        with contextlib.suppress(OSError):
            status = path.stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
        return None

    draft = offer.draft.model if isinstance(offer.draft, DraftModel) else None
    models = filter(None, (offer.model, offer.model.projector, draft))
    return [of(shard) for model in models for shard in shard_paths(Path(model.path))]


def _full_name(offer: Offer) -> str:
    return f"{offer.name}@{fingerprint(offer.model)}"


def _names(offers: Iterable[Offer]) -> str:
    return ", ".join(offer.name for offer in offers)


class _Shelf:
    """Offers of one kind. Where a name could mean different weights, each gets its full name."""

    def __init__(self, offers: Iterable[Offer] = ()) -> None:
        """Of several with one name and the same weights, the first counts."""
        namesakes = defaultdict[str, dict[str, Offer]](dict)
        for offer in offers:
            namesakes[offer.name.casefold()].setdefault(fingerprint(offer.model), offer)
        self.offers: list[Offer] = []
        self._named = defaultdict[str, list[Offer]](list)
        self._in_repo = defaultdict[str, list[Offer]](list)
        for name, group in namesakes.items():
            for offer in group.values():
                listed = replace(offer, name=_full_name(offer)) if len(group) > 1 else offer
                self.offers.append(listed)
                self._named[name].append(listed)
                self._named[_full_name(offer).casefold()].append(listed)
                if not offer.layer and (repo := (offer.model.repo or "").casefold()):
                    for each in {repo, repo.rpartition("/")[2]}:
                        self._in_repo[each].append(listed)
        self._stamps = {offer.name: _stamp(offer) for offer in self.offers}

    def named(self, name: str) -> list[Offer]:
        return self._named.get(name.casefold()) or self._in_repo.get(name.casefold(), [])

    def is_current(self, offer: Offer) -> bool:
        return _stamp(offer) == self._stamps.get(offer.name)


def _only(name: str, offers: list[Offer]) -> Offer:
    if len({fingerprint(offer.model) for offer in offers}) > 1:
        choices = ", ".join(f"{o.name} ({Path(o.model.path).parent.name})" for o in offers)
        raise NoSuchModel(f"{name} could mean several models. Name one of them: {choices}.")
    return offers[0]


def _named_or_only(name: str, shelf: _Shelf, kind: str) -> Offer:
    named = shelf.named(name)
    if not named and len({fingerprint(offer.model) for offer in shelf.offers}) > 1:
        raise NoSuchModel(f"Name one of the {kind}: {_names(shelf.offers)}.")
    return _only(name, named or shelf.offers)


class Offers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._chat = self._embedding = self._rerankers = _Shelf()
        self._embedding_names = EmbeddingNames(home.paths.data / "embedding-names.json")
        self._scan_began = float("-inf")
        self._scan_lock = asyncio.Lock()

    async def listing(self) -> tuple[list[Offer], list[Offer]]:
        """The chat models and profiles, and the embedding models and rerankers."""
        await self._scan()
        return self._chat.offers, self._embedding.offers + self._rerankers.offers

    async def chat_model(self, name: str) -> Offer:
        return await self._looked_up(lambda: self._chat, lambda: self._chat_offer(name))

    def _chat_offer(self, name: str) -> Offer:
        if named := self._chat.named(name):
            return _only(name, named)
        name, known = name[:_MAX_NAME_LENGTH], {o.name.casefold(): o for o in self._chat.offers}
        near = [known[each] for each in difflib.get_close_matches(name.casefold(), known)]
        hint = f" Near names: {_names(near)}." if near else ""
        raise NoSuchModel(
            f"No chat model is named {name}.{hint} /v1/models lists them, and `--alias` gives the "
            "main one the name that a client insists on."
        )

    async def embedding_model(self, name: str) -> Offer:
        """Two models' vectors must never be mixed up, so a name keeps its first meaning.

        If there is only one model, a new name may be any.
        """
        name = name[:_MAX_NAME_LENGTH]
        if (meant := await background(lambda: self._embedding_names.meaning(name))) is None:
            await self._scan()
            model = self._embedding_offer(name, None).model
            meant = await background(lambda: self._embedding_names.bind(name, model))
        return await self._looked_up(
            lambda: self._embedding, lambda: self._embedding_offer(name, meant)
        )

    def _embedding_offer(self, name: str, meant: str | None) -> Offer:
        offers, named = self._embedding.offers, self._embedding.named(name)
        if not offers:
            raise NoSuchModel(
                "The library has no embedding model. Fetch one, for example with "
                "`draftdeck pull sentence-transformers/all-MiniLM-L6-v2`."
            )
        if meant is None:
            return _named_or_only(name, self._embedding, "embedding models")
        if same := [offer for offer in named or offers if fingerprint(offer.model) == meant]:
            return same[0]
        full = ", ".join(o.name if "@" in o.name else _full_name(o) for o in named or offers)
        raise NoSuchModel(
            f"The vectors for {name or 'requests with no name'} came from another model, and would "
            f"not match. For a new index, ask for {full}, or take the name out of "
            f"{self._embedding_names.path.name}."
        )

    async def reranker(self, name: str) -> Offer:
        """If there is only one, it answers to any name."""

        def find() -> Offer:
            if not self._rerankers.offers:
                raise NoSuchModel(
                    "The library has no reranker. Fetch one, as in "
                    "`draftdeck pull cross-encoder/ms-marco-MiniLM-L6-v2`."
                )
            return _named_or_only(name, self._rerankers, "rerankers")

        name = name[:_MAX_NAME_LENGTH]
        if not self._rerankers.named(name):
            await self._scan()  # it may be a new one's
        return await self._looked_up(lambda: self._rerankers, find)

    async def _looked_up(self, shelf: Callable[[], _Shelf], find: Callable[[], Offer]) -> Offer:
        """By the last scan, unless that gives nothing or a file that has changed since."""
        with contextlib.suppress(NoSuchModel):
            if shelf().is_current(offer := find()):
                return offer
        await self._scan()
        return find()

    async def _scan(self) -> None:
        """Requests that wait together share one scan."""
        asked = time.monotonic()
        async with self._scan_lock:
            if self._scan_began <= asked:
                began = time.monotonic()
                self._chat, self._embedding, self._rerankers = await background(self._read)
                self._scan_began = began

    def _read(self) -> tuple[_Shelf, _Shelf, _Shelf]:
        models = [Offer(model.name, model) for model in self._home.catalog.scan()]
        chat = (o for o in models if o.model.kind == "chat" and o.model.usable)
        embedding = (o for o in models if o.model.kind == "embedding")
        rerankers = (o for o in models if o.model.kind == "reranker")
        return _Shelf((*self._profiles(), *chat)), _Shelf(embedding), _Shelf(rerankers)

    def _profiles(self) -> Iterator[Offer]:
        """A profile is left out if it can't be read, or its target or its draft isn't on disk."""
        home = self._home
        for name in home.profiles.names():
            with contextlib.suppress(DeckError):
                layer = home.profiles.load(name)
                named = layers.build(home.config_layer, layer)
                model = home.catalog.find_moved(named.target or "")
                model.require_usable()
                draft = BUILT_IN.get(named.draft or "")
                if named.draft and not draft:
                    draft = DraftModel(home.catalog.find_moved(named.draft, True))
                yield Offer(name, model, draft, layer)
