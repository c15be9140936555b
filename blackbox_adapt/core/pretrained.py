"""Loading transformers checkpoints for local providers and encoders: device, precision, revision."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UsageError

T = TypeVar("T")


def best_device(wanted: str = "auto") -> torch.device:
    if wanted == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=wanted).device
    except (RuntimeError, AssertionError, ImportError):
        raise UsageError(f"Device {wanted!r} is not available here. Use auto, cpu, cuda or mps.") from None


def cpu_has(*features: str) -> bool:
    return any(torch.cpu.get_capabilities().get(feature) for feature in features)


def half_precision(device: torch.device) -> torch.dtype:
    """The 16-bit type that `device` computes natively, else float32."""
    if device.type != "cpu":
        return torch.float16
    # oneDNN can be told to leave those instructions unused.
    native = cpu_has("avx512_bf16", "amx_bf16") and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def same_but_for_rounding(outputs: Tensor, expected: Tensor) -> bool:
    """Whether a faster way of running a model still gives its N x D outputs."""
    return bool(F.cosine_similarity(outputs, expected).mean() > 0.995)


def within_memory(work: Callable[[int], T], batch_size: int) -> tuple[T, int]:
    """`work(batch_size)`, halving the batch until it fits the device, and the size that did."""
    while batch_size > 1:
        with suppress(torch.OutOfMemoryError):
            return work(batch_size), batch_size
        batch_size = (batch_size + 1) // 2
    return work(1), 1


class ModelInput(nn.Module):
    """Float N x 3 x H x W pixels from 0 to 1 -> a model's input: the whole image, never a crop."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int, mean: Any, std: Any, *, bgr: bool = False) -> None:
        super().__init__()
        self.size, self.bgr = size, bgr
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-2:] != (self.size, self.size):
            images = F.interpolate(images, size=(self.size, self.size), mode="bilinear", antialias=True)
        return ((images.flip(1) if self.bgr else images) - self.mean) / self.std


@dataclass(frozen=True)
class Checkpoint:
    """A model on the Hugging Face Hub or in a folder. Its `revision` names exact weights."""

    name: str
    revision: str
    config: Any

    @classmethod
    def find(cls, name: str, revision: str | None = None) -> Checkpoint:
        from transformers import AutoConfig
        from transformers.utils import cached_file

        with _loading(name):
            if (folder := Path(name).expanduser()).is_dir():
                name, found = str(folder.resolve()), _folder_digest(folder)
                if revision not in (None, found):
                    raise UsageError(f"The model in {name} has changed since revision {revision}. Fit again.")
                return cls(name, found, AutoConfig.from_pretrained(name, trust_remote_code=False))
            # The hub's cache keeps files in a folder named after their commit.
            commit = Path(cached_file(name, "config.json", revision=revision)).parent.name
            return cls(
                name, commit, AutoConfig.from_pretrained(name, revision=commit, trust_remote_code=False)
            )

    def load(self, loader: Any, **arguments: Any) -> Any:
        """`loader.from_pretrained` at this revision, never running code that came with the model."""
        with _loading(self.name):
            return loader.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **arguments
            )

    def load_model(self, loader: Any, **arguments: Any) -> Any:
        """The float32 model, frozen. transformers would fill missing weights with random ones."""
        model, report = self.load(loader, dtype=torch.float32, output_loading_info=True, **arguments)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise UsageError(
                f"Model {self.name!r} has no weights for {missing[0]}. Name one trained for this job."
            )
        return model.eval().requires_grad_(False)

    def model_input(self, size: int | None = None) -> ModelInput:
        """The checkpoint's own normalisation, at its own size unless `size` is given."""
        from transformers import ImageProcessingMixin

        if timm := getattr(self.config, "pretrained_cfg", None):
            return ModelInput(size or timm["input_size"][-1], timm["mean"], timm["std"])
        with _loading(self.name):
            saved, _ = ImageProcessingMixin.get_image_processor_dict(self.name, revision=self.revision)
        vision = getattr(self.config, "vision_config", self.config)
        side = (
            size or getattr(vision, "image_size", None) or saved.get("crop_size") or saved.get("size") or 224
        )
        if isinstance(side, dict):
            side = side.get("height") or side["shortest_edge"]
        elif not isinstance(side, int):
            side = side[0]
        if not saved.get("do_normalize", True):
            return ModelInput(side, 0.0, 1.0)
        return ModelInput(side, saved.get("image_mean", 0.5), saved.get("image_std", 0.5))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silence transformers' reports, and turn its many ways of failing into one line."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and re.search(
            "timm|torchvision", f"{error} {error.__cause__}", re.I
        ):
            raise UsageError(
                f"Model {name!r} needs the `timm` extra: run `pip install timm`. It installs torchvision, "
                "which must come from the same place as torch."
            ) from error
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UsageError(
            f"Cannot load model {name!r}: give a Hugging Face name that you can reach, or a folder. ({cause})"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _folder_digest(folder: Path) -> str:
    digests = {}
    for path in sorted(folder.iterdir()):
        if path.suffix in (".safetensors", ".bin", ".json"):
            with path.open("rb") as file:
                digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:40]
