"""Running a local vision model on 8-bit images as fast as the hardware allows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from blackbox_adapt.core.int8 import quantise, weight_bits
from blackbox_adapt.core.pixels import calibration_cards, to_float, to_pixels
from blackbox_adapt.core.pretrained import Checkpoint, ModelInput, best_device, half_precision
from blackbox_adapt.errors import UsageError
from blackbox_adapt.provider import ProviderInfo

from .local_compiler import Compiler
from .local_options import LocalOptions

#: Below this many weights, lower precision loses accuracy and saves no time.
_SMALL_MODEL = 5_000_000


class Tower(nn.Module):
    """The modules that an image passes through, and the function that calls them."""

    def __init__(self, parts: list[nn.Module], function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.function = function

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


class Runner:
    @torch.no_grad()
    def __init__(self, tower: Tower, model_input: ModelInput, checkpoint: Checkpoint, options: LocalOptions):
        self.device = best_device(options.device)
        on_cpu = self.device.type == "cpu"
        precision = options.precision
        has_int8 = on_cpu and weight_bits() == 8 and not options.compile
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
        cards = calibration_cards(model_input.size).to(self.device)
        if has_int8 and precision in ("auto", "int8") and quantise(tower, model_input(cards).to(self.dtype)):
            arithmetic += "+int8"
        self.compiler = Compiler(self._forward, self.device, options.compile)
        if options.compile:
            full_batch = to_pixels(cards)[torch.arange(self.batch_size) % len(cards)]
            arithmetic += " compiled" if self.compiler.compile_for(full_batch) else ""
        self._identity = {
            "model": checkpoint.name,
            "revision": checkpoint.revision,
            "runtime": f"{self.device.type} {arithmetic}",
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

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        return self.compiler(pixels.to(self.device))

    def _forward(self, pixels: Tensor) -> Tensor:
        images = self.model_input(to_float(pixels))
        return self.tower(images.to(self.dtype, memory_format=torch.channels_last)).float()


def _use_exact_gelu(tower: nn.Module) -> None:
    """On a CPU the exact GELU is five times as fast as its tanh form, and bfloat16 hides the difference."""
    from transformers.activations import ACT2FN

    tanh_form = type(ACT2FN["gelu_pytorch_tanh"])
    for name, module in list(tower.named_modules()):
        if isinstance(module, tanh_form):
            tower.set_submodule(name, nn.GELU())
