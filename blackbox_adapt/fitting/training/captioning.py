"""When should the local head's guess be written on the image?

Without a readout, the image is the only way in which the local encoder's opinion can reach the answer.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...prompts.captions import NEVER, CaptionPrompt, draw_captions
from ...readouts.labels import Labels
from ..judge import Judge
from .trials import Trials

#: Images that show whether the provider reads captions at all, and the most that set the threshold.
_TRIAL, _MOST = 16, 128
#: A provider that reads follows nearly every caption; one that does not may be nudged by a white band.
_LEAST_OBEYED = 0.8


def choose_captions(prompt: CaptionPrompt, trials: Trials, seed: int, *, texts: Sequence[str]) -> list[str]:
    """Caption the images on which the gate is surer than the threshold that gains the most."""
    prompt.captions.copy_(draw_captions(texts))
    rows = trials.splits.learn[: min(_MOST, trials.allowance.left - len(trials.splits.check))]

    def captioned_logits(rows: Tensor) -> Tensor:
        prompt.caption_threshold.fill_(0.0)
        try:
            return trials.objective.logits(trials.scores(prompt, rows))
        finally:
            prompt.caption_threshold.fill_(NEVER)

    sureness, guesses = trials.context[rows].max(1)
    plain, captioned = trials.objective.logits(trials.clean.scores[rows]), captioned_logits(rows[:_TRIAL])
    reads = Judge(Labels.distinct(guesses[:_TRIAL], plain.shape[1]))
    obeyed = reads.mean(captioned.argmax(1) == guesses[:_TRIAL])
    if obeyed < _LEAST_OBEYED or not reads.prefers(captioned, plain[:_TRIAL]):
        return []
    captioned = torch.cat([captioned, captioned_logits(rows[_TRIAL:])])

    judge = trials.training.judge.on(rows)
    was_right, is_right = ((each.argmax(1) == judge.labels.targets).float() for each in (plain, captioned))
    # What was measured is noisy, and what the gate's calibration predicts is biased, so they are averaged.
    expected = sureness * judge.mean(captioned.argmax(1) == guesses) - judge.mean(was_right)
    sureness, order = sureness.sort(descending=True, stable=True)
    gain, last = (judge.labels.weights * (is_right - was_right + expected))[order].cumsum(0).max(0)
    if gain <= 0:
        return []
    threshold = float(sureness[last : last + 2].mean()) if last + 1 < len(rows) else 0.0
    prompt.caption_threshold.fill_(threshold)
    share = float((trials.context.amax(1) >= threshold).float().mean())
    return [f"write the local encoder's guess on about {share:.0%} of images"]
