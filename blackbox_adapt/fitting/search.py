"""The first stage of `gated`: a race among large corrections that all images share.

One image's loss says little about 141 directions, but a few dozen rank a dozen plain changes.
"""

import torch
from torch import Tensor

from ..prompts import GatedPrompt
from ..prompts.corrections import MOVES
from ..readouts.evidence import improves, miss
from .examples import Examples, generator, spread
from .objective import Objective
from .scorer import Scorer

_ROUNDS = 4
#: The images on which all moves are tried, and the most on which the finalists are.
_FIRST_HEAT, _FINAL_HEAT = 16, 128
#: The moves that go on to each later heat, and to the next round.
_SURVIVORS, _RETRIED = (5, 2), 7


def search(
    prompt: GatedPrompt,
    examples: Examples,
    clean: Tensor,
    objective: Objective,
    scorer: Scorer,
    *,
    allowance: int,
    seed: int,
) -> list[str]:
    """Add winning moves to `prompt.start` until none helps, and return their names."""
    first = max(_FIRST_HEAT, objective.least_shots * (int(examples.targets.max()) + 1))
    pool = spread(examples.learn, examples.targets, generator(seed, "pool"))[: max(first, _FINAL_HEAT)]
    stop = scorer.used + allowance
    standing, moves, taken = clean.clone(), list(MOVES), []
    for number in range(_ROUNDS):
        order = spread(pool, examples.targets, generator(seed, "round", number))
        heats = _heats(len(moves), min(first, len(order)), len(order), stop - scorer.used)
        if not heats:
            break
        start = prompt.start.clone()
        seen = {name: torch.zeros(0, clean.shape[1]) for name in moves}
        ranking = moves
        for heat, (runners, count) in enumerate(heats):
            rows, targets = order[:count], examples.targets[order[:count]]
            losses = {}
            for name in ranking[:runners]:
                prompt.start = start + MOVES[name].to(start.device)
                seen[name] = torch.cat([seen[name], scorer.prompted(prompt, rows[len(seen[name]) :])])
                losses[name] = miss(objective.judge(seen[name], targets), targets)
            ranking = sorted(losses, key=lambda name: float(losses[name].mean())) + ranking[runners:]
            before, after = miss(objective.judge(standing[rows], targets), targets), losses[ranking[0]]
            if heat and after.mean() >= before.mean():
                break
        if not improves(before, after):
            prompt.start = start
            break
        prompt.start = start + MOVES[ranking[0]].to(start.device)
        taken.append(ranking[0])
        standing[rows] = seen[ranking[0]]
        objective.observe(rows, standing[rows])
        # Later rounds compare with this one, so they can only use the images that it saw.
        pool, moves = rows, ranking[:_RETRIED]
    objective.refit()
    return taken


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
