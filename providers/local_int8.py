"""8-bit matrix products for transformers on x86 CPUs with VNNI.

torchao 0.18 does this too, but uncompiled it took three times the CPU time on SigLIP, with twice the error.
"""

import torch
from torch import Tensor, nn

from blackbox_adapt.core.pretrained import same_but_for_rounding

#: Narrower layers gain nothing from int8.
_MIN_WIDTH = 256


class Int8Linear(nn.Module):
    """A linear layer whose input is scaled token by token, so that no image depends on its batch."""

    def __init__(self, layer: nn.Linear, input_peaks: Tensor) -> None:
        super().__init__()
        # A few input channels are far larger than the rest; the weights take half of that range.
        weight = layer.weight.float()
        balance = (weight.abs().amax(0).clamp_min(1e-6) / input_peaks.float().clamp_min(1e-3)).sqrt()
        self.balance = balance.to(layer.weight.dtype)
        weight = weight / self.balance.float()
        self.scales = weight.abs().amax(1).clamp_min(1e-12) / 127
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.packed = torch.ops.onednn.qlinear_prepack((weight / self.scales[:, None]).round().char(), None)
        self.bias = layer.weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens * self.balance
        step = tokens.abs().amax(-1, keepdim=True).clamp_min(1e-6) / 126
        # oneDNN's fast kernel wants unsigned input; flipping the top bit adds the zero point, 128.
        levels = tokens.div_(step).round_().char().view(torch.uint8).bitwise_xor_(128)
        product = torch.ops.onednn.qlinear_pointwise(
            levels,
            1.0,
            128,
            self.packed,
            self.scales,
            self.zero_points,
            None,
            1.0,
            0,
            step.dtype,
            "none",
            [],
            "",
        )
        return torch.addcmul(self.bias, product, step, out=product)


def quantise(model: nn.Module, sample: Tensor) -> bool:
    """Switch `model` to int8 in place if that leaves its output on `sample` nearly unchanged.

    Layers that narrow their input stay as they are: the MLP's second layer causes most of the error.
    """
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if type(layer) is nn.Linear and _MIN_WIDTH <= layer.in_features <= layer.out_features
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
