"""The answer for one image."""

import heapq
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prediction:
    """`label` is None if the adapter abstained, or if `error` says why there is no answer."""

    name: str
    label: str | None
    confidence: float | None
    error: str | None = None
    #: Of every class, in the adapter's order. They add up to less than 1 for an unfamiliar image.
    #: Abstaining keeps them, and an error has none.
    probabilities: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    #: Whether the local head answered because the provider was down.
    fallback: bool = False

    def top(self, count: int) -> list[tuple[str, float]]:
        """The likeliest classes with their probabilities, best first."""
        return heapq.nlargest(count, self.probabilities.items(), key=lambda pair: pair[1])
