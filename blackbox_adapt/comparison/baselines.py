"""What the methods of a comparison have to beat. None of it costs a further image."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import BbadaptError
from ..fitting.api import fit
from .contenders import LOCAL_HEAD, NO_PROMPT, ZERO_SHOT
from .run import Run


def unprompted(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The provider's own answer, and what is fitted to its scores without a prompt where that differs."""
    zero_shot, no_prompt = [], []
    for run in runs:
        result = run.result or {}
        tested, named = result["test"]["images"], result["zero_shot_accuracy"] is not None
        if named:
            zero_shot.append(_entry(ZERO_SHOT, run.seed, result["zero_shot_accuracy"], tested))
        if result.get("no_prompt_accuracy") is not None and (run.options["settings"]["readout"] or not named):
            no_prompt.append(
                _entry(NO_PROMPT, run.seed, result["no_prompt_accuracy"], tested, run.plan.clean_pass)
            )
    return zero_shot + no_prompt


def local_heads(options: Mapping[str, Any], seeds: Sequence[int]) -> tuple[list[dict[str, Any]], list[str]]:
    """What `fit` gives with no provider and these `options`, or else a note that says why it could not."""
    if options["encoder"] == "none":
        return [], []
    try:
        tests = {seed: fit(None, method="none", seed=seed, **options).results["test"] for seed in seeds}
    except BbadaptError as error:
        # The methods may need no encoder, and then run where none can be downloaded.
        return [], [f"The table has no row for the local classifier. {error}"]
    return [_entry(LOCAL_HEAD, seed, test["accuracy"], test["images"]) for seed, test in tests.items()], []


def _entry(name: str, seed: int, accuracy: float, tested: int, images: int = 0) -> dict[str, Any]:
    return {
        "method": name,
        "seed": seed,
        "budget": 0,
        "images": images,
        "accuracy": accuracy,
        "test_images": tested,
    }
