"""Any provider's replies -> one matrix of log-scale scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import ProviderError
from ..provider import ProviderInfo, ScoreKind

Replies = Tensor | list[dict[str, float]]

#: How far below a reply's lowest label the labels that it leaves out are put, in nats.
_GAP = 0.5
#: The least probability taken to be left for unlisted labels, and the closest a confidence comes to 1.
_RESOLUTION = 1e-3


@dataclass(frozen=True)
class ScoreSpace:
    """The columns that replies are laid out in, and how their values reach the log scale."""

    labels: list[str]
    kind: ScoreKind
    #: Whether the replies that it was built from left labels out or rounded them to zero.
    truncated: bool = False
    #: Where a missing confidence is put. Confidences are absolute, so one floor serves every reply.
    floor: float = 0.0

    @classmethod
    def of(cls, replies: Replies, info: ProviderInfo) -> ScoreSpace:
        """The space of `replies`. An open vocabulary holds the labels seen in them."""
        if info.labels is not None:
            labels = list(info.labels)
        elif isinstance(replies, Tensor):
            labels = [str(column) for column in range(replies.shape[1])]
        else:
            labels = sorted({label for reply in replies for label in reply}) or [""]
        logs = _logarithms(cls(labels, info.kind).table(replies), info.kind)
        known = logs[logs.isfinite()]
        floor = min(float(known.min()) if len(known) else 0.0, 0.0) - _GAP
        return cls(labels, info.kind, len(known) < logs.numel(), floor)

    def table(self, replies: Replies) -> Tensor:
        """N x labels raw scores, NaN where a reply leaves a label out. Unknown labels are ignored."""
        if not len(replies):
            return torch.zeros(0, len(self.labels))
        if isinstance(replies, Tensor):
            if replies.shape[1] != len(self.labels):
                raise ProviderError(
                    f"The provider gave {replies.shape[1]} scores an image where {len(self.labels)} were "
                    "expected. Use the model that the adapter was fitted to."
                )
            return replies
        columns = {label: column for column, label in enumerate(self.labels)}
        table = torch.full((len(replies), len(columns)), math.nan)
        for row, reply in zip(table.numpy(), replies, strict=True):
            for label in reply.keys() & columns.keys():
                row[columns[label]] = reply[label]
        return table

    def log_scale(self, table: Tensor) -> Tensor:
        """Raw scores -> log scores, with what is missing strictly below everything that is listed."""
        logs = _logarithms(table, self.kind)
        listed = logs > -math.inf
        lowest = torch.where(listed, logs, math.inf).amin(1, keepdim=True)
        # An empty reply favours no label.
        cut = torch.where(lowest < math.inf, lowest - _GAP, 0.0)
        if self.kind == "confidences":
            return torch.where(listed, logs, cut.clamp(max=self.floor))
        if self.kind == "probabilities":
            left_over = 1 - torch.where(listed, table, 0.0).sum(1, keepdim=True)
            cut = torch.minimum(cut, left_over.clamp(min=_RESOLUTION).log())
        filled = torch.where(listed, logs, cut)
        return filled - cut if self.truncated else filled

    def __call__(self, replies: Replies) -> Tensor:
        return self.log_scale(self.table(replies))


def _logarithms(table: Tensor, kind: ScoreKind) -> Tensor:
    """NaN or minus infinity where a score is missing or was rounded to zero."""
    if kind == "logits":
        return table
    if kind == "confidences":
        return table.log() - (1 - table).clamp(min=_RESOLUTION).log()
    return table.log()


def join(parts: Sequence[Replies]) -> Replies:
    if isinstance(parts[0], Tensor):
        return torch.cat([part for part in parts if isinstance(part, Tensor)])
    return [reply for part in parts if isinstance(part, list) for reply in part]
