"""Chooses between draftdeck's CPU kernels and llama.cpp's, for each model as it loads."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tui.base import files
from tui.library.info import ModelInfo
from tui.library.placement import Placement
from tui.store import kernel_speeds

if TYPE_CHECKING:
    from tui.native.devices import NativeDevice

OWN, STOCK = "own", "stock"

# draftdeck's kernels are also batch-invariant and have faster attention, so they are used unless
# llama.cpp's matrix products are clearly faster.
_MIN_RELATIVE_SPEED = 0.85
# A turn of a chat, by which the two are compared beside a GPU.
_PROMPT_TOKENS, _REPLY_PASSES = 512, 128
USUAL_EXPERT_SHARE = 1 / 16  # that a token uses


def _active_share_in_ram(model: ModelInfo, placement: Placement) -> float:
    """Of the weights that stay in RAM, the share that one token uses."""
    shape, cpu_layers = model.shape, placement.total_layers - placement.offloaded
    experts = sum(shape.expert_bytes[: max(placement.cpu_experts, cpu_layers)])
    dense = sum(shape.layer_bytes[:cpu_layers]) - sum(shape.expert_bytes[:cpu_layers])
    if not experts:
        return 1.0
    all_experts = model.parameters * sum(shape.expert_bytes) / model.size_bytes
    active = max(1 - (model.parameters - model.active_parameters) / all_experts, 0.01)
    return (dense + active * experts) / (dense + experts)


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
        gpu: "NativeDevice | None" = None,
        threads: int = 1,
    ) -> bool:
        """`fits` says whether the model fits in the free RAM, which repacking its weights needs."""
        from tui.native import kernel_checks

        if setting == STOCK:
            return False
        obstacle = "it runs wholly on a GPU" if placement.is_all_on_gpu else kernel_checks.problem()
        if obstacle:
            if setting == OWN:
                warn(f"{model.label} uses llama.cpp's kernels and not draftdeck's: {obstacle}.")
            return False
        if setting != OWN and not self.suits(model.shape.main_type):
            return False
        share = _active_share_in_ram(model, placement)
        if (
            setting != OWN
            and gpu
            and not self.suits_beside(gpu, model.shape.main_type, share, threads)
        ):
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

        from tui.native import kernel_checks, kernel_library

        ggml_type = GGMLQuantizationType.__members__.get(weight_type)
        if ggml_type is None or not kernel_library.covers(ggml_type):
            return False
        speed = self._stored(
            weight_type, lambda: round(kernel_checks.speed_over_stock(ggml_type), 2)
        )
        return speed >= _MIN_RELATIVE_SPEED

    def suits_beside(
        self, gpu: "NativeDevice", weight_type: str, active_share: float, threads: int
    ) -> bool:
        """Whether a turn is faster with the weights in RAM packed for draftdeck's kernels.

        Those write faster. But llama.cpp can send its unpacked weights to the GPU for a prompt.
        """
        from gguf import GGMLQuantizationType

        from tui.native import offload_timing

        ggml_type = GGMLQuantizationType[weight_type]
        measure = functools.cache(lambda: offload_timing.measure(gpu, ggml_type, threads))
        setting = f"{weight_type}, {gpu.description}, {threads} threads"
        costs = offload_timing.Costs(
            *(
                self._stored(f"{name}, {setting}", functools.partial(lambda at: measure()[at], at))
                for at, name in enumerate(offload_timing.Costs._fields)
            )
        )
        tokens = _PROMPT_TOKENS * active_share
        passes = _REPLY_PASSES * min(offload_timing.PASS_WIDTH * active_share, 1)
        own = tokens * costs.own_prefill + passes * costs.own_pass
        return own <= costs.upload + tokens * costs.gpu_prefill + passes * costs.stock_pass

    def _stored(self, what: str, measure: Callable[[], float]) -> float:
        from tui.native import devices, runtime

        processor = next(device.description for device in devices.local() if device.kind == "cpu")
        key = f"{what}, {processor}, {runtime.VERSION} {' '.join(runtime.features())}"
        speeds = kernel_speeds.read(self._speeds_path)
        if key not in speeds:
            speeds[key] = measure()
            files.write_cache(self._speeds_path, speeds)
        return speeds[key]

    def default_for_machine(self, setting: str, weight_type: str = "Q4_K") -> str:
        """The kernels for an encoder's weights, or for a model that isn't known yet."""
        from tui.native import kernel_checks

        if setting == STOCK or kernel_checks.problem():
            return STOCK
        return OWN if setting == OWN or self.suits(weight_type) else STOCK
