"""Whatever a provider returned -> checked vectors or mappings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..core.scores import Replies
from ..errors import ProviderError
from ..provider import ProviderInfo

#: One image's reply: float32 scores in the order of the labels, or scores by label.
Row: TypeAlias = np.ndarray | dict[str, float]
#: One request's reply. A tensor stays whole, so that it need not leave its device.
Batch: TypeAlias = Tensor | list[Row | ProviderError]

MAX_SCORES = 250_000
MAX_LABEL_CHARACTERS = 4_000_000
# Half precision can put a probability just past its bounds.
_SLACK = 0.005


class Answers(NamedTuple):
    """The `replies` to the images at `positions`, and why the provider `refused` the others."""

    replies: Replies
    positions: list[int]
    refused: dict[int, str]


class ImagesRejected(ProviderError):
    """Some images failed for good: `errors` by position, and the `replies` of the others in order."""

    def __init__(self, errors: dict[int, str], replies: Replies) -> None:
        super().__init__(
            f"The provider rejected {len(errors):,} of {len(errors) + len(replies):,} images. "
            f"The first: {errors[min(errors)]}"
        )
        self.errors = errors
        self.replies = replies


def _bad(what: str, fix: str = "Check the provider's options and its model.") -> ProviderError:
    # Only types and numbers are ever quoted: a reply's text could echo a secret.
    return ProviderError(f"The provider returned {what}. {fix}")


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _require_numbers(values: Any) -> None:
    for kind in set(map(type, values)):
        if not issubclass(kind, Real) or kind is bool:
            raise _bad(f"a {kind.__name__} where a score should be a number")


class Reader:
    """Checks one provider's replies, and holds them all to the form of the first."""

    def __init__(self, info: ProviderInfo) -> None:
        self._info = info
        #: Scores in a vector; 0 for mappings; None before the first reply.
        self._width: int | None = None
        #: The least and greatest of the scores that wait on an accelerator to be checked.
        self._extremes: Tensor | None = None

    def read(self, raw: object, count: int) -> Batch:
        """A whole tensor's values are left for `check_values`, because reading them waits for its device."""
        if isinstance(raw, np.ndarray):
            raw = torch.from_numpy(raw.astype(np.float32)) if raw.dtype.kind in "fiu" else raw.tolist()
        if isinstance(raw, Tensor):
            if raw.ndim != 2 or len(raw) != count:
                raise _bad(f"an array of shape {tuple(raw.shape)} for {count} images, not {count} x labels")
            if raw.dtype == torch.bool or raw.is_complex():
                raise _bad(f"an array of {raw.dtype} where scores should be real numbers")
            self._check_width(raw.shape[1])
            # A copy, because a compiled model may reuse its output buffer.
            return raw.detach().to(torch.float32, copy=True)
        if not isinstance(raw, Sequence) or not _is_list(raw):
            raise _bad(f"a {type(raw).__name__}, not an array or a list with one reply for each image")
        if len(raw) != count:
            raise _bad(f"{len(raw)} replies for {count} images")
        return [item if isinstance(item, ProviderError) else self._row(item) for item in raw]

    def rows(self, batch: Batch) -> Sequence[Row | ProviderError]:
        """A batch as checked rows on the host."""
        if not isinstance(batch, Tensor):
            return batch
        scores = batch.cpu().numpy()
        self._check_range(scores.min(), scores.max())
        return list(scores)

    def check_values(self, scores: Tensor) -> None:
        """On an accelerator, this only takes note of them for `settle`."""
        values = scores.flatten() if self._extremes is None else torch.cat([scores.flatten(), self._extremes])
        self._extremes = torch.stack(values.aminmax())
        if scores.is_cpu:
            self.settle()

    def settle(self) -> None:
        extremes, self._extremes = self._extremes, None
        if extremes is not None:
            self._check_range(*extremes.tolist())

    def check_row(self, row: Row) -> None:
        if not isinstance(row, dict):
            self._check_width(len(row))
            self._check_range(row.min(), row.max())
            return
        if len(row) > MAX_SCORES or sum(map(len, row)) > MAX_LABEL_CHARACTERS:
            raise _bad(f"an oversized reply ({len(row):,} labels, {sum(map(len, row)):,} characters)")
        if row:
            values = np.fromiter(row.values(), np.float64, len(row))
            self._check_range(values.min(), values.max())
        self._hold_form(0)

    def join(self, rows: Sequence[Any], device: torch.device) -> Replies:
        if rows and isinstance(rows[0], dict):
            return [dict(row) for row in rows]
        if rows:
            return torch.from_numpy(np.stack(rows)).to(device)
        width = len(self._info.labels or ()) if self._width is None else self._width
        return torch.empty(0, width, dtype=torch.float32, device=device) if width else []

    def _row(self, item: Any) -> Row:
        if isinstance(item, Tensor | np.ndarray):
            item = item.tolist()
        if isinstance(item, str):
            item = [item] if item else []
        row: Row
        if isinstance(item, Mapping):
            if not all(isinstance(label, str) for label in item):
                raise _bad("a label that is not a string")
            _require_numbers(item.values())
            row = {str(label): float(score) for label, score in item.items()}
        elif not _is_list(item):
            raise _bad(f"a {type(item).__name__} for an image, not scores or labels")
        elif all(isinstance(label, str) for label in item):
            row = dict.fromkeys(map(str, item), 1.0)
        else:
            _require_numbers(item)
            with np.errstate(over="ignore"):  # What overflows is refused below, as infinity.
                row = np.array(item, np.float32)
        self.check_row(row)
        return row

    def _check_width(self, width: int) -> None:
        if not width:
            raise _bad("an array with no scores")
        if width > MAX_SCORES:
            raise _bad(f"an oversized reply ({width:,} scores for an image)")
        if self._info.labels is not None and width != len(self._info.labels):
            raise _bad(f"{width} scores for an image, but it has {len(self._info.labels)} labels")
        self._hold_form(width)

    def _hold_form(self, width: int) -> None:
        if self._width is None:
            self._width = width
        elif width != self._width:
            now, before = (f"{n} scores an image" if n else "scores by label" for n in (width, self._width))
            raise _bad(f"{now} after {before}", "If its model has changed, start again with --fresh.")

    def _check_range(self, low: float, high: float) -> None:
        if not (math.isfinite(low) and math.isfinite(high)):
            raise _bad("NaN or infinity as a score")
        if self._info.kind != "logits" and (low < -_SLACK or high > 1 + _SLACK):
            raise _bad(
                f"scores from {low:.4g} to {high:.4g}, but {self._info.kind} lie between 0 and 1",
                "If they are logits, set the provider's kind to logits (-o kind=logits).",
            )
