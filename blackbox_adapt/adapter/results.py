"""What a fit sent and measured. Its JSON, its table and its report are all made from this record."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ..core.metrics import Evaluation


class PartScore(BaseModel):
    """One part's accuracy: estimated from so many training images, and measured on the test images."""

    estimate: float | None
    estimate_images: int
    test: float | None = None


class RouteResults(BaseModel):
    #: The points of accuracy that the route may give up, and the confidence under which it sends an image.
    tolerance: float
    send_below: float
    #: The adapter with `--send all`, and with `--send none`.
    send_all: PartScore
    send_none: PartScore
    #: (share sent, accuracy) at other thresholds: on the test images if they were scored, else estimated.
    curve: list[tuple[float, float]]


class SuspectLabel(BaseModel):
    """A training image whose `label` may be wrong."""

    name: str
    label: str
    looks_like: str
    chance_wrong: float


class FitResults(BaseModel):
    model_config = ConfigDict(extra="forbid")

    method: str
    classes: list[str]
    #: The training images, counting each group of copies once.
    distinct_images: int | None = None
    #: By the names in `PART_NAMES`.
    parts: dict[str, PartScore]
    #: The weight of each classifier in the readout.
    sources: dict[str, float]
    provider_adds: bool | None
    #: The share of images that predicting sends: of the test images if they were scored, else estimated.
    share_sent: float
    route: RouteResults | None = None
    prompt_kept: bool
    #: What the prompt does, in words.
    moves: list[str] = []
    #: Worst first.
    suspects: list[SuspectLabel] = []
    test: Evaluation | None = None
    images_per_second: float | None
    #: The images that learning asked about, whether they were sent or cached.
    images_used: int
    steps: int
    plan: dict[str, Any]
    notes: list[str]

    #: Totals over the whole run, resumptions included.
    images_sent: int = 0
    test_images_sent: int = 0
    #: Planned images that were not sent.
    images_saved: int = 0
    cache_hits: int = 0
    #: None where the price is unknown.
    cost_usd: float | None = 0.0
    price_usd: float | None = 0.0

    def cost_per_1000(self, share_sent: float) -> float | None:
        """US dollars for 1,000 predictions; None if the price is unknown."""
        if self.price_usd is None:
            return None if share_sent else 0.0
        return round(1000 * share_sent * self.price_usd, 6)

    def as_json(self) -> dict[str, Any]:
        zero_shot = self.parts.get("zero_shot")
        return self.model_dump() | {
            "accuracy": self.test and self.test.accuracy,
            "zero_shot_accuracy": zero_shot and zero_shot.test,
            "cost_per_1000_usd": self.cost_per_1000(self.share_sent),
            "suspect_labels": [suspect.name for suspect in self.suspects],
            "test": self.test and self.test.as_json(),
        }
