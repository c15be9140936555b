"""Keeping the best weights that held-out images have seen, and noticing when progress has ended."""

import torch
from torch import Tensor

from ..prompts import Prompt
from ..readouts.evidence import improves

#: Checks without a new low before stopping: until steps have proved themselves, and afterwards.
_PATIENCE = (2, 4)
_NEGLIGIBLE = 1e-3


class EarlyStop:
    def __init__(self) -> None:
        #: What must survive a checkpoint: the best weights so far, and the record of the checks.
        self.best: dict[str, Tensor] = {}
        self.state: dict[str, Tensor] = {"stale": torch.tensor(0), "proved": torch.tensor(False)}

    @property
    def exhausted(self) -> bool:
        return int(self.state["stale"]) >= _PATIENCE[int(self.state["proved"])]

    def check(self, prompt: Prompt, misses: Tensor) -> None:
        """`misses` are the held-out images' losses under `prompt`. The first check is the starting point."""
        state = self.state
        if first := "start" not in state:
            state["start"] = misses
        elif misses.mean() > state["lowest"] - _NEGLIGIBLE:
            state["stale"] += 1
            return
        state["lowest"], state["stale"] = misses.mean(), torch.tensor(0)
        # Leaving the starting point takes evidence; after that, any progress counts.
        state["proved"] = torch.tensor(bool(state["proved"]) or improves(state["start"], misses))
        if first or state["proved"]:
            self.best |= {name: tensor.clone() for name, tensor in prompt.state_dict().items()}
