"""ProKeR (Bendou et al., 2025) as a baseline. It reads the model's embeddings, which bbadapt never gets."""

import hashlib
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from blackbox_adapt.core.metrics import accuracy
from blackbox_adapt.core.paths import cache_dir, write_atomically

from .replay import Replay

#: The kernel's sharpness and the ridge's penalty for each number of shots; two shots take those of one.
_SETTINGS = {1: (3.0, 0.05), 2: (3.0, 0.05), 4: (1.5, 0.05), 16: (1.7, 0.1)}


def proker(replay: Replay, rows: list[int], shots: int) -> float:
    """Test accuracy of the cosines to the class texts, plus a kernel regression on what they miss."""
    model: Any = replay.model
    train, test = _embed(model, replay.train.pixels)[rows], _embed(model, replay.test.pixels)
    texts = F.normalize(model._texts[: len(replay.train.classes)].float())
    sharpness, penalty = _SETTINGS[shots]

    def kernel(images: Tensor) -> Tensor:
        return (sharpness * (images @ train.T - 1)).exp()

    missed = F.one_hot(replay.train.targets[rows]) - train @ texts.T
    weights = torch.linalg.solve(torch.eye(len(train)) + kernel(train) / penalty, missed)
    return accuracy(test @ texts.T + kernel(test) @ weights, replay.test.targets)


def _embed(model: Any, pixels: Tensor) -> Tensor:
    key = hashlib.sha256(repr(model.info.identity).encode() + pixels.numpy().data).hexdigest()[:32]
    if not (path := cache_dir() / "derived" / f"embeddings-{key}.safetensors").exists():
        embeddings = torch.cat([model._model.runner(batch).float().cpu() for batch in pixels.split(16)])
        write_atomically(path, safetensors.torch.save({"embeddings": F.normalize(embeddings)}))
    return safetensors.torch.load_file(path)["embeddings"]
