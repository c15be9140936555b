"""`local-clip`: a CLIP, SigLIP or SigLIP 2 checkpoint that scores images against any texts."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pydantic import Field

from blackbox_adapt.errors import ProviderError
from blackbox_adapt.provider import Provider

from .local_options import LocalOptions

if TYPE_CHECKING:
    from torch import Tensor


class ClipOptions(LocalOptions):
    model: str = Field("google/siglip-base-patch16-224", description="A Hugging Face name or a folder.")


class LocalClip(Provider):
    """A CLIP-family model of transformers, run on this machine."""

    Options = ClipOptions
    max_texts = 2048

    def __init__(self, options: ClipOptions) -> None:
        from .local_clip_model import ClipModel

        self._model = ClipModel(options)
        self._texts: Tensor | None = None
        self.info = self._model.runner.info({}, kind="logits")

    def with_texts(self, texts: Sequence[str]) -> LocalClip:
        bound = copy.copy(self)
        bound._texts = self._model.texts.embed(texts)
        bound.info = self._model.runner.info({"texts": list(texts)}, kind="logits", labels=tuple(texts))
        return bound

    def check_classes(self, texts: Mapping[str, str]) -> None:
        self._model.texts.check(texts)

    def expect(self, images: int) -> None:
        self._model.runner.compiler.expect(images)

    def predict(self, images: Tensor) -> Tensor:
        if self._texts is None:
            raise ProviderError("local-clip has no texts to score. Call with_texts(texts) first.")
        return self._model.logits(images, self._texts)
