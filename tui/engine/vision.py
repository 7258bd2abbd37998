"""A target's sight: its projector, which loads with the first image, and the images' embeddings."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tui.decoding.caches.kv_cache import ImageDecoder
from tui.engine.events import Event, PlacedModel
from tui.engine.jobs import CancelToken, reporting
from tui.engine.kernels import OWN, STOCK
from tui.engine.loader import Loader, TargetHandle
from tui.library.info import ModelInfo
from tui.library.memory import Footprint
from tui.library.placement import projector_vram
from tui.message import images
from tui.message.parts import Image
from tui.prompt.images import embedding_ids

if TYPE_CHECKING:
    from tui.native.projector import Chunk, Embeddings, NativeProjector

_MAX_EMBEDDING_BYTES = 256 << 20
_MAX_LAYOUTS = 256
_LARGE_SIDE = 4096  # of a picture that gets as many tokens as a projector gives any


class Vision:
    """The prompt thread loads the projector and lays images out. The engine's decodes them."""

    def __init__(
        self,
        projector: ModelInfo,
        target: TargetHandle,
        loader: Loader,
        emit: Callable[[Event], None],
        on_loaded: Callable[[], None],
    ) -> None:
        self.placed: PlacedModel | None = None
        self._projector = projector
        self._target = target
        self._max_tokens = target.load.image_max_tokens
        self._loader = loader
        self._emit = emit
        self._on_loaded = on_loaded
        self._native: NativeProjector | None = None
        self._layout = functools.lru_cache(_MAX_LAYOUTS)(self._tokenize)
        # By an image's digest and a chunk's index, the least recently used first.
        self._embeddings: OrderedDict[tuple[str, int], Embeddings] = OrderedDict()

    def _loaded_projector(self) -> "NativeProjector":
        if self._native is None:
            with reporting(
                f"Loading the projector of {self._target.placed.model.label}", self._emit
            ):
                self._native = self._load()
            self._on_loaded()
        return self._native

    def _load(self) -> "NativeProjector":
        from tui.native.projector import NativeProjector

        self._projector = self._loader.current(self._projector)
        model, projector, device = self._target.native, self._projector, self._device()
        handle = self._loader.hardware.handle(device) if device else None
        choose, setting = (
            self._loader.hardware.kernels.default_for_machine,
            self._target.load.kernels,
        )
        kernels = STOCK if device else choose(setting, projector.shape.main_type)
        load = functools.partial(
            NativeProjector, Path(projector.path), model, handle, kernels == OWN
        )
        native = load(self._max_tokens)
        limit = model.batch if native.is_bidirectional else model.n_ctx // 2
        largest = max(chunk.length for chunk in native.tokenize(_LARGE_SIDE, _LARGE_SIDE))
        if largest > limit and (native.is_bidirectional or not self._max_tokens):
            native.close()
            native = load(limit)
        self._loader.require_unchanged(projector, native.close)
        size = Footprint(projector.size_bytes, 0, native.compute_bytes)
        ram, devices = (Footprint(), {device: size.total}) if device else (size, {})
        where = f"on {device or 'CPU'}"
        self.placed = PlacedModel(
            projector, projector.key, 0, where, ram, devices, ram.total, kernels
        )
        return native

    def _device(self) -> str | None:
        """The planned one, unless something else has taken its room since."""
        needed, planned = projector_vram(self._projector), self._target.placement.projector_device
        devices = self._loader.hardware.current_devices()
        return next(
            (d.name for d in devices if d.name == planned and d.usable_bytes >= needed), None
        )

    def _tokenize(self, digest: str, width: int, height: int) -> list[tuple["Chunk", list[int]]]:
        """An image's chunks with their tokens. They depend on its size, and not on its pixels."""
        chunks = self._loaded_projector().tokenize(width, height)
        identity = f"{self._projector.key} {self._max_tokens} {digest}"
        return [
            (chunk, chunk.text or embedding_ids(f"{identity} {at}", chunk.length, chunk.positions))
            for at, chunk in enumerate(chunks)
        ]

    def tokens(self, image: Image) -> list[int]:
        layout = self._layout(image.digest, image.width, image.height)
        return [token for _, tokens in layout for token in tokens]

    def decoder(self, prompt_images: Iterable[Image], cancel: CancelToken) -> ImageDecoder:
        """For the prefill of a prompt. A chunk is encoded only if its embeddings aren't kept."""
        places = {
            tokens[0]: (image, index, chunk)
            for image in prompt_images
            for index, (chunk, tokens) in enumerate(
                self._layout(image.digest, image.width, image.height)
            )
            if chunk.text is None
        }

        @functools.lru_cache(maxsize=1)
        def with_pixels(image: Image) -> list["Chunk"]:
            return self._loaded_projector().tokenize(
                image.width, image.height, images.pixels(image)
            )

        def decode(first_token: int, slot: int, position: int) -> int:
            image, index, chunk = places[first_token]
            key, native = (image.digest, index), self._loaded_projector()
            if key not in self._embeddings:
                self._keep(key, native.encode(with_pixels(image)[index], cancel.is_cancelled))
            self._embeddings.move_to_end(key)
            native.decode(
                self._target.native.sequence(slot), chunk, self._embeddings[key], position
            )
            return chunk.length

        return decode

    def _keep(self, key: tuple[str, int], embeddings: "Embeddings") -> None:
        kept = self._embeddings
        while kept and sum(e.nbytes for e in (embeddings, *kept.values())) > _MAX_EMBEDDING_BYTES:
            kept.popitem(last=False)
        kept[key] = embeddings

    def close(self) -> None:
        self._layout.cache_clear()
        self._embeddings.clear()
        if self._native:
            self._native.close()
