"""The form and vocabulary of a provider's replies, which every reply is held to before it is believed."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from ..core.complaints import is_complaint, says_not_now
from ..core.secrets import SHORTEST_KEY, redact
from ..errors import TransientError, UnreadableReply
from ..provider import ProviderInfo

#: What holds for this many replies, such as that they all score the same labels, is taken to be the rule.
_ENOUGH_REPLIES = 8
_MOST_LABELS = 20_000


class Misfit(UnreadableReply):
    """A reply that is unlike those of the fit, or those earlier in the run."""


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    #: Scores in a vector; 0 for scores by label; None if unknown.
    width: int | None = None
    #: The labels seen, unless the provider declares its own.
    labels: list[str] = []
    #: Whether labels come with scores, and whether every reply listed all of them.
    scored: bool | None = None
    complete: bool = False
    #: Whether the probabilities in every reply added up to 1.
    normalised: bool = False


class FormCheck:
    """Holds replies to the `fitted` form, or without one, to what the earlier replies have shown."""

    def __init__(self, info: ProviderInfo, secrets: Sequence[str] = (), fitted: Form | None = None) -> None:
        self._info, self._fitted = info, fitted
        self._secrets = [secret for secret in secrets if len(secret) >= SHORTEST_KEY]
        form = fitted or Form()
        # Declared labels make vectors and mappings interchangeable from one run to the next.
        self.width = form.width if info.labels is None else None
        self._scored = form.scored
        self._known = set(info.labels or form.labels)
        self._closed = info.labels is not None or form.complete
        self._replies, self._all_complete = 0, True
        self._totals, self._all_normalised = 0, True
        self._lock = threading.Lock()

    def seen(self) -> Form:
        complete = self._all_complete and self._replies >= _ENOUGH_REPLIES and len(self._known) > 1
        with self._lock:
            labels = sorted(self._known) if self._info.labels is None else []
        return Form(
            width=self.width,
            labels=labels,
            scored=self._scored,
            complete=complete and bool(self._scored),
            normalised=self._all_normalised
            and self._totals >= _ENOUGH_REPLIES
            and bool(self.width or complete),
        )

    def accepts_totals(self, totals: Sequence[float]) -> bool:
        """Given what each reply's probabilities add up to. A broken model often answers with zeros."""
        if self._fitted is None:
            self._totals += len(totals)
            self._all_normalised &= all(abs(total - 1) < 0.02 for total in totals)
            return True
        return not self._fitted.normalised or all(abs(total - 1) < 0.5 for total in totals)

    def check_width(self, width: int) -> None:
        if self.width is None:
            self.width = width
        elif width != self.width:
            now, before = (f"{n} scores an image" if n else "scores by label" for n in (width, self.width))
            raise Misfit(f"The provider returned {now}, but earlier it returned {before}.")

    def check_labels(self, row: dict[str, float], *, bare: bool | None) -> dict[str, float]:
        """`row`, with any secret blanked. `bare` says whether it came without scores; None is unknown."""
        if not row:
            self._check_empty()
        elif unknown := row.keys() - self._known:
            if self._secrets:
                row = {redact(key, self._secrets) if key in unknown else key: row[key] for key in row}
            self._check_unknown(row, bare)
        if row and bare is not None and bare == self._scored and (bare or self._fitted):
            now, before = ("labels alone", "scores") if bare else ("scores", "labels alone")
            raise Misfit(f"The provider returned {now} ({_sample(row)}), but earlier it returned {before}.")
        self.check_width(0)
        if self._fitted is None:
            self._learn(row, bare)
        return row

    def is_strange(self, row: object) -> bool:
        """Whether it names only labels that the fit never saw, as an unusual image's reply rightly may."""
        return isinstance(row, dict) and bool(row and self._known) and self._known.isdisjoint(row)

    def _check_empty(self) -> None:
        # A labelling service may find nothing. A model that ranks its labels cannot.
        if self._info.kind == "logits":
            raise UnreadableReply("The provider returned no scores for an image, though it gives logits.")
        if self._info.kind == "probabilities" and self._fitted and self._fitted.complete:
            raise Misfit("The provider returned no scores, where it used to score every label.")

    def _check_unknown(self, row: dict[str, float], bare: bool | None) -> None:
        strange = self._known.isdisjoint(row)
        unscored = strange and bare is not False and set(row.values()) == {1.0}
        if unscored and any(says_not_now(label) or is_complaint(label) for label in row):
            message = f"The provider answered {_sample(row)} in place of a label."
            raise TransientError(message) if any(map(says_not_now, row)) else UnreadableReply(message)
        if self._info.labels is not None and strange:
            problem = Misfit if self._fitted else UnreadableReply
            raise problem(f"The provider returned {_sample(row)}, and its labels are {_sample(self._known)}.")
        with self._lock:
            renamed = self._closed and self._info.labels is None and not self._known <= row.keys()
            recased = strange and not _folded(self._known).isdisjoint(_folded(row))
            if renamed or recased or (unscored and bare is None and self._scored):
                new = _sample(row.keys() - self._known)
                raise Misfit(
                    f"The provider returned the labels {new}, but earlier it used {_sample(self._known)}."
                )

    def _learn(self, row: Mapping[str, float], bare: bool | None) -> None:
        with self._lock:
            self._all_complete &= not self._replies or row.keys() == self._known
            self._replies += 1
            if row and bare is not None:
                self._scored = not bare
            if self._info.labels is None and len(self._known) < _MOST_LABELS:
                self._known.update(row)


def _folded(labels: Iterable[str]) -> set[str]:
    return {label.strip().casefold() for label in labels}


def _sample(labels: Iterable[str]) -> str:
    ordered = sorted(labels)
    return ", ".join(repr(label[:80]) for label in ordered[:3]) + (" and others" if len(ordered) > 3 else "")
