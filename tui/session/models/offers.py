"""What a server's clients can name: the profiles, and the library's chat and embedding models.

A name is only ever looked up in these lists, so no request can open a path or start a download.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tui.base.errors import DeckError, UsageError
from tui.config import layers
from tui.config.layers import Layer
from tui.engine.draft import BUILT_IN, Draft, DraftModel
from tui.library.info import ModelInfo
from tui.session.setup.home import Home
from tui.session.tasks import background

_RESCAN_SECONDS = 10.0  # a name that isn't known causes a scan, at most this often


class NoSuchModel(UsageError):
    pass


@dataclass(frozen=True)
class Offer:
    name: str
    model: ModelInfo
    draft: Draft | None = None  # None for the model's usual one
    layer: Layer = field(default_factory=dict)  # a profile's settings


def _is_named(model: ModelInfo, name: str) -> bool:
    repo = model.repo or ""
    return name.casefold() in (
        n.casefold() for n in (model.name, repo, repo.rpartition("/")[2]) if n
    )


class Offers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._chat: dict[str, Offer] = {}  # by the name in lower case
        self._embedding: list[ModelInfo] = []
        self._scanned_at: float | None = None
        self._scan_lock = asyncio.Lock()

    async def listing(self) -> tuple[list[Offer], list[ModelInfo]]:
        """The chat models and profiles, and the embedding models."""
        await self._scan(unless_within=0)
        return list(self._chat.values()), self._embedding

    async def chat_model(self, name: str) -> Offer | None:
        def find() -> Offer | None:
            models = (offer for offer in self._chat.values() if not offer.layer)
            by_repo = next((offer for offer in models if _is_named(offer.model, name)), None)
            return self._chat.get(name.casefold(), by_repo)

        if find() is None:
            await self._scan(_RESCAN_SECONDS)
        return find()

    async def embedding_model(self, name: str) -> ModelInfo:
        """Any name will do if there is only one. Two models' vectors must never be mixed up."""
        if not any(_is_named(model, name) for model in self._embedding):
            await self._scan(_RESCAN_SECONDS if self._embedding else 0)
        named = [model for model in self._embedding if _is_named(model, name)]
        if named or len(self._embedding) == 1:
            return (named or self._embedding)[0]
        if not self._embedding:
            raise NoSuchModel(
                "The library has no embedding model. Fetch one, for example with "
                "`draftdeck pull sentence-transformers/all-MiniLM-L6-v2`."
            )
        names = ", ".join(model.name for model in self._embedding)
        raise NoSuchModel(f"Name one of the embedding models: {names}.")

    async def _scan(self, unless_within: float) -> None:
        async with self._scan_lock:
            if self._scanned_at is None or time.monotonic() >= self._scanned_at + unless_within:
                self._chat, self._embedding = await background(self._read)
                self._scanned_at = time.monotonic()

    def _read(self) -> tuple[dict[str, Offer], list[ModelInfo]]:
        models = list(self._home.catalog.scan())
        chat_models = (Offer(m.name, m) for m in models if m.kind == "chat" and m.usable)
        offers: dict[str, Offer] = {}
        for offer in (*self._profiles(), *chat_models):
            offers.setdefault(offer.name.casefold(), offer)
        return offers, [model for model in models if model.kind == "embedding"]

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
