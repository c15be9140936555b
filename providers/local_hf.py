"""`local-hf`: any transformers image classifier, optionally cut down to what a cloud service would return."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from pydantic import Field

from blackbox_adapt.provider import Provider, RawScores

from .local_options import LocalOptions

if TYPE_CHECKING:
    from torch import Tensor


class ClassifierOptions(LocalOptions):
    model: str = Field("microsoft/resnet-50", description="A Hugging Face name or a folder.")
    top_k: int | None = Field(None, ge=1, description="Reply with only the best labels.")
    decimals: int | None = Field(None, ge=0, le=10, description="Round the scores.")


class LocalClassifier(Provider):
    """Any transformers image classifier, run on this machine."""

    Options = ClassifierOptions

    def __init__(self, options: ClassifierOptions) -> None:
        from transformers import AutoModelForImageClassification

        from blackbox_adapt.core.pretrained import Checkpoint

        from .local_runner import Runner, Tower

        checkpoint = Checkpoint.find(options.model, options.revision)
        model = checkpoint.load_model(AutoModelForImageClassification)
        tower = Tower([model], lambda images: model(pixel_values=images).logits)
        self._run = Runner(tower, checkpoint.model_input(), checkpoint, options)
        self._options = options
        self._independent = model.config.problem_type == "multi_label_classification"
        names = [model.config.id2label[index] for index in range(model.config.num_labels)]
        # ImageNet has two classes called "crane".
        uses = Counter(names)
        self._labels = [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
        cut = {"top_k": options.top_k, "decimals": options.decimals}
        self._whole = options.top_k is None and options.decimals is None
        kind = "logits" if self._whole else "confidences" if self._independent else "probabilities"
        self.info = self._run.info(cut, kind=kind, labels=self._labels)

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
