"""Compiling a model for the batch sizes that recur, where that saves time."""

import logging
import time
from collections.abc import Callable

import torch
from torch import Tensor

from blackbox_adapt.core.pretrained import same_but_for_rounding

#: Compiling is taken to cost a minute and save a quarter of the time, so it pays from this many seconds on.
_LONG_RUN = 240
#: Where a model is compiled without being asked. On a CPU, int8 takes its place.
_COMPILED_DEVICES = ("cuda",)


class Compiler:
    """Calls `forward`, or its compiled form. `wanted` is the user's choice, if they made one."""

    def __init__(self, forward: Callable[[Tensor], Tensor], device: torch.device, wanted: bool | None):
        self._forward, self._device = forward, device
        self._wanted = False if wanted is None and device.type not in _COMPILED_DEVICES else wanted
        self._by_size: dict[int, Callable[[Tensor], Tensor]] = {}
        self._expected = 0

    def expect(self, images: int) -> None:
        """That many are coming, in batches like the next. A fit's step is often less than a full batch."""
        self._expected = images

    def __call__(self, pixels: Tensor) -> Tensor:
        if self._expected and len(pixels) not in self._by_size and self._worth_compiling(pixels):
            self.compile_for(pixels)
        self._expected = 0
        compiled = self._by_size.get(len(pixels))
        # A CUDA graph reuses its output buffer.
        return compiled(pixels).clone() if compiled else self._forward(pixels)

    def compile_for(self, pixels: Tensor) -> bool:
        """Whether batches like this one now run compiled. A failure is not repeated."""
        mode = "reduce-overhead" if self._device.type == "cuda" else None
        try:
            expected = self._forward(pixels)
            compiled = torch.compile(self._forward, mode=mode, dynamic=False)
            if same_but_for_rounding(compiled(pixels), expected):
                self._by_size[len(pixels)] = compiled
                return True
            problem = "changed its scores"
        except Exception as error:
            problem = f"failed with {type(error).__name__}"
        logging.getLogger("blackbox_adapt").warning("The model runs uncompiled: torch.compile %s.", problem)
        self._wanted = False
        return False

    def _worth_compiling(self, pixels: Tensor) -> bool:
        if self._wanted is not None:
            return self._wanted
        self._forward(pixels).cpu()  # The first pass loads kernels.
        started = time.perf_counter()
        self._forward(pixels).cpu()
        return (time.perf_counter() - started) * self._expected / len(pixels) > _LONG_RUN
