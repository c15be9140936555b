"""Running a local vision model on 8-bit images as fast as the hardware allows."""

import logging
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from blackbox_adapt.errors import UsageError
from blackbox_adapt.pixels import calibration_cards, to_float, to_pixels
from blackbox_adapt.pretrained import Checkpoint, ModelInput, best_device, cpu_has, half_precision
from blackbox_adapt.provider import ProviderInfo

from .local_int8 import agree, quantise
from .local_options import LocalOptions

#: Below this many weights, lower precision loses accuracy and saves no time.
_SMALL_MODEL = 5_000_000
#: Compiling is taken to cost a minute and save a quarter of the time, so it pays from this many seconds on.
_LONG_RUN = 240
#: Where it is faster than the alternatives. On a CPU, int8 is.
_COMPILED_DEVICES = ("cuda",)


class Tower(nn.Module):
    """The modules that an image passes through, and the function that calls them."""

    def __init__(self, parts: list[nn.Module], function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


class Runner:
    def __init__(self, tower: Tower, model_input: ModelInput, checkpoint: Checkpoint, options: LocalOptions):
        self.device = best_device(options.device)
        on_cpu = self.device.type == "cpu"
        precision = options.precision
        has_int8 = on_cpu and cpu_has("avx512_vnni", "avx_vnni") and not options.compile
        if precision == "int8" and not has_int8:
            raise UsageError("precision=int8 needs an x86 CPU with VNNI, and no compile. Use precision=auto.")
        if precision == "auto" and sum(weights.numel() for weights in tower.parameters()) < _SMALL_MODEL:
            precision = "float32"
        self.dtype = torch.float32 if precision == "float32" else half_precision(self.device)
        self.model_input = model_input.to(self.device)
        # No gradient is taken, but torch copies a frozen weight once for each token in SigLIP's head.
        self.tower = tower.requires_grad_(True)
        tower.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batch_size = options.batch_size or (8 if on_cpu else 128)
        arithmetic = str(self.dtype).removeprefix("torch.")
        if on_cpu and self.dtype == torch.bfloat16:
            _use_exact_gelu(tower)
        if has_int8 and precision in ("auto", "int8"):
            with torch.no_grad():
                if quantise(tower, model_input(calibration_cards(model_input.size)).to(self.dtype)):
                    arithmetic += "+int8"
        self._compiled = self._compile() if options.compile else None
        self._may_compile = options.compile is None and self.device.type in _COMPILED_DEVICES
        self._identity = {
            "model": checkpoint.name,
            "revision": checkpoint.revision,
            "runtime": f"{self.device.type} {arithmetic}{' compiled' if self._compiled else ''}",
        }

    def info(self, identity: dict[str, Any], **fields: Any) -> ProviderInfo:
        return ProviderInfo(
            identity=self._identity | identity,
            image_size=self.model_input.size,
            device=str(self.device),
            max_batch=self.batch_size,
            price=0.0,
            **fields,
        )

    def expect(self, images: int) -> None:
        """Compile the model if scoring `images` would repay that."""
        if self._may_compile and images * self._seconds_an_image() > _LONG_RUN:
            self._may_compile, self._compiled = False, self._compile()

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        if self._compiled and len(pixels) == self.batch_size:
            # A CUDA graph reuses its output buffer.
            return self._compiled(pixels.to(self.device)).clone()
        return self._forward(pixels.to(self.device))

    def _forward(self, pixels: Tensor) -> Tensor:
        images = self.model_input(to_float(pixels))
        return self.tower(images.to(self.dtype, memory_format=torch.channels_last)).float()

    @torch.no_grad()
    def _compile(self) -> Callable[[Tensor], Tensor] | None:
        """Only full batches are compiled, so that one shape is ever traced."""
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        compiled = torch.compile(self._forward, mode=mode, dynamic=False)
        try:
            cards = self._cards()
            if agree(self._forward(cards), compiled(cards)):
                return compiled
            problem = "changed its scores"
        except Exception as error:
            problem = f"failed with {type(error).__name__}"
        logging.getLogger("blackbox_adapt").warning("The model runs uncompiled: torch.compile %s.", problem)
        return None

    @torch.no_grad()
    def _seconds_an_image(self) -> float:
        """0 if a full batch does not fit in memory, since smaller ones would not be compiled."""
        try:
            cards = self._cards()
            self._forward(cards).cpu()  # The first pass loads kernels.
            started = time.perf_counter()
            self._forward(cards).cpu()
        except torch.OutOfMemoryError:
            return 0.0
        return (time.perf_counter() - started) / len(cards)

    def _cards(self) -> Tensor:
        """A full batch of test images."""
        cards = to_pixels(calibration_cards(self.model_input.size))
        return cards[torch.arange(self.batch_size) % len(cards)].to(self.device)


def _use_exact_gelu(tower: nn.Module) -> None:
    """On a CPU the exact GELU is five times as fast as its tanh form, and bfloat16 hides the difference."""
    from transformers.activations import ACT2FN

    tanh_form = type(ACT2FN["gelu_pytorch_tanh"])
    for name, module in list(tower.named_modules()):
        if isinstance(module, tanh_form):
            tower.set_submodule(name, nn.GELU())
