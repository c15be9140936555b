"""A data set with the model's scores for every image, so that many fits cost one pass of the model."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blackbox_adapt import Provider, from_function, plan_fit
from blackbox_adapt.data import LabelledImages
from blackbox_adapt.data.loading import digest
from blackbox_adapt.query.layer import QueryLayer
from blackbox_adapt.query.meter import Meter

from . import common

ROUTING_SETS = ("cars", "logos", "food10", "dtd10", "trashnet", "eurosat")


@dataclass
class Replay:
    train: LabelledImages
    test: LabelledImages
    #: With the classes' texts and the probes bound to it.
    model: Provider
    scores: dict[str, Tensor]

    @classmethod
    def of(cls, folder: Path, model: Provider) -> "Replay":
        job = plan_fit(model, folder, labels=common.labels_file(folder), method="none", encoder="none")
        assert job.provider is not None and job.task.test is not None
        replay = cls(job.task.train, job.task.test, job.provider, {})
        for images in (replay.train, replay.test):
            replay.scores |= dict(zip(images.digests(), replay.ask(images.pixels), strict=True))
        return replay

    @property
    def texts(self) -> dict[str, str]:
        return dict(zip(self.train.classes, self.model.info.labels or (), strict=False))

    def ask(self, pixels: Tensor) -> Any:
        with QueryLayer(self.model, Meter(price=0)) as layer:
            return layer.ask(pixels)

    def lookup(self, pixels: Tensor) -> Tensor:
        digests = list(map(digest, pixels))
        # A fit's test cards are in no data set.
        return (
            torch.stack([self.scores[each] for each in digests])
            if self.scores.keys() >= {*digests}
            else self.ask(pixels)
        )

    def provider(self, shorten: Callable[[Tensor, list[str]], Any] | None = None) -> Provider:
        """One with no reply in the cache, so that a fit pays for all it asks. `shorten` cuts replies."""
        labels, name = list(self.model.info.labels or ()), f"replay {uuid.uuid4()}"
        if shorten:
            return from_function(lambda pixels: shorten(self.lookup(pixels), labels), name=name)
        return from_function(self.lookup, name=name, kind="logits", labels=labels)

    def draw(self, shots: int, seed: int) -> tuple[list[int], list[int]]:
        """Rows of the training images: the shots, and the rest."""
        order = np.random.default_rng(seed).permutation(len(self.train)).tolist()
        targets = self.train.targets.tolist()
        members = [[row for row in order if targets[row] == each] for each in range(len(self.train.classes))]
        return [row for rows in members for row in rows[:shots]], [
            row for rows in members for row in rows[shots:]
        ]


def pair(images: LabelledImages) -> tuple[list[np.ndarray], list[str]]:
    return list(images.pixels.numpy()), [images.classes[target] for target in images.targets.tolist()]
