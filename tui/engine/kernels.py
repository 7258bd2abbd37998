"""Chooses between draftdeck's CPU kernels and llama.cpp's, for each model as it loads."""

from collections.abc import Callable
from pathlib import Path

from tui.base import files
from tui.library.info import ModelInfo
from tui.library.placement import Placement

OWN, STOCK = "own", "stock"

# draftdeck's kernels are also batch-invariant and have faster attention, so they are used unless
# llama.cpp's matrix products are clearly faster.
_MIN_RELATIVE_SPEED = 0.85


class KernelChoice:
    """Times the kernels once, and stores the result in the data folder, not the cache folder.

    The two sets of kernels round differently, so a choice that changed with each new timing would
    change replies.
    """

    def __init__(self, speeds_path: Path) -> None:
        self._speeds_path = speeds_path

    def use_own_kernels(
        self,
        model: ModelInfo,
        placement: Placement,
        fits: bool,
        setting: str,
        warn: Callable[[str], None],
    ) -> bool:
        """`fits` says whether the model fits in the free RAM, which repacking its weights needs."""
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
        """Whether draftdeck's kernels, if they run here, are the better choice for this type."""
        from gguf import GGMLQuantizationType

        from tui.native import devices, kernel_checks, kernel_library, runtime

        ggml_type = GGMLQuantizationType.__members__.get(weight_type)
        if ggml_type is None or not kernel_library.covers(ggml_type):
            return False
        processor = next(device.description for device in devices.local() if device.kind == "cpu")
        builds = f"{runtime.VERSION} {' '.join(runtime.features())}"
        key = f"{weight_type}, {processor}, {builds}"
        speeds: dict[str, float] = files.read_cache(self._speeds_path, dict[str, float]) or {}
        if key not in speeds:
            speeds[key] = round(kernel_checks.speed_over_stock(ggml_type), 2)
            files.write_cache(self._speeds_path, speeds)
        return speeds[key] >= _MIN_RELATIVE_SPEED

    def default_for_machine(self, setting: str) -> str:
        """The kernels to use when the model isn't known yet, as on a worker or in `doctor`."""
        from tui.native import kernel_checks

        if setting == STOCK or kernel_checks.problem():
            return STOCK
        return OWN if setting == OWN or self.suits("Q4_K") else STOCK
