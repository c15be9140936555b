"""What a fit keeps of its provider, so that a later run can tell whether it is still the same model."""

from __future__ import annotations

from collections.abc import Collection
from itertools import combinations

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from ..provider import ScoreKind
from .drift import Digest, agree, is_bare
from .form import Form

_COLOURS = [(220, 30, 30), (30, 200, 40), (30, 50, 220), (240, 230, 60)]
CARDS = len(_COLOURS)


def cards(size: int) -> Tensor:
    """Stripes, checks, rings and grain, each in its own colour, which almost any model tells apart.

    Adapters store the replies to them, so they must never change. Integers make them the same everywhere.
    """
    y = (torch.arange(size) * 256 // size)[:, None].expand(size, size)
    x = y.T
    rings = ((x - 128) ** 2 + (y - 128) ** 2) // 24
    grain = (x // 4 * 7919 + y // 4 * 104_729 + x // 4 * (y // 4) * 1_299_709) % 251
    shades = torch.stack([4 * (x + y), 255 * ((x // 32 + y // 32) % 2), rings, grain]) % 256
    return ((255 + shades[..., None]) * torch.tensor(_COLOURS)[:, None, None] // 510).to(torch.uint8)


class Reference(BaseModel):
    """It holds nothing of the user's images, since adapters get shared."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    form: Form = Form()
    #: The model version in the replies.
    version: str | None = None
    #: The side of the cards, and the different replies that each got. A card that proves nothing has none.
    size: int = Field(default=0, ge=0, le=4096)
    replies: list[list[Digest]] = Field(default=[], max_length=CARDS)
    #: The usual gap between two replies to one image; see `drift.gap`.
    noise: float = Field(default=0.0, ge=0)

    @property
    def usable(self) -> list[int]:
        return [card for card, replies in enumerate(self.replies) if replies and self.size]

    def tells_images_apart(self, kind: ScoreKind) -> bool:
        """If not, as when every card gets one bare label, another model might answer them just the same."""
        pairs = combinations(filter(None, self.replies), 2)
        return any(not agree(one, other, kind, self.noise) for one, other in pairs)

    def is_disproved_by(self, differing: Collection[int], noise: float) -> bool:
        """One card is enough only if its scores are exact."""
        exact = not noise and not any(is_bare(self.replies[card][0]) for card in differing)
        return bool(differing) and len(differing) >= (1 if exact else min(2, len(self.usable)))

    def same_model(self, other: Reference, kind: ScoreKind) -> bool | None:
        """None if the two cannot be compared."""
        shared = set(self.usable) & set(other.usable)
        if self.size != other.size or not shared:
            return None
        noise = max(self.noise, other.noise)
        differing = [
            card for card in shared if not agree(self.replies[card], other.replies[card], kind, noise)
        ]
        return not self.is_disproved_by(differing, noise)
