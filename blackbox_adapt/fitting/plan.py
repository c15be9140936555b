"""What a fit will send, worked out from its stages before it sends anything."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..errors import UsageError
from ..provider import ProviderInfo
from ..query.drift import DRIFT_CHECKS
from ..query.meter import affordable

#: What the default budget leaves for learning a prompt, and the most that it adds for teaching.
DEFAULT_TRAINING = 2500
#: Images to prove that a provider whose replies are all alike does react.
TEST_CARDS = 4


@dataclass(frozen=True)
class Cost:
    """What one stage would send."""

    #: What it buys, in words.
    name: str
    #: Passes over the training images. Each also sends the test images, so that the table can score it.
    passes: int = 0
    #: Further images: the fewest that are of any use, and as many as a default budget gives it.
    least: int = 0
    wanted: int = 0
    #: The most that it could use under any cap, if there is such a limit.
    most: int | None = None
    #: Whether a cap that cannot pay for it leaves it out, and does not end the fit.
    optional: bool = False


@dataclass(frozen=True)
class Plan:
    """Upper limits, in images. The first four add up to `budget`."""

    #: The training images as they are, then with the learned prompt.
    clean_pass: int = 0
    final_pass: int = 0
    #: What the stages share beyond their passes.
    training: int = 0
    #: Retries and checks of the provider.
    reserve: int = 0
    budget: int = 0
    #: The part of the reserve that training must leave for retries in the final pass.
    final_reserve: int = 0
    #: The test images with and without the prompt, which `budget` does not cover.
    test: int = 0
    cost_usd: float | None = 0.0
    #: At the provider's rate limit; None without one.
    seconds: float | None = None
    #: Each stage's part of `training`; None for one that the cap leaves out.
    shares: tuple[int | None, ...] = ()

    def summary(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "shares"}


@dataclass(frozen=True)
class Caps:
    budget: int | None = None
    max_cost: float | None = None
    rate: float | None = None


def make_plan(
    costs: Sequence[Cost], info: ProviderInfo, caps: Caps, *, images: int, test_images: int, errands: float
) -> tuple[Plan, list[str]]:
    """The plan, and a note on each stage that the caps leave out. `errands` are dollars that buy no image."""
    spare = None if caps.max_cost is None else max(0.0, caps.max_cost - errands) if errands else caps.max_cost
    room, funded, notes = affordable(spare, info.price), list(costs), []
    while True:
        passes, least_training = sum(cost.passes for cost in funded), sum(cost.least for cost in funded)
        least, test = passes * images + least_training, passes * test_images
        scoring = test + (_reserve(info, test) if test else 0)
        wanted = passes * images + max(DEFAULT_TRAINING, sum(max(cost.wanted, cost.least) for cost in funded))
        cap = wanted if caps.budget is None else caps.budget
        if cap < least:
            problem = f"--budget {cap:,} is too small: this fit needs at least {least:,} images"
        elif room is not None and room - scoring < least:
            dollars = (least + scoring) * (info.price or 0) + errands
            problem = (
                f"--max-cost is too small: this fit needs {least + scoring:,} images, or ${dollars:,.4g}"
            )
            problem += (
                f", of which ${errands:,.4g} is for sending the texts to the provider" if errands else ""
            )
        else:
            break
        if not (optional := [cost for cost in funded if cost.optional and cost.least]):
            raise UsageError(f"{problem}. Raise it, or use fewer --shots.")
        funded.remove(dearest := max(optional, key=lambda cost: cost.passes * images + cost.least))
        notes.append(
            f"The fit goes without {dearest.name}: with that it would need at least {least:,} images, "
            "which is more than --budget or --max-cost allows."
        )

    cap = cap if room is None else min(cap, room - scoring)
    limits = [cost.most for cost in funded if cost.wanted]
    flexible = bool(limits)
    final_reserve = min(images // 3 + 8, cap - least) if passes > 1 and info.remote else 0
    reserve = min(final_reserve + _reserve(info, cap if flexible else images), cap - least)
    training = cap - passes * images - reserve if flexible else least_training
    if None not in limits and (needed := least + sum(filter(None, limits))) <= passes * images + training:
        training, reserve = needed - passes * images, min(cap - needed, _reserve_for_all(info, needed))
    budget = passes * images + training + reserve
    shares = _share_out(training, funded)
    rate = caps.rate or info.rate
    plan = Plan(
        clean_pass=images,
        final_pass=(passes - 1) * images,
        training=training,
        reserve=reserve,
        budget=budget,
        final_reserve=final_reserve,
        test=test,
        cost_usd=None if info.price is None else (budget + test) * info.price + errands,
        seconds=(budget + test) / rate if rate else None,
        shares=tuple(shares.get(cost) for cost in costs),
    )
    return plan, notes


def _share_out(images: int, costs: Sequence[Cost]) -> dict[Cost, int]:
    """Each stage gets its least, and an equal part of the rest. What one does not want goes to the others."""
    spare, shares = images - sum(cost.least for cost in costs), {}
    for done, cost in enumerate(sorted(costs, key=lambda cost: cost.wanted)):
        others = len(costs) - done - 1
        extra = min(spare // (others + 1), max(0, cost.wanted - cost.least)) if others else spare
        shares[cost], spare = cost.least + extra, spare - extra
    return shares


def _reserve_for_all(info: ProviderInfo, images: int) -> int:
    """Where the need is known: enough for every remote image to fail once, or a local batch to be lost."""
    if info.remote:
        return images + _reserve(info, 0)
    return _reserve(info, images) + min(images, info.max_batch)


def _reserve(info: ProviderInfo, images: int) -> int:
    """A local provider repeats a batch only when memory runs out."""
    if info.remote or info.may_cost:
        return TEST_CARDS + DRIFT_CHECKS + images // 20
    drift_checks = 0 if info.identity else DRIFT_CHECKS + images // 100
    return TEST_CARDS + drift_checks + (0 if info.device == "cpu" else 2 * info.max_batch)
