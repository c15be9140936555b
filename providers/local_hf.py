"""`local-hf`: a transformers or timm image classifier, optionally cut down as a cloud service would be."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from pydantic import Field

from blackbox_adapt.provider import Provider, RawScores

from .local_options import LocalOptions

if TYPE_CHECKING:
    from torch import Tensor


class ClassifierOptions(LocalOptions):
    model: str = Field("microsoft/resnet-50", description="A Hugging Face name or a folder.")
    top_k: int | None = Field(None, ge=1, description="Reply with only the best labels.")
    decimals: int | None = Field(None, ge=0, le=10, description="Round the scores.")
    check_pixels: bool = Field(True, description="Match the model's own processor, not only its settings.")


class LocalClassifier(Provider):
    """Any transformers or timm image classifier, run on this machine."""

    Options = ClassifierOptions

    def __init__(self, options: ClassifierOptions) -> None:
        from transformers import AutoModelForImageClassification

        from blackbox_adapt.core.pretrained import Checkpoint

        from .local_input import corrected_input
        from .local_runner import Runner, Tower

        checkpoint = Checkpoint.find(options.model, options.revision)
        model = checkpoint.load_model(AutoModelForImageClassification)
        tower = Tower([model], lambda images: model(pixel_values=images).logits)
        configured = checkpoint.model_input()
        corrected = corrected_input(checkpoint, configured) if options.check_pixels else None
        self._run = Runner(tower, corrected or configured, checkpoint, options)
        self._options = options
        one_logit = model.config.num_labels == 1
        self._independent = one_logit or model.config.problem_type == "multi_label_classification"
        names = [model.config.id2label[index] for index in range(model.config.num_labels)]
        # ImageNet has two classes called "crane".
        uses = Counter(names)
        self._labels = [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
        identity: dict[str, Any] = {"top_k": options.top_k, "decimals": options.decimals}
        if corrected:
            identity["pixels"] = "processor"
        self._whole = options.top_k is None and options.decimals is None
        if one_logit and not self._whole:
            identity["scores"] = "sigmoid"
        kind = "logits" if self._whole else "confidences" if self._independent else "probabilities"
        self.info = self._run.info(identity, kind=kind, labels=self._labels)

    def expect(self, images: int) -> None:
        self._run.compiler.expect(images)

    def predict(self, images: Tensor) -> RawScores:
        logits = self._run(images)
        if self._whole:
            return logits
        scores = logits.sigmoid() if self._independent else logits.softmax(1)
        values, columns = scores.topk(min(self._options.top_k or len(self._labels), len(self._labels)))
        if self._options.decimals is not None:
            values = values.cpu().double().round(decimals=self._options.decimals)
        return [
            {self._labels[column]: value for column, value in zip(*row, strict=True)}
            for row in zip(columns.tolist(), values.tolist(), strict=True)
        ]
