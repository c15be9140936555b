"""How sure the local head must be to answer alone."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.special import stdtr
from torch import Tensor

from ...adapter.routing import Route

#: Above every confidence.
_SEND_ALL = 1.01
#: The local head's say, beside the readout's, in a guess at an unlabelled image's true class.
_LOCAL_SAY = 0.5
#: Over 1, because the mistakes that the local head is sure of are more often the readout's too.
_DOUBT_POWER = 1.1
#: Labelled images, as many as balanced classes would need to say as much.
_ENOUGH_TO_CALIBRATE = 50
#: No class may lose this many of its labelled images, if their share of it is also this many tolerances.
_CLASS_LOSS_IMAGES, _CLASS_LOSS_TOLERANCES = 2, 10


@dataclass(frozen=True)
class Evidence:
    """One row an image: the labelled ones, then the unlabelled ones with replies, then those without.

    No row's logits come from a classifier that was trained on that image.
    """

    local: Tensor
    familiar: Tensor
    #: 1 for an image that stands for the user's traffic, else 0.
    typical: Tensor
    #: The readout's logits, for the images with replies.
    readout: Tensor
    #: The classes of the labelled images.
    targets: Tensor


@dataclass(frozen=True)
class TradeOff:
    """Each way to route, from sending every image to sending none, and the one that was chosen."""

    route: Route
    shares_sent: Tensor
    #: The accuracy that each is expected to give up.
    losses: Tensor
    chosen: int

    @property
    def share_sent(self) -> float:
        return round(float(self.shares_sent[self.chosen]), 4)


def choose_threshold(evidence: Evidence, tolerance: float) -> TradeOff:
    """The route that sends the fewest images for an expected loss within `tolerance`, a fraction."""
    confidence, guesses = evidence.local.softmax(1).max(1)
    answers, classes = evidence.readout.argmax(1), evidence.local.shape[1]
    sureness, order = (confidence * evidence.familiar).sort(descending=True, stable=True)

    def accumulated(values: Tensor, weights: Tensor) -> Tensor:
        """The weighted mean of `values`, counting only the surest 0, 1, 2 and so on of the images."""
        return F.pad((values * weights / weights.sum())[order].cumsum(0), (1, 0))

    # The loss is bounded for the traffic as it is, and again as if every class were equally common.
    as_they_come = evidence.typical * evidence.familiar
    likely = torch.cat([evidence.targets, answers[len(evidence.targets) :], guesses[len(answers) :]])
    balanced = as_they_come / likely.bincount(as_they_come, minlength=classes).clamp(min=1)[likely]
    losses = torch.maximum(
        *(accumulated(_gains_from_sending(evidence, each), each) for each in (as_they_come, balanced))
    )
    # No threshold separates images that are equally sure.
    separable = F.pad(sureness.diff() < 0, (1, 1), value=True)
    allowed = (losses <= tolerance) & separable & _no_class_pays(evidence, order, tolerance)
    kept = int(allowed.nonzero()[-1])

    if kept == len(order):
        send_below = 0.0
    else:
        send_below = float(sureness[kept - 1 : kept + 1].mean()) if kept else _SEND_ALL
    sure = order[:kept]
    compared = sure[sure < len(answers)]
    disagreements = (1 - confidence[sure], (guesses[compared] != answers[compared]).float())
    route = Route(
        send_below=send_below, disagreement=max(float(each.mean().nan_to_num()) for each in disagreements)
    )
    shares = (1 - accumulated(torch.ones(len(order)), evidence.typical)).clamp(min=0)
    return TradeOff(route, shares, losses, kept)


def _gains_from_sending(evidence: Evidence, weights: Tensor) -> Tensor:
    """How much likelier each image is to be right if it is sent.

    A few labels cannot count losses of half a point, so calibrated probabilities stand in for them.
    """
    labelled, answered = len(evidence.targets), len(evidence.readout)
    readout, local = evidence.readout[labelled:], evidence.local[labelled:answered]
    # Taking the readout for the truth would charge the local head for the readout's own mistakes.
    truth = (readout + _LOCAL_SAY * local).softmax(1)
    taught = (truth.gather(1, readout.argmax(1, True)) - truth.gather(1, local.argmax(1, True)))[:, 0]
    # Once unlabelled images have taught the head, there are enough to calibrate it by.
    targets = evidence.targets[: labelled if answered == labelled else 0]
    confidence = _cautious_confidence(evidence.local, targets)
    surer = _cautious_confidence(evidence.readout[:labelled], targets) - confidence[:labelled]
    counts = weights[:answered] if answered == labelled else torch.ones(answered)
    # The whole gain is spread over the images by the local head's doubt, which is much steadier.
    doubt = (1 - confidence) ** _DOUBT_POWER
    gains = (
        doubt
        * (counts @ torch.cat([surer, taught])).clamp(min=0)
        / (counts @ doubt[:answered]).clamp(min=1e-6)
    )
    gains[labelled:answered] = (gains[labelled:answered] + taught) / 2
    return gains


def _cautious_confidence(logits: Tensor, targets: Tensor) -> Tensor:
    """No surer than the margins of the first images, whose classes are `targets`, give reason to be.

    A few images can all be right by luck, and calibration then takes a classifier for perfect. How near they
    came to being wrong still shows how often the next one will be.
    """
    counts, known = targets.bincount(), logits[: len(targets)]
    shares, freedom = 1 / counts[targets] / (counts > 0).sum(), len(targets) - int((counts > 0).sum())
    if freedom < 1 or 1 / shares.square().sum() >= _ENOUGH_TO_CALIBRATE:
        return logits.softmax(1).amax(1)
    rivals = known.scatter(1, targets[:, None], -torch.inf).amax(1)
    margins = known.gather(1, targets[:, None])[:, 0] - rivals
    means = (targets.bincount(margins) / counts)[targets]
    spread = ((margins - means).square().sum() / freedom * (1 + 1 / counts[targets])).sqrt().clamp(min=1e-6)
    error = shares @ torch.from_numpy(stdtr(freedom, (-means / spread).numpy())).float()
    for factor in torch.logspace(0, -1, 21):
        if shares @ (1 - (factor * known).softmax(1).amax(1)) >= error:
            break
    return (factor * logits).softmax(1).amax(1)


def _no_class_pays(evidence: Evidence, order: Tensor, tolerance: float) -> Tensor:
    """For the surest 0, 1, 2 and so on: whether answering them locally spares every class.

    Calibration cannot see a class on which the local head is both sure and wrong, but its labels can.
    """
    targets = evidence.targets
    right = [each[: len(targets)].argmax(1) == targets for each in (evidence.readout, evidence.local)]
    lost = (right[0].int() - right[1].int()).tolist()
    limits = (_CLASS_LOSS_TOLERANCES * tolerance * targets.bincount()).clamp(min=_CLASS_LOSS_IMAGES).tolist()
    totals, spared = [0] * len(limits), [True]
    paying: set[int] = set()
    for row in order.tolist():
        if row < len(targets):
            target = int(targets[row])
            totals[target] += lost[row]
            (paying.add if totals[target] >= limits[target] else paying.discard)(target)
        spared.append(not paying)
    return torch.tensor(spared)
