"""For a prompt-only `gated`: when should the gate's guess be written on the image?

Without a readout, the image is the only way in which the local encoder's opinion can reach the answer.
"""

import torch
from torch import Tensor

from ..core.metrics import accuracy
from ..prompts import GatedPrompt
from ..prompts.gated import NEVER
from ..readouts.evidence import improves, miss
from .examples import Examples
from .objective import Objective
from .scorer import Scorer

#: Images that show whether the provider reads captions at all, and the most that set the threshold.
_TRIAL, _MOST = 16, 128
#: A provider that reads follows nearly every caption; one that does not may be nudged by a white band.
_LEAST_OBEYED = 0.8


def caption_images(examples: Examples) -> int:
    return 2 * min(len(examples.learn), _MOST)


def choose_threshold(
    prompt: GatedPrompt, examples: Examples, objective: Objective, scorer: Scorer, *, known: Tensor | None
) -> None:
    """Caption the images on which the gate is surer than the threshold that gains the most.

    `known` are all training images' scores under the prompt as it is, if they have been paid for.
    """
    rows = examples.learn[: min(_MOST, (scorer.left - len(examples.held_out)) // 2)]
    if scorer.left < 2 * _TRIAL + len(examples.held_out):
        return

    def logits(threshold: float, rows: Tensor) -> Tensor:
        if threshold == NEVER and known is not None:
            return objective.logits(known[rows])
        prompt.caption_threshold.fill_(threshold)
        try:
            return objective.logits(scorer.prompted(prompt, rows))
        finally:
            prompt.caption_threshold.fill_(NEVER)

    sureness, guesses = examples.context[rows].max(1)
    trial, rest, written = rows[:_TRIAL], rows[_TRIAL:], guesses[:_TRIAL]
    plain, captioned = logits(NEVER, trial), logits(0.0, trial)
    if accuracy(captioned, written) < _LEAST_OBEYED or not improves(
        miss(plain, written), miss(captioned, written)
    ):
        return
    if len(rest):
        plain, captioned = torch.cat([plain, logits(NEVER, rest)]), torch.cat([captioned, logits(0.0, rest)])

    def errors(logits: Tensor) -> Tensor:
        targets = examples.targets[rows]
        # Confidence only breaks ties: a caption makes the provider sure whether or not it is right.
        return (logits.argmax(1) != targets) + 0.1 * miss(logits, targets)

    # What was measured is noisy, and what the gate's calibration predicts is biased, so they are averaged.
    expected = sureness * accuracy(captioned, guesses) - accuracy(plain, examples.targets[rows])
    sureness, order = sureness.sort(descending=True, stable=True)
    gain, last = (errors(plain) - errors(captioned) + expected)[order].cumsum(0).max(0)
    if gain > 0:
        prompt.caption_threshold.fill_(
            float(sureness[last : last + 2].mean()) if last + 1 < len(rows) else 0.0
        )
