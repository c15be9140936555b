"""What `gated` tries before its first gradient step."""

from torch import Tensor

from ..core.metrics import accuracy
from ..prompts import GatedPrompt
from ..prompts.gated import NEVER
from .captioning import caption_images, choose_threshold
from .examples import Examples
from .objective import Objective
from .scorer import Scorer
from .search import search

#: The most of the allowance that the search may take.
_SEARCH_SHARE = 0.7
#: When captions decide this share of the images, what the provider sees in the rest hardly matters.
_MOSTLY_CAPTIONED = 0.9
#: With a gate this accurate, captions are tried before the search, which they may make needless.
_GOOD_GATE = 0.85


def head_start(
    prompt: GatedPrompt,
    examples: Examples,
    clean: Tensor,
    objective: Objective,
    scorer: Scorer,
    *,
    searching: bool,
    seed: int,
) -> list[str]:
    """Set the prompt's shared start and its caption threshold, and return the moves that won."""
    captioning, threshold = prompt.has_captions, NEVER
    if (
        captioning
        and accuracy(examples.context[examples.learn], examples.targets[examples.learn]) >= _GOOD_GATE
    ):
        choose_threshold(prompt, examples, objective, scorer, known=clean)
        if not len(rows_left_to_learn(prompt, examples)):
            return []
        threshold = float(prompt.caption_threshold)
        prompt.caption_threshold.fill_(NEVER)
    moves = []
    if searching:
        later = len(examples.held_out) + (caption_images(examples) if captioning else 0)
        allowance = min(int(_SEARCH_SHARE * scorer.left), scorer.left - later)
        moves = search(prompt, examples, clean, objective, scorer, allowance=allowance, seed=seed)
    if threshold != NEVER and not moves:
        prompt.caption_threshold.fill_(threshold)
    elif captioning:
        choose_threshold(prompt, examples, objective, scorer, known=None if moves else clean)
    return moves


def rows_left_to_learn(prompt: GatedPrompt, examples: Examples) -> Tensor:
    """The learning images that no caption decides; none if they are too few to matter."""
    rows = examples.learn
    captioned = prompt.captioned(examples.context[rows].to(prompt.start.device)).cpu()
    return rows[:0] if captioned.float().mean() >= _MOSTLY_CAPTIONED else rows[~captioned]
