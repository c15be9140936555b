"""DINOv2's layers, rearranged for int8 on a CPU. They compute the same features, but for rounding."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def streamline(backbone: Any) -> None:
    """Change it in place. Its last layer then gives the class token alone."""
    layers = backbone.encoder.layer
    for layer in layers:
        # The views read patches at three quarters of the depth, which in a shallow model is the last layer.
        class_token_only = layer is layers[-1] and len(layers) > 2
        layer.attention = _Attention(layer.attention, backbone.config.num_attention_heads, class_token_only)
        # The layer itself stays, since transformers collects hidden states from it.
        layer.forward = partial(_forward, layer)


def _forward(layer: Any, tokens: Tensor, *unused: Any, **also_unused: Any) -> Tensor:
    attended = layer.attention(layer.norm1(tokens))
    tokens = tokens[:, : attended.shape[1]].addcmul(attended, layer.layer_scale1.lambda1)
    return tokens.addcmul_(layer.mlp(layer.norm2(tokens)), layer.layer_scale2.lambda1)


class _Attention(nn.Module):
    """One product gives the queries, keys and values, so that their input is converted to int8 only once."""

    def __init__(self, original: nn.Module, heads: int, class_token_only: bool) -> None:
        super().__init__()
        *projections, self.output = (each for each in original.modules() if isinstance(each, nn.Linear))
        width = self.output.in_features
        self.heads, self.queries = heads, 1 if class_token_only else None
        self.joint = nn.Linear(width, 3 * width, device="meta")
        for name in ("weight", "bias"):
            query, *others = (getattr(each, name) for each in projections)
            joined = torch.cat([query * (width // heads) ** -0.5, *others])
            setattr(self.joint, name, nn.Parameter(joined, requires_grad=False))

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.joint(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query = query[:, :, : self.queries]
        if tokens.dtype == torch.bfloat16:
            # torch's fused kernel takes twice as long on a CPU without AMX.
            mixed = (query @ key.mT).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        return self.output(mixed.transpose(1, 2).flatten(2))
