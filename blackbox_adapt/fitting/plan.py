"""What a fit will send, worked out before it sends anything."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ..errors import UsageError
from ..provider import ProviderInfo
from ..query.drift import DRIFT_CHECKS
from ..query.meter import affordable

#: What the default budget leaves for learning a prompt.
DEFAULT_TRAINING = 2500
#: Images to prove that a provider whose replies are all alike does react.
TEST_CARDS = 4


@dataclass(frozen=True)
class Plan:
    """Upper limits, in images. The first four add up to `budget`."""

    #: The training images as they are, then with the learned prompt.
    clean_pass: int = 0
    final_pass: int = 0
    #: The search, the steps and the checks on held-out images.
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

    def summary(self) -> dict[str, Any]:
        return asdict(self)


def make_plan(
    info: ProviderInfo,
    *,
    images: int,
    test_images: int,
    step_images: int | None,
    prompt_optional: bool,
    budget: int | None,
    max_cost: float | None,
    rate: float | None,
) -> Plan:
    """`step_images` is the least that learning a prompt takes; None if there is no prompt to learn."""
    room = affordable(max_cost, info.price)

    def attempt(training: int) -> tuple[Plan | None, str]:
        passes = 2 if training else 1
        test = passes * test_images
        least = passes * images + training
        wanted = passes * images + max(training, DEFAULT_TRAINING)
        cap = wanted if budget is None else budget
        if cap < least:
            return None, f"--budget {cap:,} is too small: this fit needs at least {least:,} images"
        if room is not None:
            scoring = test + (_reserve(info, test) if test else 0)
            if room - scoring < least:
                cost = (least + scoring) * (info.price or 0)
                return (
                    None,
                    f"--max-cost is too small: this fit needs {least + scoring:,} images, or ${cost:,.4g}",
                )
            cap = min(cap, room - scoring)
        final_reserve = min(images // 3 + 8, cap - least) if training and info.remote else 0
        reserve = min(final_reserve + _reserve(info, cap if training else images), cap - least)
        training = training and cap - passes * images - reserve
        if not training and info.remote:
            # Enough for every image to fail once.
            reserve = min(cap - least, images + _reserve(info, 0))
        total = passes * images + training + reserve + test
        limit = rate or info.rate
        return Plan(
            clean_pass=images,
            final_pass=(passes - 1) * images,
            training=training,
            reserve=reserve,
            budget=passes * images + training + reserve,
            final_reserve=final_reserve,
            test=test,
            cost_usd=None if info.price is None else total * info.price,
            seconds=total / limit if limit else None,
        ), ""

    plan, problem = attempt(step_images or 0)
    if plan is None and step_images and prompt_optional:
        plan, problem = attempt(0)
    if plan is None:
        raise UsageError(f"{problem}. Raise it, or use fewer --shots.")
    return plan


def _reserve(info: ProviderInfo, images: int) -> int:
    """A local provider repeats a batch only when memory runs out."""
    if info.remote or info.may_cost:
        return TEST_CARDS + DRIFT_CHECKS + images // 20
    drift_checks = 0 if info.identity else DRIFT_CHECKS
    return TEST_CARDS + drift_checks + (0 if info.device == "cpu" else 2 * info.max_batch)
