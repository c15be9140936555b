"""What a fit returns: image -> prompt -> provider -> readout -> class."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor, nn

from ..core.class_names import comparable
from ..core.registry import as_provider
from ..corrections import Correction
from ..data import LabelledImages, load_labelled
from ..encoders import Encoder
from ..errors import AdapterError, UsageError
from ..methods.components import make_prompt
from ..prompts import PROMPTS, NoPrompt, Prompt, PromptShape
from ..provider import Provider
from ..readouts.familiarity import Familiarity
from ..readouts.readout import Readout
from .bundle import Bundle, bundle_models
from .connection import CappedConnection
from .fallback import PATIENCE_SECONDS, Fallback, OnOutage
from .files import Manifest, damaged, read_adapter, write_adapter
from .prediction import Prediction
from .predictor import Predictor
from .preprocessor import Preprocessor
from .reconnect import chosen_device, is_familiar, match, stored_provider
from .routing import Send

log = logging.getLogger("blackbox_adapt")


@dataclass(repr=False)
class Adapter:
    manifest: Manifest
    #: The two parts of the prompt: what comes before the local encoder, and what comes after it.
    correction: Correction
    prompt: Prompt
    encoder: Encoder
    readout: Readout
    #: The learning curve.
    history: list[dict[str, Any]] = field(default_factory=list)
    _provider: Provider | None = None
    _bundle: Bundle = field(default_factory=Bundle)
    #: What answers when an image is not sent, if the readout cannot do without the provider's scores.
    local_head: Readout | None = None
    familiarity: Familiarity | None = None

    @property
    def classes(self) -> list[str]:
        """Strings, of which one such as "7" also equals the number 7."""
        return [comparable(name) for name in self.manifest.classes]

    @property
    def results(self) -> dict[str, Any]:
        """What the fit sent and measured, as `bbadapt fit --json` prints it."""
        return self.manifest.results.as_json() if self.manifest.results else {}

    @property
    def calls_provider(self) -> bool:
        """False if, unless told otherwise, it sends no image: the provider adds too little to pay for."""
        return self.sends()

    def sends(self, send: Send | None = None) -> bool:
        """Whether predicting with this `send` calls the provider. Raises if the adapter cannot do that."""
        if send not in (None, *get_args(Send)):
            raise UsageError(f"send must be unsure, all or none, not {send!r}.")
        route = self.manifest.route
        if not self.readout.score_weight.any():
            return False
        if send == "none" and not self.local_head:
            raise UsageError(
                "This adapter has no local classifier, so it cannot answer without its provider. "
                "Fit again with the default method and encoder."
            )
        if send == "unsure" and not route:
            raise UsageError(
                "This adapter has no route, so it must send every image. A route takes the default method "
                "and encoder, and three labelled images a class or some unlabelled ones."
            )
        return send == "all" or (send != "none" and (not route or route.send_below > 0))

    @torch.no_grad()
    def probabilities(self, features: Tensor, scores: Tensor | None = None) -> Tensor:
        """The readout's from the provider's log `scores`, or without them the local head's."""
        classifier = self.readout if scores is not None else self.local_head or self.readout
        if scores is None:
            scores = torch.zeros(len(features), len(classifier.score_weight))
        probabilities = classifier(scores, features).softmax(1)
        return self.familiarity.temper(probabilities, features) if self.familiarity else probabilities

    def tensors(self) -> dict[str, Tensor]:
        """Everything that was learned, as `weights.safetensors` holds it."""
        return self._stored().state_dict()

    def save(self, path: str | Path, *, with_models: bool = False) -> None:
        """`with_models` adds the pretrained models that it runs, for a machine with no model hub."""
        folder = Path(path).expanduser()
        write_adapter(folder, self.manifest, self.tensors(), self.history)
        if with_models:
            bundle_models(self, folder)

    @classmethod
    def load(
        cls, path: str | Path, provider: Provider | str | None = None, *, trust_code: bool = False
    ) -> Adapter:
        """Without `provider`, the one that it was fitted to is made when first needed.

        `trust_code` lets it import the prompt's module and download the encoder that it names.
        """
        folder = Path(path).expanduser()
        manifest, tensors, history = read_adapter(folder)
        settings, classes, bundle = manifest.settings, len(manifest.classes), Bundle.read(folder)
        if manifest.prompt_kept and settings.prompt not in PROMPTS and not trust_code:
            raise AdapterError(
                f"This adapter imports {settings.prompt!r}. If you trust that, pass --trust-code."
            )
        spec = bundle.encoder(manifest.encoder)
        if not (trust_code or is_familiar(spec)):
            raise AdapterError(
                f"This adapter would download the model {spec.name!r}. If you trust that, pass --trust-code."
            )
        only_corrects = not any(name.startswith("prompt.") for name in tensors) and any(
            name.startswith("correction.") for name in tensors
        )
        with torch.random.fork_rng(devices=[]):
            encoder = bundle.load_encoder(manifest.encoder)
            shape = PromptShape(manifest.size, classes, encoder.width)
            learned = manifest.prompt_kept and not only_corrects
            prompt = make_prompt(settings, shape) if learned else NoPrompt(settings, shape)
        labels = len(manifest.provider.space.labels) if manifest.provider else 0
        features = encoder.width if len(tensors.get("readout.feature_weight", ())) else 0
        readout = Readout(labels, features, classes, pooled=manifest.readout_pooled)
        adapter = cls(manifest, Correction(), prompt, encoder, readout, history, _bundle=bundle)
        if "local_head.bias" in tensors:
            adapter.local_head = Readout(0, encoder.width, classes)
        if "familiarity.mean" in tensors and encoder.width:
            adapter.familiarity = Familiarity(encoder.views)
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
            if provider is None and "model" not in (options or {}):
                record = self._bundle.provider(record)
            self._provider = match(as_provider(provider) or stored_provider(record, options or {}), record)
        if self._provider:
            self.encoder.device = chosen_device(self._provider)
        return self._provider

    def preprocessor(self) -> nn.Module:
        """uint8 N x H x W x 3 of any size -> the uint8 images to send. It calls no provider."""
        module = copy.deepcopy(Preprocessor(self.manifest.size, self.correction, self.prompt, self.encoder))
        return module.cpu().eval().requires_grad_(False)

    def predictor(
        self,
        *,
        max_cost: float | None = None,
        rate: float | None = None,
        fresh: bool = False,
        send: Send | None = None,
        on_outage: OnOutage = "stop",
        spending: str | Path | None = None,
    ) -> Predictor:
        """For many calls under one cap. `fresh` asks the provider again instead of reading the cache.

        `send` says which images go to the provider: "unsure", "all" or "none". The default is "unsure",
        or "all" for an adapter without a route. With `on_outage="local"`, the local classifier answers
        while the provider is down. `spending` is a file that keeps the count, so that the cap outlives the
        process.
        """
        if on_outage not in get_args(OnOutage):
            raise UsageError(f"on_outage must be stop or local, not {on_outage!r}.")
        fallback, patience = None, math.inf
        if on_outage == "local":
            self.sends("none")
            fallback, patience = Fallback(), PATIENCE_SECONDS
        record, route = self.manifest.provider, None if send == "all" else self.manifest.route
        if not (self.sends(send) and record and (provider := self.connect())):
            return Predictor(self, None)
        ledger = None if spending is None else Path(spending).expanduser().absolute()
        connection = CappedConnection(provider, record, max_cost, rate, fresh, patience, ledger)
        return Predictor(self, connection, route, fallback)

    def predict(self, images: Any, *, abstain_below: float = 0.0, **options: Any) -> list[Prediction]:
        """Classify files, folders, PIL images or arrays. `options` are those of `predictor`."""
        return list(self.stream(images, abstain_below=abstain_below, **options))

    def stream(self, images: Any, *, abstain_below: float = 0.0, **options: Any) -> Iterator[Prediction]:
        """`predict` in constant memory. An image that fails gets an `error`, and the others go on."""
        with self.predictor(**options) as predictor:
            yield from predictor.stream(images, abstain_below=abstain_below)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Accuracy and the other measures on labelled images. `options` are those of `predictor`."""
        with self.predictor(**options) as predictor:
            return predictor.evaluate(data)

    def load_test(self, data: Any) -> LabelledImages:
        """Labelled images as `evaluate` scores them: without any that the adapter was trained on."""
        manifest = self.manifest
        images, notes = load_labelled(
            data,
            classes=self.classes,
            size=manifest.size,
            decoding=manifest.decoding,
            exclude=manifest.training_digests,
        )
        for note in notes:
            log.warning("%s", note)
        return images

    def _stored(self) -> nn.Module:
        encoder = self.encoder if self.encoder.stored else None
        modules: dict[str, nn.Module | None] = {
            "correction": self.correction,
            "prompt": self.prompt,
            "readout": self.readout,
            "encoder": encoder,
        }
        modules |= {"local_head": self.local_head, "familiarity": self.familiarity}
        return nn.ModuleDict({name: module for name, module in modules.items() if module is not None})
