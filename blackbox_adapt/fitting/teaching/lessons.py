"""A bounded sample of the unlabelled images, and the provider's scores for those that have been sent."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ...adapter.preprocessor import apply_prompt
from ...encoders.cache import cached_features
from ...query.layer import Answers
from ..candidate import Candidate
from ..copies import shrink
from ..stages.base import Allowance, Journal
from .pool import LEAST_SAMPLE, Pool

#: The head's regressions take time as the cube of this.
MOST_TAUGHT = 3000
#: The random sample to choose from: twice what can be bought, within these bounds.
_SAMPLE_RANGE = (LEAST_SAMPLE, 5000)
#: The most files to open in search of replies that are paid for already.
_MOST_SEARCHED = 30_000


class Lessons:
    """One row for each image of the sample, and each other whose reply is cached. Pixels are not kept."""

    def __init__(self, pool: Pool, candidate: Candidate, allowance: Allowance, journal: Journal) -> None:
        assert candidate.scored is not None
        self._pool, self._training, self._prompt = pool, candidate.training, candidate.prompt
        self._space, self._allowance = candidate.scored.space, allowance
        #: Why some images could not be used.
        self.problems: list[str] = []
        least, most = _SAMPLE_RANGE
        # A provider without a say in the readout has nothing to teach.
        teaches = bool(candidate.classifier.readout.score_weight.any())
        sample = min(len(pool), max(least, min(2 * allowance.left, most))) if teaches else 0
        # What a resumed fit finds in the cache includes what it bought, which would change its choices.
        cached = journal.remember("cached", lambda: self._find_cached(sample)) if sample else []

        nothing = self._training.images.pixels[:0]
        parts = [(torch.zeros(0, dtype=torch.long), self._describe(nothing), shrink(nothing))]
        for positions, pixels in pool.read(sorted({*range(sample), *cached}), self.problems.append):
            corrected = self._training.correction(pixels)
            parts.append((positions, self._describe(corrected), shrink(corrected)))
        self._positions, self.features, self.thumbnails = (
            torch.cat(each) for each in zip(*parts, strict=True)
        )
        #: Which rows are a fair sample of the pool. Cached replies are mostly of images that were hard.
        self.sampled = self._positions < sample
        self.asked = torch.zeros_like(self.sampled)
        #: The rows that were answered, and their log scores.
        self.taught, self.scores = self._positions[:0], candidate.scored.scores[:0]
        self._ask(torch.isin(self._positions, torch.tensor(cached)).nonzero()[:, 0], allowance.ask_in_pass)
        self.free = len(self.taught)

    def names(self, rows: Tensor) -> list[str]:
        return [self._pool.items[position].name for position in self._positions[rows].tolist()]

    def buy(self, rows: Tensor) -> None:
        self._ask(rows, self._allowance.ask)

    def _ask(self, rows: Tensor, ask: Callable[[Tensor], Answers]) -> None:
        self.asked[rows] = True
        for positions, pixels in self._pool.read(self._positions[rows].tolist()):
            batch = torch.searchsorted(self._positions, positions)
            replies, answered, refused = ask(self._prompted(pixels))
            names = self.names(batch)
            self.problems += [f"{names[place]} ({cause})" for place, cause in refused.items()]
            self.taught = torch.cat([self.taught, batch[answered]])
            self.scores = torch.cat([self.scores, self._space(replies)])

    def _find_cached(self, sample: int) -> list[int]:
        found: list[int] = []
        for positions, pixels in self._pool.read(range(min(len(self._pool), _MOST_SEARCHED))):
            found += positions[self._allowance.layer.cached(self._prompted(pixels))].tolist()
            # If the whole sample has none, the rest has too few to look for.
            if len(found) >= MOST_TAUGHT or (not found and positions[-1] >= sample):
                break
        return found[:MOST_TAUGHT]

    def _describe(self, corrected: Tensor) -> Tensor:
        return cached_features(self._training.encoder, corrected, exact=self._prompt.reads_features)

    def _prompted(self, pixels: Tensor) -> Tensor:
        """Exactly what `predict` sends for these images, so that the two share their replies."""
        prompt, corrected = self._prompt, self._training.correction(pixels)
        features = self._describe(corrected) if prompt.reads_features else torch.zeros(len(pixels), 0)
        return apply_prompt(
            prompt, corrected, prompt.context(features), self._allowance.layer.provider.info.device
        )
