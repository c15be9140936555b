"""From the vectors of a CLIP-like model to scores, wherever the model runs."""

import torch.nn.functional as F
from torch import Tensor


def logits(images: Tensor, texts: Tensor, scale: float, bias: float = 0.0) -> Tensor:
    """N x D image vectors and T x D text vectors of unit length -> N x T scaled cosines."""
    return F.normalize(images) @ texts.T * scale + bias
