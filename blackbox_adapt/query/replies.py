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
from ..errors import ProviderError, UnreadableReply
from ..provider import ProviderInfo
from .form import FormCheck, Misfit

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
            f"The first error was: {errors[min(errors)]}"
        )
        self.errors = errors
        self.replies = replies


def _bad(what: str, fix: str = "Check the provider's options and its model.") -> UnreadableReply:
    # Only types and numbers are ever quoted: a reply's text could echo a secret.
    return UnreadableReply(f"The provider returned {what}. {fix}")


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)


def _require_numbers(values: Any) -> None:
    for kind in set(map(type, values)):
        if not issubclass(kind, Real) or kind is bool:
            raise _bad(f"a {kind.__name__} where a score should be a number")


class Reader:
    """Checks one provider's replies: that they are scores at all, and through `form`, the usual ones."""

    def __init__(self, info: ProviderInfo, form: FormCheck | None = None) -> None:
        self._info, self._form = info, form or FormCheck(info)
        #: The least and greatest of the scores that wait on an accelerator to be checked.
        self._extremes: Tensor | None = None

    def read(self, raw: object, count: int) -> Batch:
        """A reply that is at fault alone gives way to its error.

        Values on an accelerator are left for `rows` or `check_values`, because reading them waits for it.
        """
        if isinstance(raw, np.ndarray):
            raw = torch.from_numpy(raw.astype(np.float32)) if raw.dtype.kind in "fiu" else raw.tolist()
        if isinstance(raw, Tensor):
            if raw.ndim != 2 or len(raw) != count:
                raise _bad(f"an array of shape {tuple(raw.shape)} for {count} images, not {count} x labels")
            if raw.dtype == torch.bool or raw.is_complex():
                raise _bad(f"an array of {raw.dtype} where scores should be real numbers")
            self._check_width(raw.shape[1])
            # A copy, because a compiled model may reuse its output buffer.
            scores = raw.detach().to(torch.float32, copy=True)
            if not scores.is_cpu or (self._in_range(*map(float, scores.aminmax())) and self._adds_up(scores)):
                return scores
            raw = list(scores)
        if not isinstance(raw, Sequence) or not _is_list(raw):
            raise _bad(f"a {type(raw).__name__}, not an array or a list with one reply for each image")
        if len(raw) != count:
            raise _bad(f"{len(raw)} replies for {count} images")
        return [self._row_or_error(item) for item in raw]

    def rows(self, batch: Batch) -> Sequence[Row | ProviderError]:
        """A batch as checked rows on the host."""
        if not isinstance(batch, Tensor):
            return batch
        scores = batch.cpu().numpy()
        if not batch.is_cpu:
            self._check_range(scores.min(), scores.max())
        return list(scores)

    def check_values(self, scores: Tensor) -> None:
        """Take note of scores on an accelerator, for `settle`."""
        if not scores.is_cpu:
            values = (
                scores.flatten() if self._extremes is None else torch.cat([scores.flatten(), self._extremes])
            )
            self._extremes = torch.stack(values.aminmax())

    def settle(self) -> None:
        extremes, self._extremes = self._extremes, None
        if extremes is not None:
            self._check_range(*extremes.tolist())

    def stored(self, row: Row) -> Row | None:
        """None for a stored reply that would not be accepted now."""
        try:
            return self._checked(row, bare=None)
        except (ProviderError, TypeError, ValueError):
            return None

    def join(self, rows: Sequence[Any], device: torch.device) -> Replies:
        if rows and isinstance(rows[0], dict):
            return [dict(row) for row in rows]
        if rows:
            return torch.from_numpy(np.stack(rows)).to(device)
        width = len(self._info.labels or ()) if self._form.width is None else self._form.width
        return torch.empty(0, width, dtype=torch.float32, device=device) if width else []

    def _row_or_error(self, item: Any) -> Row | ProviderError:
        try:
            return item if isinstance(item, ProviderError) else self._row(item)
        except ProviderError as error:
            return error

    def _row(self, item: Any) -> Row:
        if isinstance(item, Tensor | np.ndarray):
            item = item.tolist()
        if isinstance(item, str):
            item = [item] if item else []
        if isinstance(item, Mapping):
            if not all(isinstance(label, str) for label in item):
                raise _bad("a label that is not a string")
            _require_numbers(item.values())
            return self._checked({str(label): float(score) for label, score in item.items()}, bare=False)
        if not _is_list(item):
            raise _bad(f"a {type(item).__name__} for an image, not scores or labels")
        if all(isinstance(label, str) for label in item):
            return self._checked(dict.fromkeys(map(str, item), 1.0), bare=True)
        _require_numbers(item)
        with np.errstate(over="ignore"):  # What overflows is refused, as infinity.
            return self._checked(np.array(item, np.float32), bare=False)

    def _checked(self, row: Row, *, bare: bool | None) -> Row:
        if not isinstance(row, dict):
            if len(row):
                self._check_range(row.min(), row.max())
            self._check_width(len(row))
            self._check_total(row)
            return row
        if len(row) > MAX_SCORES or sum(map(len, row)) > MAX_LABEL_CHARACTERS:
            raise _bad(f"an oversized reply ({len(row):,} labels, {sum(map(len, row)):,} characters)")
        if row:
            values = np.fromiter(row.values(), np.float64, len(row))
            self._check_range(values.min(), values.max())
        row = self._form.check_labels(row, bare=bare)
        if row and set(row.values()) != {1.0}:
            self._check_total(values)
        return row

    def _adds_up(self, rows: Tensor | np.ndarray) -> bool:
        return self._info.kind != "probabilities" or self._form.accepts_totals(rows.sum(1).tolist())

    def _check_total(self, scores: np.ndarray) -> None:
        if not self._adds_up(scores[None]):
            raise Misfit(
                f"The provider returned probabilities that add up to {scores.sum():.2g}, and not to 1."
            )

    def _check_width(self, width: int) -> None:
        if not width:
            raise _bad("an array with no scores")
        if width > MAX_SCORES:
            raise _bad(f"an oversized reply ({width:,} scores for an image)")
        if self._info.labels is not None and width != len(self._info.labels):
            raise _bad(f"{width} scores for an image, but it has {len(self._info.labels)} labels")
        self._form.check_width(width)

    def _in_range(self, low: float, high: float) -> bool:
        if self._info.kind == "logits":
            return math.isfinite(low) and math.isfinite(high)
        return low >= -_SLACK and high <= 1 + _SLACK

    def _check_range(self, low: float, high: float) -> None:
        if self._in_range(low, high):
            return
        if not (math.isfinite(low) and math.isfinite(high)):
            raise _bad("NaN or infinity as a score")
        fix = "If they are logits, set the provider's kind to logits (-o kind=logits)."
        if low >= 0 and high <= 100:
            fix = "If they are percentages, divide them by 100 (-o scale=100 for `http` and `aws-sagemaker`)."
        raise _bad(f"scores from {low:.4g} to {high:.4g}, but {self._info.kind} lie between 0 and 1", fix)
