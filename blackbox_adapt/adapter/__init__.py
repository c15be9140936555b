"""What a fit returns: image -> prompt -> provider -> readout -> class."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..core.metrics import evaluation
from ..core.registry import as_provider
from ..data import ImageBatch, LabelledImages, load_labelled, stream_images
from ..encoders import Encoder, load_encoder
from ..errors import AdapterError, ProviderError, UsageError
from ..methods.components import make_prompt
from ..prompts import PROMPTS, NoPrompt, Prompt, PromptShape
from ..provider import Provider
from ..query.layer import QueryLayer
from ..query.meter import Meter
from ..readouts.readout import Readout
from .classifying import Classifier
from .files import Manifest, damaged, read_adapter, write_adapter
from .preprocessor import Preprocessor
from .reconnect import match, stored_provider

log = logging.getLogger("blackbox_adapt")


@dataclass(frozen=True)
class Prediction:
    """`label` is None if the adapter abstained, or if `error` says why there is no answer."""

    name: str
    label: str | None
    confidence: float | None
    error: str | None = None


@dataclass(repr=False)
class Adapter:
    manifest: Manifest
    prompt: Prompt
    encoder: Encoder
    readout: Readout
    #: The learning curve.
    history: list[dict[str, Any]] = field(default_factory=list)
    _provider: Provider | None = None

    @property
    def classes(self) -> list[str]:
        return self.manifest.classes

    @property
    def results(self) -> dict[str, Any]:
        """What the fit sent and measured, as `bbadapt fit --json` prints it."""
        return self.manifest.results

    @property
    def calls_provider(self) -> bool:
        """False if the readout gives the provider's scores no weight, so that they are not paid for."""
        return bool(self.readout.score_weight.any())

    def save(self, path: str | Path) -> None:
        write_adapter(Path(path).expanduser(), self.manifest, self._stored().state_dict(), self.history)

    @classmethod
    def load(
        cls, path: str | Path, provider: Provider | str | None = None, *, trust_code: bool = False
    ) -> Adapter:
        """Without `provider`, the one that it was fitted to is made when first needed.

        `trust_code` lets it import a prompt from the module that it names.
        """
        folder = Path(path).expanduser()
        manifest, tensors, history = read_adapter(folder)
        settings, classes = manifest.settings, len(manifest.classes)
        if manifest.prompt_kept and settings.prompt not in PROMPTS and not trust_code:
            raise AdapterError(
                f"This adapter imports {settings.prompt!r}. If you trust that, pass --trust-code."
            )
        with torch.random.fork_rng(devices=[]):
            encoder = load_encoder(manifest.encoder)
            shape = PromptShape(manifest.size, classes, encoder.width)
            prompt = make_prompt(settings, shape) if manifest.prompt_kept else NoPrompt(settings, shape)
        labels = len(manifest.provider.space.labels) if manifest.provider else 0
        features = encoder.width if len(tensors.get("readout.feature_weight", ())) else 0
        readout = Readout(labels, features, classes, pooled=manifest.readout_pooled)
        adapter = cls(manifest, prompt, encoder, readout, history)
        try:
            adapter._stored().load_state_dict(tensors)
        except RuntimeError:
            raise damaged(folder, "its weights do not fit its settings") from None
        if provider is not None:
            adapter.connect(provider)
        return adapter

    def connect(
        self, provider: Provider | str | None = None, options: Mapping[str, Any] | None = None
    ) -> Provider | None:
        """Use `provider`, or else the stored one with `options` changed."""
        record = self.manifest.provider
        if record is not None and (provider is not None or options or self._provider is None):
            self._provider = match(as_provider(provider) or stored_provider(record, options or {}), record)
        return self._provider

    def preprocessor(self) -> nn.Module:
        """uint8 N x H x W x 3 of any size -> the uint8 images to send. It calls no provider."""
        module = copy.deepcopy(Preprocessor(self.manifest.size, self.prompt, self.encoder))
        return module.cpu().eval().requires_grad_(False)

    def predict(self, images: Any, *, abstain_below: float = 0.0, **limits: Any) -> list[Prediction]:
        """Classify files, folders, PIL images or arrays. `limits` are `max_cost`, `rate` and `fresh`."""
        return list(self.stream(images, abstain_below=abstain_below, **limits))

    def stream(self, images: Any, *, abstain_below: float = 0.0, **limits: Any) -> Iterator[Prediction]:
        """`predict` in constant memory. An image that fails gets an `error`, and the others go on."""
        if not 0 <= abstain_below <= 1:
            raise UsageError(f"abstain_below must be from 0 to 1, not {abstain_below}.")
        manifest = self.manifest
        with self._classifier(**limits) as classifier:
            size = classifier.batch_size(manifest.size)
            batches = stream_images(images, size=manifest.size, depth=manifest.depth, batch_size=size)
            with closing(batches):
                for answer in classifier.classify(batches):
                    yield from self._predictions(*answer, abstain_below)

    def _predictions(
        self, batch: ImageBatch, logits: Tensor, rejected: dict[int, str], abstain_below: float
    ) -> Iterator[Prediction]:
        readable = [position for position in range(len(batch.names)) if position not in batch.errors]
        errors = batch.errors | {readable[row]: cause for row, cause in rejected.items()}
        answers = zip(*(column.tolist() for column in logits.softmax(1).max(1)), strict=True)
        for position, name in enumerate(batch.names):
            if position in errors:
                yield Prediction(name, None, None, errors[position])
            else:
                confidence, best = next(answers)
                yield Prediction(
                    name, self.classes[best] if confidence >= abstain_below else None, confidence
                )

    def load_test(self, data: Any) -> LabelledImages:
        """Labelled images as `evaluate` scores them: without any that the adapter was trained on."""
        manifest = self.manifest
        images, notes = load_labelled(
            data,
            classes=self.classes,
            size=manifest.size,
            depth=manifest.depth,
            exclude=manifest.training_digests,
        )
        for note in notes:
            log.warning("%s", note)
        return images

    def evaluate(self, data: Any, **limits: Any) -> dict[str, Any]:
        """Accuracy and the other measures on labelled images. `limits` are as in `predict`."""
        images = data if isinstance(data, LabelledImages) else self.load_test(data)
        parts: list[Tensor] = []
        refused: dict[int, str] = {}
        with self._classifier(**limits) as classifier:
            layer = classifier.layer
            # One call that the cap cannot cover sends nothing; several would pay for a part of a score.
            room = layer.meter.room("score") if layer else None
            tight = room is not None and room < len(images)
            size = len(images) if tight else classifier.batch_size(self.manifest.size)
            batches = (ImageBatch([], {}, pixels) for pixels in images.pixels.split(size))
            for _, logits, rejected in classifier.classify(batches):
                refused |= {size * len(parts) + row: cause for row, cause in rejected.items()}
                parts.append(logits)
            return evaluation(torch.cat(parts), answered(images, refused).targets, self.classes) | {
                "refused": {images.names[row]: cause for row, cause in refused.items()},
                "classes": self.classes,
                "images_sent": layer.meter.sent("score") if layer else 0,
                "cache_hits": layer.cache_hits if layer else 0,
                "cost_usd": layer.meter.cost if layer else 0.0,
            }

    @contextmanager
    def _classifier(
        self, *, max_cost: float | None = None, rate: float | None = None, fresh: bool = False
    ) -> Iterator[Classifier]:
        with ExitStack() as stack:
            layer = None
            if self.calls_provider and (provider := self.connect()):
                meter = Meter(price=provider.info.price, max_cost=max_cost)
                layer = stack.enter_context(QueryLayer(provider, meter, rate=rate, fresh=fresh))
            classifier = Classifier(self.prompt, self.encoder, self.readout, self.manifest.provider, layer)
            yield stack.enter_context(closing(classifier))

    def _stored(self) -> nn.Module:
        modules = {"prompt": self.prompt, "readout": self.readout}
        return nn.ModuleDict(modules | ({"encoder": self.encoder} if self.encoder.stored else {}))


def answered(images: LabelledImages, refused: Mapping[int, str]) -> LabelledImages:
    """The images that are left to score."""
    if len(refused) == len(images):
        raise ProviderError(f"The provider refused every image to be scored: {refused[0]}")
    return images.take([row for row in range(len(images)) if row not in refused]) if refused else images
