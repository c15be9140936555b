"""Asking about a few images, past the cache, to measure a provider or compare it with what it was."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

from torch import Tensor

from ..errors import ProviderError
from ..provider import ScoreKind
from .drift import DRIFT_CHECKS, STEADY, Digest, ModelChanged, agree, gap, is_bare, noise_in
from .reference import CARDS, Reference, cards

#: A provider that was steady when it was measured, and is now noisier than this, is another model.
_CREDIBLE_NOISE = 2.0

#: One reply for each image; None where the provider gave none.
Round = Sequence[Digest | None]


@dataclass(frozen=True)
class Prober:
    kind: ScoreKind
    #: Sends images, each in a request of its own if told so.
    ask: Callable[[Tensor, bool], Round]
    #: The images that may be sent without taking any from the work in hand.
    spare: Callable[[], float]
    batches: bool

    def calibrate(self, examples: Tensor) -> Reference:
        """Measure the provider on cards of the size of `examples`, and see that batches keep their order."""
        size = examples.shape[1]
        reference = self._measure(cards(size)).model_copy(update={"size": size})
        if self.batches and not reference.tells_images_apart(self.kind) and self.spare() >= 2 * CARDS:
            self._measure(examples[:CARDS])
        return reference

    def compare(
        self,
        images: Tensor,
        expected: Sequence[Sequence[Digest]],
        *,
        first: int,
        noise: float | None,
        measured: bool,
    ) -> tuple[list[int], float]:
        """The images that keep getting other replies than `expected`, and the noise as it now appears.

        It sends the `first` of them, and only if one differs the rest, and those that differ again.
        `measured` says that `expected` came several times, so that it holds no odd reply.
        """

        def differing() -> list[int]:
            return [i for i, got in enumerate(seen) if got and not agree(expected[i], got, self.kind, level)]

        level = noise or 0.0
        together = list(self.ask(images[:first], False))
        seen = [[reply] if reply is not None else [] for reply in together]
        if not differing():
            return [], level
        together += self.ask(images[first:], False) if first < len(images) else []
        seen = [[reply] if reply is not None else [] for reply in together]
        again = (2 * differing())[: DRIFT_CHECKS - len(images)]
        alone = {}
        for index, reply in zip(again, self.ask(images[again], True), strict=True):
            if reply is not None:
                seen[index].append(reply)
                alone[index] = reply
        if not differing() and self._misplaced(together, [alone.get(i) for i in range(len(images))], level):
            self._confirm_order(images, [replies[0] for replies in expected], level)
        now = noise_in((pair for got in seen for pair in combinations(got, 2)), self.kind)
        if noise is None or now <= _CREDIBLE_NOISE:
            level = max(level, now)
        if measured and not level and not differing():
            self._require_one_model(expected, seen)
        return differing(), level

    def _require_one_model(
        self, expected: Sequence[Sequence[Digest]], seen: Sequence[Sequence[Digest]]
    ) -> None:
        """One odd reply proves nothing. Two among so few, from a provider without noise, do."""
        pairs = [(old, reply) for old, got in zip(expected, seen, strict=True) for reply in got]
        if sum(not (is_bare(reply) or agree(old, [reply], self.kind, 0)) for old, reply in pairs) > 1:
            raise ModelChanged("some of its requests are answered as before, and others by another model")

    def _measure(self, images: Tensor) -> Reference:
        rounds = [self.ask(images, True)]
        if not any(reply is not None for reply in rounds[0]):
            return Reference()
        rounds.append(self.ask(images, False))
        if any(gap(*pair, self.kind, strict=True) > STEADY for pair in _pairs(rounds)):
            if self.spare() >= len(images):
                rounds.append(self.ask(images, True))
            noise = noise_in(_pairs(rounds[::2]), self.kind)
            if self._misplaced(rounds[1], rounds[0], noise):
                self._confirm_order(images, rounds[0], noise)
        noise = noise_in(_pairs(rounds), self.kind)
        agreeing = [agree([one], [other], self.kind, noise) for one, other in _pairs(rounds)]
        if 2 * sum(agreeing) <= len(agreeing):
            return Reference(noise=noise)
        return Reference(
            replies=[self._repeated(replies, noise) for replies in zip(*rounds, strict=True)], noise=noise
        )

    def _repeated(self, replies: Round, noise: float) -> list[Digest]:
        """An image's different replies, unless no two of them agree."""
        got = [reply for reply in replies if reply is not None]
        if not any(agree([one], [other], self.kind, noise) for one, other in combinations(got, 2)):
            return []
        return [reply for index, reply in enumerate(got) if reply not in got[:index]]

    def _misplaced(self, together: Round, alone: Round, noise: float) -> bool:
        """Whether replies in a batch fit other images of it far better than their own."""
        count = 0
        for reply, own in zip(together, alone, strict=True):
            if self.batches and reply is not None and own is not None:
                distance = gap(reply, own, self.kind)
                nearest = min(gap(reply, other, self.kind) for other in alone if other is not None)
                count += distance > STEADY + 4 * noise and nearest < min(1, distance / 10) + 2 * noise
        return count >= 2

    def _confirm_order(self, images: Tensor, alone: Round, noise: float) -> None:
        if self.spare() < len(images) or self._misplaced(self.ask(images, False), alone, noise):
            raise OutOfOrder(
                "The provider's replies to a batch are not in the order of its images. "
                "Repair the service, or send one image in each request with -o batch=1."
            )


class OutOfOrder(ProviderError):
    pass


def _pairs(rounds: Sequence[Round]) -> list[tuple[Digest, Digest]]:
    """Every two replies to the same image."""
    return [
        pair
        for replies in zip(*rounds, strict=True)
        for pair in combinations([reply for reply in replies if reply is not None], 2)
    ]
