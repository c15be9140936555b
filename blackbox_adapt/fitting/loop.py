"""Learning a prompt: the head start, then steps with checks and checkpoints between them."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..core.metrics import accuracy
from ..encoders import Encoder
from ..errors import CapReached
from ..methods import scaled
from ..methods.components import make_optimiser
from ..prompts import GatedPrompt, Prompt
from ..query.layer import ModelChanged, QueryLayer
from ..readouts.evidence import miss
from ..settings import Settings
from .early_stop import EarlyStop
from .examples import Examples
from .head_start import head_start, rows_left_to_learn
from .objective import Objective
from .run_folder import RunFolder
from .scorer import Scorer
from .trainer import Trainer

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
class Learner:
    prompt: Prompt
    encoder: Encoder
    examples: Examples
    objective: Objective
    scorer: Scorer
    layer: QueryLayer
    settings: Settings
    seed: int
    folder: RunFolder | None
    #: Told the latest loss.
    on_loss: Callable[[float], None]

    def learn(self, clean: Tensor, *, budget: int, set_aside: int) -> Progress:
        """Leave the best weights in `prompt`. `set_aside` is what the budget must keep for later."""
        self._device = next(self.prompt.parameters()).device
        self._stop, self._clock = EarlyStop(), time.perf_counter()
        self._parts = {"objective": self.objective.state, "stop": self._stop.state, "best": self._stop.best}
        self._progress = Progress(budget, self.scorer.allowance)
        saved = self.folder.load_checkpoint() if self.folder else None
        try:
            if saved:
                self._resume(*saved, set_aside)
            else:
                self._start(clean)
            self._train(saved[0] if saved else {})
        except CapReached:
            self.layer.settle()
            self._progress.stopped = "cap"
        if self._stop.best:
            self.prompt.load_state_dict(self._stop.best)
        self._freeze()
        return self._progress

    def _start(self, clean: Tensor) -> None:
        examples, scorer = self.examples, self.scorer
        self._record(None, self.objective.logits(clean[examples.held_out]))
        if isinstance(self.prompt, GatedPrompt):
            self._progress.moves = head_start(
                self.prompt,
                examples,
                clean,
                self.objective,
                scorer,
                searching=self.settings.search,
                seed=self.seed,
            )
        if 0 < len(examples.held_out) <= scorer.left:
            self._check(None)

    def _resume(self, tensors: dict[str, Tensor], state: dict[str, Any], set_aside: int) -> None:
        progress, budget = Progress(**state), self._progress.budget
        if None not in (progress.version, self.layer.version) and progress.version != self.layer.version:
            raise ModelChanged(f"the checkpoint was learned from version {progress.version}")
        if progress.budget != budget:
            room = max(0, budget - self.layer.meter.sent("learn") - set_aside)
            progress.budget, progress.allowance, progress.steps = budget, progress.used + room, None
        self._progress = progress
        self.scorer.allowance, self.scorer.used = progress.allowance, progress.used
        self.prompt.load_state_dict(_section(tensors, "prompt"))
        for name, part in self._parts.items():
            part |= _section(tensors, name)
        self.objective.refit()

    def _train(self, saved: dict[str, Tensor]) -> None:
        progress, examples, held_out = self._progress, self.examples, len(self.examples.held_out)
        rows = (
            rows_left_to_learn(self.prompt, examples)
            if isinstance(self.prompt, GatedPrompt)
            else examples.learn
        )
        if not len(rows):
            progress.stopped = "converged"
            self._save()
            return
        settings = scaled(self.settings, progress.allowance)
        optimiser = make_optimiser(settings)
        trainer = Trainer(
            self.prompt,
            self.encoder,
            optimiser,
            self.objective,
            self.scorer,
            examples,
            rows,
            settings,
            self.seed,
        )
        for name, part in {"optimiser": optimiser.state, "trainer": trainer.state}.items():
            part |= {key: tensor.to(self._device) for key, tensor in _section(saved, name).items()}
            self._parts[name] = part

        least, most = _INTERVAL_RANGE
        between = min(progress.allowance // 12, most)
        if held_out:
            between = max(between, least, 5 * held_out)
        interval = max(1, between // trainer.step_images)
        if progress.steps is None:
            progress.steps = progress.step + _steps_within(
                self.scorer.left, trainer.step_images, interval, held_out
            )
            if settings.epochs:
                progress.steps = min(
                    progress.steps, settings.epochs * max(1, len(rows) // settings.batch_size)
                )
        self._save()
        if not progress.stopped:
            self.layer.provider.expect((progress.steps - progress.step) * trainer.step_images)
        while progress.step < progress.steps and not progress.stopped:
            losses = []
            for _ in range(min(interval, progress.steps - progress.step)):
                losses.append(trainer.step(progress.step, progress.steps))
                progress.step += 1
            self.layer.settle()
            self.objective.refit()
            self._check(float(torch.stack(losses).mean()))
            self._save()

    def _check(self, loss: float | None) -> None:
        rows, logits = self.examples.held_out, None
        if len(rows):
            self._freeze()
            logits = self.objective.logits(self.scorer.prompted(self.prompt, rows))
            self._stop.check(self.prompt, miss(logits, self.examples.targets[rows]))
            if self._stop.exhausted:
                self._progress.stopped = "converged"
        self._record(loss, logits)

    def _freeze(self) -> None:
        self.prompt.freeze(self.examples.context.to(self._device))
        self.prompt.eval()

    def _record(self, loss: float | None, logits: Tensor | None) -> None:
        targets = self.examples.targets[self.examples.held_out]
        row: dict[str, Any] = {
            "step": self._progress.step,
            "images": len(self.examples.pixels) + self.scorer.used,
        }
        row |= {"loss": loss, "held_out_loss": None, "held_out_accuracy": None}
        if logits is not None and len(logits):
            row |= {
                "held_out_loss": float(miss(logits, targets).mean()),
                "held_out_accuracy": accuracy(logits, targets),
            }
        self._progress.history.append(row)
        if loss is not None:
            self.on_loss(loss)

    def _save(self) -> None:
        progress, now = self._progress, time.perf_counter()
        progress.seconds += now - self._clock
        progress.used, progress.version, self._clock = self.scorer.used, self.layer.version, now
        if self.folder:
            parts = self._parts | {"prompt": self.prompt.state_dict()}
            tensors = {
                f"{name}.{key}": tensor for name, part in parts.items() for key, tensor in part.items()
            }
            self.folder.save_checkpoint(tensors, asdict(progress))


def _steps_within(images: int, step_images: int, interval: int, check_images: int) -> int:
    """The steps that `images` pay for, with a check after each `interval` of them and after the last."""
    whole, rest = divmod(max(0, images), interval * step_images + check_images)
    return whole * interval + max(0, rest - check_images) // step_images


def _section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }
