"""Finding the correction that all images share: free proposals, a paid race, and a check on other images."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...corrections import Correction, Step
from ...proposals import Proposer
from ...proposals.guesses import zooms_out
from ..candidate import ScoredPass, TrainingSet
from ..classifiers import blended
from ..judge import BEYOND_SEARCH, CLEAR, EVEN, LIKELY
from ..readers import LabelMapper
from ..splits import Splits
from ..stages.base import Allowance
from .race import Race

#: The most images that are spent before any correction looks likely to help the adapter.
_ON_A_HUNCH = 300
_GUESSES = 3
#: The images that confirm a correction: the fewest that can, and the most that are sent.
_LEAST_CHECKED, _MOST_CHECKED = 5, 48
#: The most images that a trial of the local head is fitted to.
_MOST_DESCRIBED = 256


@dataclass
class Search:
    training: TrainingSet
    clean: ScoredPass
    splits: Splits
    mapper: LabelMapper
    allowance: Allowance
    #: Whether the adapter will hear the local head as well as the provider.
    with_readout: bool
    seed: int

    def __post_init__(self) -> None:
        self._race = Race(
            self.training, self.clean, self.splits.learn, self.mapper, self.allowance, self.seed
        )
        self._checking, self._nothing = self._race.readable(self.splits.check)[:_MOST_CHECKED], Correction()
        #: The first steps of each finalist, which the local head sees too.
        self._shared: dict[Correction, tuple[Step, ...]] = {self._nothing: ()}
        self._local_logits: dict[tuple[Step, ...], Tensor] = {}

    def run(self) -> tuple[Correction, Correction]:
        """The steps for both models, and further ones for the provider alone.

        Both are empty unless images that had no part in the choice confirm it.
        """
        best = self._choose() if len(self._checking) >= _LEAST_CHECKED else self._nothing
        if not (best and self._confirmed(best)):
            best = self._nothing
        shared = self._shared[best]
        return Correction(*shared), Correction(*best.steps[len(shared) :])

    def _choose(self) -> Correction:
        race, training, learn = self._race, self.training, self.splits.learn
        proposer = Proposer(
            training.images.pixels[learn], training.labels.take(learn), training.encoder.glance
        )
        best = base = self._nothing
        self._limit_race(_ON_A_HUNCH)
        if repair := race.favourite(proposer.repairs()):
            if self._final([repair], best):
                best = base = repair
            elif not race.price(repair, race.rows) and not race.beats(best, repair, race.rows, LIKELY):
                # One fault may hide the gain from repairing another.
                base = repair
        for _ in range(_GUESSES):
            if best and self._all_right(best):
                break
            guesses, seeded = proposer.guesses(base)
            if not (winner := self._final(race.finalists(guesses, base, seeded), best)):
                break
            best = base = winner
            if not self._evident(best, self._nothing):
                break
        return self._pruned(best, repair.steps) if repair and best is not repair else best

    def _pruned(self, best: Correction, repairs: tuple[Step, ...]) -> Correction:
        """Take back repairs that a later guess shows to be mistaken, as darkening a negative is."""
        race, rows = self._race, self._race.rows
        judge = self.training.judge.on(rows)
        for doubted in [repairs, *((step,) for step in reversed(repairs) if len(repairs) > 1)]:
            shorter = Correction(*(step for step in best.steps if step not in doubted))
            if len(shorter.steps) == len(best.steps) or not self._can_pay(shorter):
                continue
            without, whole = (judge.calibrated(race.logits(each, rows)) for each in (shorter, best))
            if judge.prefers(without, whole, risk=LIKELY if race.beats(best, shorter, rows, EVEN) else EVEN):
                self._share(shorter, self._nothing)
                best = shorter
        return best

    def _can_pay(self, correction: Correction) -> bool:
        return self.allowance.used + self._race.price(correction, self._race.rows) <= self._limit

    def _final(self, finalists: list[Correction], incumbent: Correction) -> Correction | None:
        """The first finalist, unless the whole adapter probably does better with another or with none."""
        rows, winner = self._race.rows, None

        def better(one: Correction, other: Correction) -> bool:
            return self.training.judge.on(rows).prefers(
                *(self._adapter_logits(each, rows) for each in (one, other))
            )

        for each in finalists:
            if self._can_pay(each):
                self._share(each, incumbent)
                winner = each if winner is None or better(each, winner) else winner
        if winner is None or better(incumbent, winner):
            return None
        # Only the whole correction is confirmed, so a later step must show its worth here.
        if incumbent and not self._evident(winner, incumbent):
            return None
        if self._evident(winner, self._nothing):
            self._limit_race(self.allowance.images)
        return winner

    def _evident(self, correction: Correction, incumbent: Correction) -> bool:
        """Whether the adapter gains clearly, or probably while the provider gains clearly."""
        rows = self._race.rows
        risk = LIKELY if self._race.beats(correction, incumbent, rows, CLEAR) else CLEAR
        after, before = (self._adapter_logits(each, rows) for each in (correction, incumbent))
        return self.training.judge.on(rows).prefers(after, before, risk=risk)

    def _all_right(self, correction: Correction) -> bool:
        rows = self._race.rows
        return self._adapter_logits(correction, rows).argmax(1).equal(self.training.labels.targets[rows])

    def _limit_race(self, images: int) -> None:
        """Leave enough to take a winner through the rest of the race's images, and to confirm it."""
        self._limit = min(images, self.allowance.images) - len(self._checking)
        self._race.limit = self._limit - len(self._race.rows) // 2

    def _confirmed(self, correction: Correction) -> bool:
        race, contenders = self._race, (correction, self._nothing)
        rows, checks = torch.cat([race.rows, self._checking]), slice(len(race.rows), None)
        adapter = [self._adapter_logits(each, rows) for each in contenders]
        provider = [race.logits(each, rows) for each in contenders]
        checking, whole = self.training.judge.on(self._checking), self.training.judge.on(rows)
        after, before = (each[checks] for each in adapter)
        # Mild faults show in the provider's margin, and a small set needs the race's images to show anything.
        real = (
            checking.finds_clearer(provider[0][checks], provider[1][checks], risk=CLEAR)
            or checking.prefers(after, before, risk=CLEAR)
            or (checking.prefers(after, before) and whole.prefers(*adapter, risk=BEYOND_SEARCH))
        )
        # Beside a good local head, even a far better provider changes few answers in so small a sample.
        far_better = whole.prefers(
            *(whole.calibrated(_unbiased(each)) for each in provider), risk=BEYOND_SEARCH
        )
        return real and whole.prefers(*adapter, risk=EVEN if far_better else LIKELY)

    def _adapter_logits(self, correction: Correction, rows: Tensor) -> Tensor:
        """A stand-in for the readout that needs replies for `rows` alone."""
        sources = {"provider": self._race.logits(correction, rows)}
        if self.with_readout:
            sources["provider"] = _unbiased(sources["provider"])
            if self.training.encoder.width:
                sources["local"] = self._local(self._shared[correction])[rows]
        return blended(sources, self.training.labels.take(rows))

    def _share(self, correction: Correction, incumbent: Correction) -> None:
        """The local head sees new steps too, unless it probably does better without them."""
        if correction in self._shared:
            return
        # Zooming out only takes pixels from the encoder.
        new, old = tuple(step for step in correction.steps if not zooms_out(step)), self._shared[incumbent]
        self._shared[correction], rows = new, self.splits.learn[: _MOST_DESCRIBED // 2]
        if self.training.judge.on(rows).prefers(self._local(old)[rows], self._local(new)[rows]):
            self._shared[correction] = old

    def _local(self, steps: tuple[Step, ...]) -> Tensor:
        if steps not in self._local_logits:
            splits, labels = self.splits, self.training.labels
            wanted = torch.cat([self._race.rows, self._checking, splits.learn, splits.check, splits.report])
            rows = torch.tensor(sorted(list(dict.fromkeys(wanted.tolist()))[:_MOST_DESCRIBED]))
            head = self.training.take(rows).corrected(Correction(*steps)).local_head
            logits = self._local_logits[steps] = torch.zeros(len(labels), labels.classes)
            if head and head.cross_validated is not None:
                logits[rows] = head.cross_validated
        return self._local_logits[steps]


def _unbiased(logits: Tensor) -> Tensor:
    """A readout learns the provider's taste for some classes, so removing that earns nothing."""
    return logits - logits.mean(0)
