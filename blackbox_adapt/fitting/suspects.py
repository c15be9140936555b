"""Finding the training labels that look wrong.

A low probability for an image's own label proves little, because some image always has the lowest. So the
labels are taken to be wrong at an unknown rate, and that rate is weighed against the plainer explanation
that the classifier is unsure. Clean labels then give no suspects, however hard the task is.
"""

import torch
from torch import Tensor

from ..adapter.results import SuspectLabel
from ..readouts.labels import Labels
from ..readouts.ridge import Ridge
from .candidate import Candidate

#: The shares of wrong labels that are considered. The first stands for none, and has half of the prior.
_RATES = torch.tensor([1e-4, 0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3], dtype=torch.float64)
#: Factors for the logits, which were calibrated to the labels as given. Wrong ones made them too timid.
_SHARPENINGS = torch.logspace(-0.5, 1, 16).tolist()
#: Nothing is reported until one label is likelier wrong than right. Then lesser doubts are worth a look too.
_LIKELY, _WORTH_A_LOOK = 0.5, 0.1


def find_suspects(candidate: Candidate) -> list[SuspectLabel]:
    """Worst first. Each image is judged by a classifier that saw neither it nor its copies."""
    training = candidate.training
    if not training.labels.enough:
        return []
    rows = training.labels.checkable.nonzero()[:, 0]
    judge, images = training.judge.on(rows), training.images
    logits = min((judge.calibrated(each[rows]) for each in _left_out_logits(candidate)), key=judge.loss)
    chances = chance_wrong(logits, judge.labels)
    if chances.max() < _LIKELY:
        return []
    rivals = logits.scatter(1, judge.labels.targets[:, None], -torch.inf).argmax(1)
    order = chances.argsort(descending=True, stable=True)
    return [
        SuspectLabel(
            name=images.names[rows[place]],
            label=images.classes[judge.labels.targets[place]],
            looks_like=images.classes[rivals[place]],
            chance_wrong=float(chances[place]),
        )
        for place in order[chances[order] >= _WORTH_A_LOOK]
    ]


def chance_wrong(logits: Tensor, labels: Labels) -> Tensor:
    """The posterior probability that each label is wrong, if a wrong label is any other class alike."""
    own = labels.targets[:, None]
    believed = torch.stack(
        [(each * logits).softmax(1).gather(1, own)[:, 0] for each in _SHARPENINGS]
    ).double()
    # These are rates x sharpenings x images.
    rates = _RATES[:, None, None]
    by_mistake = rates * (1 - believed) / (labels.classes - 1)
    likelihood = by_mistake + (1 - rates) * believed
    evidence = (likelihood.log() / labels.copies).sum(2)
    evidence[0] += torch.tensor(len(_RATES) - 1).log()
    posterior = evidence.flatten().softmax(0)
    return posterior @ (by_mistake / likelihood).flatten(0, 1)


def _left_out_logits(candidate: Candidate) -> list[Tensor]:
    """A label mapping can be sure and wrong about a whole kind of image, so it always gets fitted rivals."""
    training, scored = candidate.training, candidate.scored
    logits = [each.cross_validated for each in (candidate.classifier, training.local_head) if each]
    if scored and (scored.chosen is scored.mapping or scored.chosen is scored.zero_shot):
        logits.append(Ridge(scored.scores, training.labels).cross_validated)
    return [each for each in logits if each is not None]
