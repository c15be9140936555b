"""The stages of learning a prompt, with their checks, early stop and checkpoints."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..components import make_optimiser
from ..encoders import Encoder
from ..errors import CapReached
from ..prompts import GatedPrompt, Prompt
from ..query.layer import ModelChanged, QueryLayer
from ..readouts.evidence import improves, miss
from ..run_folder import RunFolder
from ..settings import Settings
from .captioning import caption_images, choose_threshold
from .examples import Examples
from .objective import Objective
from .scorer import Scorer
from .search import search
from .trainer import Trainer

#: The most of the allowance that the search may take.
_SEARCH_SHARE = 0.7
#: Images between two rounds of bookkeeping: a twelfth of the allowance, within these bounds.
_INTERVAL_RANGE = (320, 2560)
#: Checks without progress before stopping: while steps have shown none at all, and afterwards.
_PATIENCE = (2, 4)
#: Steps cannot pay for themselves when captions decide nearly every image.
_MOSTLY_CAPTIONED = 0.9
#: The allowance at which `scale_to_budget` takes the settings' step size and a quarter of their batch.
_SMALL_BUDGET = 2560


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
    best_step: int = 0
    stale_checks: int = 0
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
        self._best: dict[str, Tensor] = {}
        self._clock = time.perf_counter()
        saved = self.folder.load_checkpoint() if self.folder else None
        tensors = saved[0] if saved else {}
        if saved:
            self._resume(Progress(**saved[1]), tensors, budget, set_aside)
        else:
            self._progress = Progress(budget, self.scorer.allowance)
        try:
            if not saved:
                self._start(clean)
            self._train(tensors)
        except CapReached:
            self._progress.stopped = "cap"
        if self._best:
            self.prompt.load_state_dict(_section(self._best, "prompt"))
        self._freeze()
        return self._progress

    def _resume(self, progress: Progress, tensors: dict[str, Tensor], budget: int, set_aside: int) -> None:
        if None not in (progress.version, self.layer.version) and progress.version != self.layer.version:
            raise ModelChanged(f"the checkpoint was learned from version {progress.version}")
        if progress.budget != budget:
            room = max(0, budget - self.layer.meter.sent("learn") - set_aside)
            progress.budget, progress.allowance, progress.steps = budget, progress.used + room, None
        self._progress, self._best = progress, _section(tensors, "best")
        self.scorer.allowance, self.scorer.used = progress.allowance, progress.used
        self.prompt.load_state_dict(_section(tensors, "prompt"))
        self.objective.state |= _section(tensors, "objective")
        self.objective.refit()

    def _start(self, clean: Tensor) -> None:
        prompt, examples, scorer = self.prompt, self.examples, self.scorer
        self._record(logits=self.objective.logits(clean[examples.held_out]))
        if isinstance(prompt, GatedPrompt):
            later = len(examples.held_out) + (caption_images(examples) if prompt.has_captions else 0)
            if self.settings.search:
                allowance = min(int(_SEARCH_SHARE * scorer.left), scorer.left - later)
                self._progress.moves = search(
                    prompt, examples, clean, self.objective, scorer, allowance=allowance, seed=self.seed
                )
            if prompt.has_captions:
                choose_threshold(prompt, examples, self.objective, scorer)
        if 0 < len(examples.held_out) <= scorer.left:
            self._record(logits=self._check())

    def _train(self, tensors: dict[str, Tensor]) -> None:
        progress, examples, rows = self._progress, self.examples, self.examples.learn
        if isinstance(self.prompt, GatedPrompt):
            captioned = self.prompt.captioned(examples.context[rows].to(self.prompt.start.device)).cpu()
            if captioned.float().mean() >= _MOSTLY_CAPTIONED:
                progress.stopped = "converged"
            else:
                rows = rows[~captioned]
        settings = _scaled(self.settings, progress.allowance)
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
        device = next(self.prompt.parameters()).device
        parts = {"optimiser": optimiser.state, "trainer": trainer.state}
        for name, state in parts.items():
            state |= {key: tensor.to(device) for key, tensor in _section(tensors, name).items()}

        least, most = _INTERVAL_RANGE
        between = max(min(max(progress.allowance // 12, least), most), 5 * len(examples.held_out))
        interval = max(1, between // trainer.step_images)
        if progress.steps is None:
            progress.steps = progress.step + _steps_within(
                self.scorer.left, trainer.step_images, interval, len(examples.held_out)
            )
            if settings.epochs:
                progress.steps = min(
                    progress.steps, settings.epochs * max(1, len(rows) // settings.batch_size)
                )
        self._save(parts)
        while progress.step < progress.steps and progress.stopped != "converged":
            end = min(progress.step + interval, progress.steps)
            losses = [trainer.step(number, progress.steps) for number in range(progress.step, end)]
            progress.step = end
            self.objective.refit()
            self._record(float(torch.stack(losses).mean()), self._check() if len(examples.held_out) else None)
            self._save(parts)

    def _check(self) -> Tensor:
        """Score the held-out images, keep the best weights so far, and notice when progress has ended."""
        progress, rows = self._progress, self.examples.held_out
        self._freeze()
        logits = self.objective.logits(self.scorer.prompted(self.prompt, rows))
        misses = miss(logits, self.examples.targets[rows])
        best = self._best.get("misses")
        # Leaving the starting point takes evidence; after that, any progress counts.
        if best is None or (
            misses.mean() < best.mean() - 1e-3 if progress.best_step else improves(best, misses)
        ):
            self._best = {"misses": misses} | _prefixed("prompt", self.prompt.state_dict())
            progress.best_step, progress.stale_checks = progress.step, 0
        elif progress.best_step or not self._trending_down(misses):
            progress.stale_checks += 1
        if progress.stale_checks >= _PATIENCE[progress.best_step > 0]:
            progress.stopped = "converged"
        return logits

    def _trending_down(self, misses: Tensor) -> bool:
        earlier = [row["held_out_loss"] for row in self._progress.history[1:]]
        return float(misses.mean()) < min(earlier, default=math.inf) - 1e-3

    def _freeze(self) -> None:
        device = next(self.prompt.parameters()).device
        self.prompt.freeze(self.examples.context.to(device))
        self.prompt.eval()

    def _record(self, loss: float | None = None, logits: Tensor | None = None) -> None:
        row = {
            "step": self._progress.step,
            "images": len(self.examples.pixels) + self.scorer.used,
            "loss": loss,
        }
        row |= {"held_out_loss": None, "held_out_accuracy": None}
        if logits is not None and len(logits):
            targets = self.examples.targets[self.examples.held_out]
            row["held_out_loss"] = float(miss(logits, targets).mean())
            row["held_out_accuracy"] = float((logits.argmax(1) == targets).float().mean())
        self._progress.history.append(row)
        if loss is not None:
            self.on_loss(loss)

    def _save(self, parts: dict[str, dict[str, Tensor]]) -> None:
        progress, now = self._progress, time.perf_counter()
        progress.seconds += now - self._clock
        progress.used, progress.version, self._clock = self.scorer.used, self.layer.version, now
        if self.folder:
            parts = parts | {
                "prompt": self.prompt.state_dict(),
                "objective": self.objective.state,
                "best": self._best,
            }
            tensors = {
                key: value for name, part in parts.items() for key, value in _prefixed(name, part).items()
            }
            self.folder.save_checkpoint(tensors, asdict(progress))


def _scaled(settings: Settings, allowance: int) -> Settings:
    """Noise in a normalised step averages out as the square root of the batch, and over a longer run."""
    if not settings.scale_to_budget:
        return settings
    growth = max(1.0, allowance / _SMALL_BUDGET)
    share = min(1.0, math.sqrt(growth) / 4)
    batch_size = max(1, round(settings.batch_size * share))
    step_size = settings.step_size * math.sqrt(share) / growth**0.25
    return settings.model_copy(update={"batch_size": batch_size, "step_size": step_size})


def _steps_within(images: int, step_images: int, interval: int, check_images: int) -> int:
    """The steps that `images` pay for, with a check after each `interval` of them and after the last."""
    whole, rest = divmod(max(0, images), interval * step_images + check_images)
    return whole * interval + max(0, rest - check_images) // step_images


def _prefixed(name: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{name}.{key}": tensor.detach().clone() for key, tensor in tensors.items()}


def _section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.")
    }
