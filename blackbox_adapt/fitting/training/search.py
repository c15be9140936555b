"""A race among large corrections that all images share.

One image's loss says little about 141 directions, but a few dozen rank a dozen plain changes.
"""

import torch
from torch import Tensor

from ...prompts import GatedPrompt
from ...prompts.corrections import MOVES
from ...readouts.labels import rank_in_class
from ..randomness import generator
from ..splits import spread
from .trials import Trials

_ROUNDS = 4
#: The images on which all moves are tried, and the most on which the finalists are.
_FIRST_HEAT, _FINAL_HEAT = 16, 128
#: The moves that go on to each later heat, and to the next round.
_SURVIVORS, _RETRIED = (5, 2), 7
#: The most of the allowance that the search may take.
_SHARE = 0.7


def search(prompt: GatedPrompt, trials: Trials, seed: int) -> list[str]:
    """Add winning moves to `prompt.start` until none helps, and return their names."""
    allowance, judge = trials.allowance, trials.training.judge
    stop = allowance.used + min(int(_SHARE * allowance.left), allowance.left - len(trials.splits.check))
    pool, standing, moves, taken = trials.splits.learn, trials.clean.scores.clone(), list(MOVES), []
    for number in range(_ROUNDS):
        order = _running_order(pool, trials, generator(seed, "round", number))[:_FINAL_HEAT]
        heats = _heats(len(moves), min(_FIRST_HEAT, len(order)), len(order), stop - allowance.used)
        if not heats:
            break
        seen = dict.fromkeys(moves, standing[:0])
        ranking = moves
        for heat, (runners, count) in enumerate(heats):
            rows, logits = order[:count], {}
            for name in ranking[:runners]:
                scores = _try(prompt, MOVES[name], trials, rows[len(seen[name]) :])
                seen[name] = torch.cat([seen[name], scores])
                logits[name] = trials.logits(seen[name], rows)
            loss = judge.on(rows).loss
            ranking = sorted(logits, key=lambda name: loss(logits[name])) + ranking[runners:]
            before, after = trials.logits(standing[rows], rows), logits[ranking[0]]
            if heat and loss(after) >= loss(before):
                break
        if not judge.on(rows).prefers(after, before):
            break
        prompt.start = prompt.start + MOVES[ranking[0]].to(prompt.start.device)
        taken.append(ranking[0])
        standing[rows] = seen[ranking[0]]
        trials.objective.observe(rows, standing[rows])
        # Later rounds compare with this one, so they can only use the images that it saw.
        pool, moves = rows, ranking[:_RETRIED]
    trials.objective.refit()
    return taken


def _running_order(rows: Tensor, trials: Trials, random: torch.Generator) -> Tensor:
    """`rows` so that any first few can be judged: as many of a class together as the objective needs."""
    targets = trials.training.labels.targets
    rows = spread(rows, targets, random)
    lap = rank_in_class(targets[rows]) // trials.objective.least_shots
    classes = torch.randperm(trials.training.labels.classes, generator=random)
    return rows[(lap * len(classes) + classes[targets[rows]]).argsort(stable=True)]


def _try(prompt: GatedPrompt, move: Tensor, trials: Trials, rows: Tensor) -> Tensor:
    start, prompt.start = prompt.start, prompt.start + move.to(prompt.start.device)
    try:
        return trials.scores(prompt, rows)
    finally:
        prompt.start = start


def _heats(moves: int, first: int, pool: int, allowance: int) -> list[tuple[int, int]]:
    """(runners, images) for each heat that the allowance covers."""
    heats: list[tuple[int, int]] = []
    done = 0
    for runners, wanted in zip((moves, *_SURVIVORS), (first, min(pool, first * 5 // 2), pool), strict=True):
        count = min(wanted, done + allowance // runners)
        if count >= first and count > done:
            heats.append((runners, count))
            allowance -= runners * (count - done)
            done = count
        elif not heats:
            break
    return heats
