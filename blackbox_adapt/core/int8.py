"""8-bit matrix products for transformers on x86 CPUs.

torchao 0.18 does this too, but uncompiled it took three times the CPU time on SigLIP, with twice the error.
"""

from functools import cache

import torch
from torch import Tensor, nn

from .pretrained import cpu_has, same_but_for_rounding

#: Narrower layers gain nothing from int8.
_MIN_WIDTH = 256
_SAME_WIDTH_INTEGERS = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


@cache
def weight_bits() -> int:
    """8 with VNNI, 7 with only AVX2, where pairs of products are added in 16 bits, and otherwise 0."""
    if not (cpu_has("avx2") and torch.backends.mkldnn.is_available()):
        return 0
    # The kernel is asked, not the CPU, because oneDNN can be told to leave instructions unused.
    weights = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    levels = torch.full((64, 64), 255, dtype=torch.uint8)
    product = _product(levels, weights, torch.ones(64), torch.float32)
    return 8 if (product == 64 * 127 * 127).all() else 7


class Int8Linear(nn.Module):
    """A linear layer whose input is scaled token by token, so that no image depends on its batch."""

    def __init__(self, layer: nn.Linear, input_peaks: Tensor) -> None:
        super().__init__()
        # A few input channels are far larger than the rest; the weights take half of that range.
        weight = layer.weight.float()
        balance = (weight.abs().amax(0).clamp_min(1e-6) / input_peaks.float().clamp_min(1e-3)).sqrt()
        self.balance = balance.to(layer.weight.dtype)
        weight = weight / self.balance.float()
        self.scales = weight.abs().amax(1).clamp_min(1e-12) / (2 ** (weight_bits() - 1) - 1)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().char(), None)
        self.bias = layer.weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens * self.balance
        step = _largest_magnitude(tokens).clamp_min(1e-6) / 126
        # oneDNN's fast kernel wants unsigned input; flipping the top bit adds the zero point, 128.
        levels = tokens.div_(step).round_().char().view(torch.uint8).bitwise_xor_(128)
        product = _product(levels, self.packed, self.scales, step.dtype)
        return torch.addcmul(self.bias, product, step, out=product)


def quantise(model: nn.Module, sample: Tensor, *, narrowing_too: bool = False) -> bool:
    """Switch `model` to int8 in place if that leaves its output on `sample` nearly unchanged.

    Layers that narrow their input, as the second of an MLP does, cause most of the error.
    """
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) is nn.Linear
        and min(layer.weight.shape) >= _MIN_WIDTH
        and (narrowing_too or layer.in_features <= layer.out_features)
    }
    peaks: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].ndim == 3 and inputs[0].shape[1] > 1:
            peaks[layer] = inputs[0].abs().amax((0, 1))

    hooks = [layer.register_forward_pre_hook(record) for layer in layers.values()]
    expected = model(sample).float()
    for hook in hooks:
        hook.remove()
    layers = {name: layer for name, layer in layers.items() if layer in peaks}
    for name, layer in layers.items():
        model.set_submodule(name, Int8Linear(layer, peaks[layer]))
    if layers and same_but_for_rounding(model(sample).float(), expected):
        return True
    for name, layer in layers.items():
        model.set_submodule(name, layer)
    return False


def _largest_magnitude(tokens: Tensor) -> Tensor:
    """Without their sign bit, floats are ordered as integers are, which compare several times as fast."""
    integers = _SAME_WIDTH_INTEGERS[tokens.dtype]
    unsigned = tokens.view(integers) & torch.iinfo(integers).max
    return unsigned.amax(-1, keepdim=True).view(tokens.dtype)


def _product(levels: Tensor, packed: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    """(levels - 128) @ weights * scales."""
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 128, packed, scales, zero_points, None, 1.0, 0, dtype, "none", [], ""
    )
