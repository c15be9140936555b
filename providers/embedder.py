"""What the hosted CLIP-like models share: a service gives vectors, and the provider returns scores."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from blackbox_adapt.errors import ProviderError, UsageError
from blackbox_adapt.provider import Errand, Provider, RawScores

from .endpoint import unexpected
from .remote import RemoteOptions
from .texts import bound_copy, bound_texts, note, require_distinct

if TYPE_CHECKING:
    from torch import Tensor

    from .hosted_texts import HostedTexts

#: Texts whose vectors have a greater cosine were the same tokens.
_SAME_TEXT = 0.99999


class EmbedderOptions(RemoteOptions):
    # CLIP's training ends at this scale, and SigLIP's near it, so losses behave as they do in the papers.
    logit_scale: float = Field(
        100, gt=0, description="A score is the cosine between two vectors, multiplied by this."
    )

    def identity(self, provider: str, model: str | None, **requests: Any) -> dict[str, Any]:
        """An export passes `scoring` on, so it has all that a deployment needs to get the same scores."""
        score = {"score": "logit_scale * cosine(image vector, text vector)", "logit_scale": self.logit_scale}
        return {"provider": provider, "model": model, "scoring": {"model": model, **requests, **score}}


class Embedder(Provider):
    max_texts = 2048
    texts_at_once = 1
    #: The tokens of a text that the model reads, if that is known.
    context: int | None = None

    _logit_scale: float
    _hosted: HostedTexts
    _lock: threading.RLock
    _classes: Mapping[str, str] = {}
    _vectors: Tensor | None = None

    @abstractmethod
    def embed_images(self, images: Tensor) -> Any:
        """One request's vectors, as lists."""

    @abstractmethod
    def embed_texts(self, texts: Sequence[str]) -> tuple[Any, float | None]:
        """One request's vectors, and the US dollars billed if the reply says."""

    @abstractmethod
    def text_cost(self, texts: Sequence[str]) -> float | None:
        """The most that embedding them can cost."""

    def with_texts(self, texts: Sequence[str]) -> Self:
        from .hosted_texts import HostedTexts

        bound = bound_copy(self, texts)
        bound._hosted, bound._lock = HostedTexts(bound, list(texts)), threading.RLock()
        bound._classes, bound._vectors = {}, None
        return bound

    def check_classes(self, texts: Mapping[str, str]) -> None:
        """Without the tokenizer only the vectors can tell, so the check waits for them."""
        self._classes = texts
        if self.context:
            cut = [name for name, text in texts.items() if len(text.split()) > self.context]
            note(cut, f"is cut short: the model reads only its first {self.context} tokens")

    def errands(self, *, fresh: bool = False) -> Sequence[Errand]:
        if self.info.labels is None:
            return ()
        with self._lock:
            if not (errands := self._hosted.errands(fresh)):
                self._vectors = self._distinct(self._hosted.vectors())
            return errands

    def predict(self, images: Tensor) -> RawScores:
        from .similarity import logits

        bound_texts(self)
        with self._lock:
            # The query layer has run them. A direct caller has not.
            while self._vectors is None:
                for errand in self.errands():
                    errand.run()
            texts = self._vectors
        vectors = self.matrix(self.embed_images(images), len(images))
        if vectors.shape[1] != texts.shape[1]:
            self._hosted.distrust()
            raise UsageError(
                f"{self.info.host} gave {vectors.shape[1]} values for an image, and the texts have "
                f"{texts.shape[1]}. Both must come from one model; if it has just changed, run this again."
            )
        scores = logits(vectors, texts, self._logit_scale)
        usable = vectors.isfinite().all(1) & vectors.any(1)
        if usable.all():
            return scores
        empty = ProviderError(f"{self.info.host} gave the image a vector of zeros or NaN.")
        return [row if good else empty for row, good in zip(scores.tolist(), usable, strict=True)]

    def matrix(self, vectors: Any, count: int) -> Tensor:
        import torch

        try:
            matrix = torch.tensor(vectors, dtype=torch.float32)
            if matrix.ndim == 2 and len(matrix) == count and matrix.shape[1] > 1:
                return matrix
        except (TypeError, ValueError, RuntimeError):
            pass
        raise unexpected(vectors, f"one vector of numbers for each of {count} inputs", self.secrets)

    def _distinct(self, vectors: Tensor) -> Tensor:
        if self._classes and self._vectors is None:
            rows = {text: row for row, text in enumerate(bound_texts(self))}
            own = vectors[[rows[text] for text in self._classes.values()]].double()
            first_alike = (own @ own.T > _SAME_TEXT).byte().argmax(1).tolist()
            cause = "The service gives them one vector: it may cut long texts, or not know their characters."
            require_distinct(dict(zip(self._classes, first_alike, strict=True)), cause)
        return vectors
