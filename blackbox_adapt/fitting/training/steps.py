"""Learning a prompt: its openings, then gradient steps with checks and checkpoints between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...corrections import Correction
from ...errors import CapReached
from ...methods import scaled
from ...methods.components import make_optimiser
from ...prompts import Prompt
from ...query.layer import ModelChanged
from ...settings import Settings
from ..run_folder import RunFolder
from .early_stop import EarlyStop
from .trainer import Trainer
from .trials import Trials

#: Given a prompt, its trials and a seed, it changes the prompt and says in words what that now does.
Opening: TypeAlias = Callable[[Any, Trials, int], list[str]]

#: Images between checkpoints: a twelfth of the allowance. The lower bound holds if checks cost images.
_INTERVAL_RANGE = (320, 2560)


@dataclass
class Progress:
    """The part of a checkpoint that is not tensors."""

    #: The budget that the allowance was planned for, and the model version that the replies came from.
    budget: int
    allowance: int
    version: str | None = None
    used: int = 0
    step: int = 0
    steps: int | None = None
    moves: list[str] = field(default_factory=list)
    #: Why training ended before its allowance did: "converged" or "cap".
    stopped: str | None = None
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Training:
    prompt: Prompt
    trials: Trials
    settings: Settings
    seed: int
    folder: RunFolder | None
    #: Told the latest loss.
    on_loss: Callable[[float], None]

    def __post_init__(self) -> None:
        self._allowance, self._layer = self.trials.allowance, self.trials.allowance.layer
        self._checking = self.trials.splits.check
        self._judge = self.trials.training.judge.on(self._checking)
        self._stop, self._clock = EarlyStop(self._judge), time.perf_counter()
        objective = self.trials.objective
        self._parts = {"objective": objective.state, "stop": self._stop.state, "best": self._stop.best}
        self._progress = Progress(self._layer.meter.budget or 0, self._allowance.images)

    def run(self, openings: Sequence[Opening]) -> Progress:
        """Leave the best weights in `prompt`."""
        saved = self.folder.load_checkpoint() if self.folder else None
        try:
            if saved:
                self._resume(*saved)
            else:
                self._open(openings)
            if any(weights.requires_grad for weights in self.prompt.parameters()):
                self._train(saved[0] if saved else {})
            else:
                self._save()
        except CapReached:
            self._layer.settle()
            self._progress.stopped, self._progress.used = "cap", self._allowance.used
        if self._stop.best:
            self.prompt.load_state_dict(self._stop.best)
        self.trials.freeze(self.prompt)
        return self._progress

    def _open(self, openings: Sequence[Opening]) -> None:
        self._record(None, self.trials.objective.logits(self.trials.clean.scores[self._checking]))
        for opening in openings:
            self._progress.moves += opening(self.prompt, self.trials, self.seed)
        if 0 < len(self._checking) <= self._allowance.left:
            self._check(None)

    def _resume(self, tensors: dict[str, Tensor], state: dict[str, Any]) -> None:
        progress, budget, version = Progress(**state), self._progress.budget, self._layer.version
        if None not in (progress.version, version) and progress.version != version:
            raise ModelChanged(f"the checkpoint was learned from version {progress.version}")
        if progress.budget != budget:
            room = max(0, budget - self._layer.meter.sent("learn") - self._allowance.set_aside)
            progress.budget, progress.allowance, progress.steps = budget, progress.used + room, None
        self._progress = progress
        self._allowance.images, self._allowance.used = progress.allowance, progress.used
        self.prompt.load_state_dict(_section(tensors, "prompt"))
        for name, part in self._parts.items():
            part |= _section(tensors, name)
        self.trials.objective.refit()

    def _train(self, saved: dict[str, Tensor]) -> None:
        progress, checking = self._progress, len(self._checking)
        settings = scaled(self.settings, progress.allowance)
        optimiser = make_optimiser(settings)
        trainer = Trainer(self.prompt, optimiser, self.trials, settings, self.seed)
        device = next(self.prompt.parameters()).device
        for name, part in {"optimiser": optimiser.state, "trainer": trainer.state}.items():
            part |= {key: tensor.to(device) for key, tensor in _section(saved, name).items()}
            self._parts[name] = part

        least, most = _INTERVAL_RANGE
        between = min(progress.allowance // 12, most)
        if checking:
            between = max(between, least, 5 * checking)
        interval = max(1, between // trainer.step_images)
        if progress.steps is None:
            affordable = _steps_within(self._allowance.left, trainer.step_images, interval, checking)
            progress.steps = progress.step + affordable
            if settings.epochs:
                steps_an_epoch = max(1, len(self.trials.splits.learn) // settings.batch_size)
                progress.steps = min(progress.steps, settings.epochs * steps_an_epoch)
        self._save()
        if not progress.stopped:
            self._layer.provider.expect((progress.steps - progress.step) * trainer.step_images)
        while progress.step < progress.steps and not progress.stopped:
            losses = []
            for _ in range(min(interval, progress.steps - progress.step)):
                losses.append(trainer.step(progress.step, progress.steps))
                progress.step += 1
            self._layer.settle()
            self.trials.objective.refit()
            self._check(float(torch.stack(losses).mean()))
            self._save()

    def _check(self, loss: float | None) -> None:
        logits = None
        if len(self._checking):
            self.trials.freeze(self.prompt)
            logits = self.trials.objective.logits(self.trials.scores(self.prompt, self._checking))
            self._stop.check(self.prompt, logits)
            if self._stop.exhausted:
                self._progress.stopped = "converged"
        self._record(loss, logits)

    def _record(self, loss: float | None, logits: Tensor | None) -> None:
        images = len(self.trials.training) + self._allowance.used
        row: dict[str, Any] = {"step": self._progress.step, "images": images, "loss": loss}
        row |= {"held_out_loss": None, "held_out_accuracy": None}
        if logits is not None and (estimate := self._judge.estimate(logits)):
            right = logits.softmax(1).gather(1, self._judge.labels.targets[:, None])[:, 0]
            row |= {"held_out_loss": self._judge.mean(1 - right), "held_out_accuracy": estimate.accuracy}
        self._progress.history.append(row)
        if loss is not None:
            self.on_loss(loss)

    def _save(self) -> None:
        progress, now = self._progress, time.perf_counter()
        progress.seconds += now - self._clock
        progress.used, progress.version, self._clock = self._allowance.used, self._layer.version, now
        if self.folder:
            parts = self._parts | {"prompt": self.prompt.state_dict()}
            parts["correction"] = self.trials.training.correction.state_dict()
            tensors = {
                f"{name}.{key}": tensor for name, part in parts.items() for key, tensor in part.items()
            }
            self.folder.save_checkpoint(tensors, asdict(progress))


def checkpointed_corrections(folder: RunFolder | None) -> tuple[Correction, Correction] | None:
    """What the encoder and then the provider alone were shown when a run's steps began, if they have."""
    if not (saved := folder.load_checkpoint() if folder else None):
        return None
    shared, view = Correction(), Correction()
    shared.load_state_dict(_section(saved[0], "correction"))
    view.load_state_dict(_section(saved[0], "prompt.view"))
    return shared, view


def _steps_within(images: int, step_images: int, interval: int, check_images: int) -> int:
    """The steps that `images` pay for, with a check after each `interval` of them and after the last."""
    whole, rest = divmod(max(0, images), interval * step_images + check_images)
    return whole * interval + max(0, rest - check_images) // step_images


def _section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }
