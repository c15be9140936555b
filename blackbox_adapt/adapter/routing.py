"""Which images are worth sending, and a running check that this still holds."""

from __future__ import annotations

import logging
import zlib
from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ..core.metrics import wilson_interval
from ..core.wording import percent

Send: TypeAlias = Literal["unsure", "all", "none"]

#: One in so many of the images that are answered locally is also sent, once this many have been.
AUDIT_EVERY, AUDIT_AFTER = 100, 100
#: How far the disagreement must pass the fit's expectation, and the least that is worth a warning.
_ALARM_FACTOR, _LEAST_ALARM = 2, 0.02


class Route(BaseModel):
    model_config = ConfigDict(extra="forbid")

    #: An image is sent if the local head's confidence is under this. At 0, none is.
    send_below: float
    #: The share of the other images on which the fit expects that sending would change the answer.
    disagreement: float

    def unsure(self, local_probabilities: Tensor) -> Tensor:
        return local_probabilities.amax(1) < self.send_below


def audit_sample(pixels: Tensor) -> Tensor:
    """Which images an audit takes. The pixels decide, so that a repeated run finds their replies cached."""
    return torch.tensor([zlib.crc32(image.tobytes()) % AUDIT_EVERY == 0 for image in pixels.numpy()]).bool()


@dataclass
class Audit:
    """Compares the local answers to a sample of sure images with what sending them gives."""

    expected: float
    answered_locally: int = 0
    compared: int = 0
    disagreed: int = 0
    alarmed: bool = False

    @property
    def due(self) -> bool:
        """A short job is not charged for a sample that would be too small to show anything."""
        return self.answered_locally >= AUDIT_AFTER

    def compare(self, local: Tensor, sent: Tensor) -> None:
        self.compared += len(local)
        self.disagreed += int((local.argmax(1) != sent.argmax(1)).sum())
        if self.alarmed or self.disagreed < 2:
            return
        if wilson_interval(self.disagreed, self.compared)[0] > max(
            _ALARM_FACTOR * self.expected, _LEAST_ALARM
        ):
            self.alarmed = True
            logging.getLogger("blackbox_adapt").warning(
                "The provider disagrees with %d of %d sampled images that were answered locally, where the "
                "fit expected %s. These images may differ from the training images: use --send all, or fit "
                "again with some of them as --unlabelled.",
                self.disagreed,
                self.compared,
                percent(self.expected),
            )
