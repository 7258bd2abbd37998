"""Choosing between our CPU kernels and llama.cpp's, for each model as it loads."""

from collections.abc import Callable
from pathlib import Path

from tui.base import files
from tui.library.info import ModelInfo
from tui.library.placement import Placement

OWN, STOCK = "own", "stock"

# Ours also bring exactness and faster attention, so llama.cpp's products have to win clearly.
_LEAST_SPEED = 0.85


class KernelChoice:
    """The two round differently, so a choice that followed each day's timings would change replies.

    That is why the timings are taken once, and kept with the data and not in the cache.
    """

    def __init__(self, kept: Path) -> None:
        self._kept = kept

    def use_own_kernels(
        self,
        model: ModelInfo,
        placement: Placement,
        fits: bool,
        setting: str,
        warn: Callable[[str], None],
    ) -> bool:
        """`fits` says whether the model can be read into the free RAM, which packing needs."""
        from tui.native import kernel_checks

        if setting == STOCK:
            return False
        obstacle = "it runs on a GPU" if placement.on_gpu else kernel_checks.problem()
        if obstacle:
            if setting == OWN:
                warn(f"{model.label} uses llama.cpp's kernels and not draftdeck's: {obstacle}.")
            return False
        if setting != OWN and not self.suits(model.shape.main_type):
            return False
        if not fits:
            warn(
                f"{model.label} is too large for the free RAM, so it is read from its file with "
                "llama.cpp's kernels. Replies may be slower, and may round differently."
            )
        return fits

    def suits(self, weight_type: str) -> bool:
        """Whether our kernels, if they work here, are the better ones for weights of this type."""
        from gguf import GGMLQuantizationType

        from tui.native import devices, kernel_checks, kernel_library, runtime

        known = GGMLQuantizationType.__members__.get(weight_type)
        if known is None or not kernel_library.covers(known):
            return False
        processor = next(device.description for device in devices.local() if device.kind == "cpu")
        builds = f"{runtime.VERSION} {' '.join(runtime.features())}"
        key = f"{weight_type}, {processor}, {builds}"
        speeds: dict[str, float] = files.read_cache(self._kept, dict[str, float]) or {}
        if key not in speeds:
            speeds[key] = round(kernel_checks.speed_over_stock(known), 2)
            files.write_cache(self._kept, speeds)
        return speeds[key] >= _LEAST_SPEED

    def default_for_machine(self, setting: str) -> str:
        """The kernels for a machine whose models aren't known yet: a worker's, or in a report."""
        from tui.native import kernel_checks

        if setting == STOCK or kernel_checks.problem():
            return STOCK
        return OWN if setting == OWN or self.suits("Q4_K") else STOCK
