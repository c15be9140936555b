"""The ask-and-tell interface of every optimiser, and the update rule that they share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ..settings import Tuning

#: How much of the running mean square each step keeps.
_MEMORY = 0.9


class Optimiser(ABC):
    """Estimates a gradient from loss values alone, then steps along it.

    A code `z` is G x D: G independent problems (one an image, or just one) of D values each.
    """

    #: Whether `update` uses `Tuning.momentum`.
    has_momentum = False

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        #: Everything that must survive a checkpoint.
        self.state: dict[str, Tensor] = {}

    @property
    @abstractmethod
    def points(self) -> int:
        """P, the number of losses that one estimate needs."""

    @abstractmethod
    def ask(self, z: Tensor, step: int, generator: torch.Generator) -> Tensor:
        """The P x G x D points to evaluate. All randomness comes from `generator`, which is on z's device."""

    @abstractmethod
    def tell(self, losses: Tensor) -> Tensor:
        """The G x D gradient, from the P x G losses at the points last asked."""

    @torch.no_grad()
    def update(self, weights: Sequence[Tensor], step: int, steps: int) -> None:
        """Move `weights` against their `.grad`, at step number `step` (from 0) of `steps`."""
        gradient = torch.cat([part.grad.flatten() for part in weights if part.grad is not None])
        if self.tuning.normalise:
            power = _MEMORY * self.state.get("power", 0.0) + (1 - _MEMORY) * gradient.square().mean()
            self.state["power"] = power
            gradient = gradient / ((power / (1 - _MEMORY ** (step + 1))).sqrt() + 1e-12)
        if self.has_momentum:
            # Nesterov's look-ahead, in the form that needs no gradient at a second point.
            self.state["velocity"] = self.tuning.momentum * self.state.get("velocity", 0.0) + gradient
            gradient = gradient + self.tuning.momentum * self.state["velocity"]
        trained = [part for part in weights if part.grad is not None]
        for part, change in zip(trained, gradient.split([part.numel() for part in trained]), strict=True):
            part.sub_(change.view_as(part), alpha=self.step_size(step, steps))
            part.grad = None

    def radius(self, step: int) -> float:
        return self.tuning.radius / (step + 1) ** self.tuning.radius_decay

    def step_size(self, step: int, steps: int) -> float:
        first, last = self.tuning.step_size, self.tuning.last_step_size
        if self.tuning.schedule == "power":
            return first / (step + 2) ** self.tuning.step_decay
        left = 1 - step / steps
        return last + (first - last) * (left if self.tuning.schedule == "linear" else min(1.0, 2 * left))
