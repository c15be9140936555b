"""What a job would send and cost, from the local half of a sample of its images."""

import math
import random
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from ..adapter import Predictor
from ..core.metrics import wilson_interval
from ..data import Item
from ..query.drift import DRIFT_CHECKS

#: It gives the share that is sent to within 5 points, 19 times in 20.
SAMPLE = 384
#: For retries and for the checks of the model, which take about 3% of a long job.
_RESERVE = 0.05


@dataclass(frozen=True)
class Estimate:
    #: Those that have no row yet, and how many of them were looked at.
    images: int
    sampled: int
    #: Those that the local head is unsure of, or that the audit takes, and the cache does not hold.
    images_to_send: int
    #: None if the price is unknown.
    cost_usd: float | None
    #: A cap that also covers the sample's error, retries, and what unfinished runs have spent.
    max_cost_usd: float | None
    #: At the rate limit; None without one.
    seconds: float | None


def estimate(predictor: Predictor, items: Sequence[Item], rate: float | None, spent: float) -> Estimate:
    if (info := predictor.preparer.info) is None or not items:
        return Estimate(len(items), len(items), 0, 0.0, 0.0, None)
    sample = [
        items[row] for row in sorted(random.Random(0).sample(range(len(items)), min(SAMPLE, len(items))))
    ]
    with closing(predictor.preparer.stream(sample)) as batches:
        share = sum(predictor.would_send(each, audited=len(items) > SAMPLE) for each in batches) / len(sample)
    expected = round(share * len(items))
    rate = rate or info.rate
    seconds = expected / rate if rate else None
    if info.price is None:
        return Estimate(len(items), len(sample), expected, None, None, seconds)
    highest = share if len(sample) == len(items) else wilson_interval(share * len(sample), len(sample))[1]
    allowed = highest * len(items) * (1 + _RESERVE) + DRIFT_CHECKS
    cost, cap = (
        round(expected * info.price, 12),
        math.ceil(round(100 * (spent + allowed * info.price), 9)) / 100,
    )
    return Estimate(len(items), len(sample), expected, cost, cap, seconds)
