"""A fit from its first image to its adapter: what is learned, and what is kept."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..adapter.preprocessor import apply_prompt
from ..core.metrics import accuracy
from ..errors import CapReached
from ..methods.components import make_prompt
from ..prompts import GatedPrompt, NoPrompt, Prompt, PromptShape
from ..prompts.captions import draw_captions
from ..query.layer import ImagesRejected, QueryLayer
from ..readouts.stack import earns_its_place
from .clean_pass import clean_pass
from .examples import Examples, split
from .loop import Learner, Progress
from .objective import FixedObjective, LinearObjective
from .reading import Reading, read, remapped
from .run_folder import RunFolder
from .scorer import Scorer
from .setup import Setup, seeded

#: At this estimated accuracy, no affordable sample could show that a prompt helps.
_NEARLY_PERFECT = 0.98


@dataclass
class Outcome:
    setup: Setup
    prompt: Prompt
    notes: list[str] = field(default_factory=list)
    #: None without a provider.
    clean: Reading | None = None
    #: None unless a prompt was kept.
    prompted: Reading | None = None
    progress: Progress | None = None
    #: The training images that did not train the prompt.
    held_out: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    images_per_second: float | None = None
    #: The images that learning asked about, whether they were sent or cached.
    images_used: int = 0
    #: Whether a pass could not be finished, so that this is less than the plan would have given.
    cut_short: bool = False

    @property
    def final(self) -> Reading | None:
        return self.prompted or self.clean


def no_prompt(setup: Setup) -> Prompt:
    return NoPrompt(setup.settings, _shape(setup))


def learn(
    setup: Setup, layer: QueryLayer, folder: RunFolder | None, on_loss: Callable[[float], None]
) -> Outcome:
    notes: list[str] = []
    started = time.perf_counter()
    planned = setup
    setup, replies = clean_pass(planned, layer, notes)
    speed = len(replies) / (time.perf_counter() - started)
    clean = read(setup, replies)
    outcome = Outcome(
        setup,
        no_prompt(setup),
        notes,
        clean,
        images_per_second=speed,
        images_used=len(replies),
        cut_short=setup is not planned,
    )
    settings, plan, targets = setup.settings, setup.plan, setup.targets
    if not plan.training:
        return outcome
    estimate = clean.best.left_out
    if settings.guarded and estimate is not None and accuracy(estimate, targets) >= _NEARLY_PERFECT:
        notes.append("No prompt was learned: without one, nearly every training image is already right.")
        return outcome

    prompt, examples = _new_prompt(setup)
    # On a GPU, hashing each image would cost more than scoring it.
    replayable = folder is not None and layer.provider.info.device == "cpu"
    keep = plan.final_pass + plan.final_reserve
    scorer = Scorer(layer, clean.space, examples, allowance=plan.training, keep=keep, replayable=replayable)
    if settings.label_choice == "prompted" and clean.assigns_labels and 2 * len(targets) <= scorer.left:
        prompt.freeze(examples.context.to(layer.provider.info.device))
        with suppress(CapReached):
            outcome.clean = clean = remapped(
                setup, clean, scorer.prompted(prompt, torch.arange(len(targets)))
            )
    objective = (
        FixedObjective(clean.mapping.readout)
        if clean.mapping
        else LinearObjective(clean.scores, targets, examples.learn)
    )
    learner = Learner(
        prompt, setup.encoder, examples, objective, scorer, layer, settings, setup.seed, folder, on_loss
    )
    outcome.progress = progress = learner.learn(
        clean.scores, budget=plan.budget, set_aside=plan.final_pass + plan.reserve
    )
    outcome.held_out = examples.held_out
    outcome.images_used += progress.used
    if progress.seconds and progress.used:
        outcome.images_per_second = progress.used / progress.seconds
    if progress.stopped == "cap":
        notes.append("Retries used up the cap before training ended. A higher cap continues this run.")

    pixels = apply_prompt(prompt, examples.pixels, examples.context)
    if settings.guarded and torch.equal(pixels, examples.pixels):
        notes.append("No prompt was kept: none that was tried helped.")
        return outcome
    try:
        prompted = read(setup, layer.ask(pixels), clean)
        outcome.images_used += len(pixels)
    except (CapReached, ImagesRejected) as error:
        notes.append(f"The prompt could not be checked. {error}")
        outcome.cut_short = True
        if settings.guarded or settings.readout or clean.mapping is None:
            return outcome
        prompted = clean
    if settings.guarded and not earns_its_place(prompted.best, clean.best, targets, examples.held_out):
        notes.append(
            f"No prompt was kept: it did not help on {len(examples.held_out)} held-out training images."
        )
        return outcome
    outcome.prompt, outcome.prompted = prompt.cpu(), prompted
    return outcome


def _new_prompt(setup: Setup) -> tuple[Prompt, Examples]:
    assert setup.provider is not None
    with seeded(setup.seed):
        prompt = make_prompt(setup.settings, _shape(setup))
    context = prompt.context(setup.features)
    if isinstance(prompt, GatedPrompt) and prompt.reads_features and (gate := setup.local):
        prompt.gate_weight.copy_(gate.readout.feature_weight)
        prompt.gate_bias.copy_(gate.readout.bias)
        context = prompt.context(setup.features) if gate.left_out is None else gate.left_out.softmax(1)
        if prompt.has_captions:
            prompt.captions.copy_(draw_captions(setup.texts))
    rows = torch.arange(len(context))
    learning, held_out = split(setup.targets, setup.seed) if setup.settings.guarded else (rows, rows[:0])
    examples = Examples(setup.task.train.pixels, setup.targets, context, learning, held_out)
    return prompt.to(setup.provider.info.device), examples


def _shape(setup: Setup) -> PromptShape:
    return PromptShape(setup.size, len(setup.classes), setup.encoder.width)
