"""Keeping the best weights that the checking images have seen, and noticing when progress has ended."""

import torch
from torch import Tensor

from ...prompts import Prompt
from ..judge import Judge

#: Checks without a new low before stopping: until steps have proved themselves, and afterwards.
_PATIENCE = (2, 4)
_NEGLIGIBLE = 1e-3


class EarlyStop:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        #: What must survive a checkpoint: the best weights so far, and the record of the checks.
        self.best: dict[str, Tensor] = {}
        self.state: dict[str, Tensor] = {"stale": torch.tensor(0), "proved": torch.tensor(False)}

    @property
    def exhausted(self) -> bool:
        return int(self.state["stale"]) >= _PATIENCE[int(self.state["proved"])]

    def check(self, prompt: Prompt, logits: Tensor) -> None:
        """`logits` are the checking images' under `prompt`. The first check is the starting point."""
        state, logits = self.state, self._judge.calibrated(logits)
        loss = torch.tensor(self._judge.loss(logits))
        if first := "start" not in state:
            state["start"] = logits
        elif loss > state["lowest"] - _NEGLIGIBLE:
            state["stale"] += 1
            return
        state["lowest"], state["stale"] = loss, torch.tensor(0)
        # Leaving the starting point takes evidence; after that, any progress counts.
        state["proved"] = torch.tensor(bool(state["proved"]) or self._judge.prefers(logits, state["start"]))
        if first or state["proved"]:
            self.best |= {name: tensor.clone() for name, tensor in prompt.state_dict().items()}
