"""When to check that the provider's model is still the one that the replies in use came from."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from torch import Tensor

from ..provider import ProviderInfo
from .cache import Entry, ReplyCache
from .call import log
from .drift import ModelChanged, digest, is_bare
from .form import FormCheck
from .meter import Account
from .probes import OutOfOrder, Prober
from .reference import CARDS, Reference, cards
from .replies import Row

#: A job of this many images makes a full check of its own. A smaller one shares a recent check, and adds a
#: spot check, of one card or one batch of two, unless it is tiny.
LARGE_JOB, _TINY_JOB = 100, 16
RECENT_SECONDS = 900
#: The images sent for each card of a spot check: to learn, in a large job, and in small ones.
_LEARNING, _LARGE, _SMALL = 256, 32, 100
#: Stored replies that are compared with new ones, where no card vouches for them.
WITNESSES = 3
#: Replies without a known label that prove a change, if there are no cards to ask about.
_STRANGERS = 4
_CHOICE = random.Random()


class Guard:
    """`fitted` is what the replies are for. Without it, the model is the one that the cache last saw."""

    def __init__(
        self, info: ProviderInfo, cache: ReplyCache, form: FormCheck, fitted: Reference | None
    ) -> None:
        self._info, self._cache, self._form, self._fitted = info, cache, form, fitted
        #: A free local provider's identity promises the same answers.
        self.active = info.remote or info.may_cost or not info.identity
        #: Whether the cards are the adapter's own, so that passing them shows the model to be the right one.
        self._anchored = fitted is not None and bool(fitted.usable)
        self.reference = fitted if self._anchored else cache.reference
        self._noise = self.reference.noise if self.reference else None
        self._checked_at = cache.checked_at(self.reference)
        self._job, self._owed, self._unconfirmed, self._turn = 0, 0, 0, _CHOICE.randrange(CARDS)
        self._in_fit = self._begun = self._met_known_label = self._warned = False
        #: Replies from this serial on are known to be the present model's.
        self._trusted_from = cache.vouched_from
        self._repeated_labels: set[str] = set()
        self._lock = threading.RLock()

    def begin(self, images: int) -> None:
        if self._in_fit:
            return
        self._begun, self._job = True, images
        self._owed = max(self._owed, CARDS if images >= LARGE_JOB else int(images >= _TINY_JOB))

    def required(self, account: Account, images: int) -> int:
        """Note a call, and return the images of a check that must come first even if the cap is tight."""
        if not self._begun:
            self.begin(images)
        due = self.active and account == "score" and self._job >= LARGE_JOB and self._owed
        return len(self.reference.usable) if due and self.reference else 0

    @property
    def resuming(self) -> bool:
        """Whether a fit is about to go on from replies that its cards have yet to vouch for."""
        return self._in_fit and self._anchored and bool(self._owed)

    def calibrate(self, prober: Prober, examples: Tensor, *, adopt: bool) -> None:
        with self._lock:
            self._in_fit = self._begun = True
            self._owed = CARDS
            if adopt and not self._anchored:
                self.reference = None
            if self.active and self.reference is None:
                self._measure(prober, examples)
                self._anchored = adopt and self.reference is not None

    def before(self, prober: Prober, images: Tensor) -> bool:
        """Make the check that is due before any reply, stored or new, is used. Return whether one was."""
        with self._lock:
            if not (self._in_fit or 0 <= time.time() - self._checked_at < RECENT_SECONDS):
                self._owed = CARDS
            if not (self.active and self._owed):
                return False
            if self.reference is None and self._fitted is not None and self._job >= LARGE_JOB:
                # An adapter without cards is protected from here on.
                self._measure(prober, images)
            else:
                self._check(prober, self._owed)
            return True

    def trusts(self, entry: Entry) -> bool:
        return not self.active or entry.serial >= self._trusted_from

    def vouch(self, prober: Prober, images: Tensor, stored: Mapping[int, Entry]) -> set[int]:
        """Resend some `images` whose `stored` replies nothing vouches for. Return those not to be used."""
        dropped: set[int] = set()
        with self._lock:
            while (
                self.active and (chosen := self._witnesses(stored, dropped)) and prober.spare() >= len(chosen)
            ):
                expected = [[digest(stored[p].row, self._info.labels)] for p in chosen]
                places, self._noise = prober.compare(
                    images[chosen], expected, first=len(chosen), noise=self._noise, measured=False
                )
                odd = [chosen[place] for place in places]
                enough = len(chosen) if any(is_bare(replies[0]) for replies in expected) else 2
                dropped.update(odd)
                if len(odd) < min(enough, len(chosen)):
                    self._trusted_from = min(stored[p].serial for p in chosen if p not in odd)
                    self._cache.note_vouched(self._trusted_from, shared=not self._in_fit)
                elif not (self._cards_vouch() and self._anchored) and not self._cache.fresh:
                    if len(odd) > 1 or self._trusted_from >= self._cache.first_serial:
                        self._owed = CARDS
                        raise ModelChanged(
                            "images that were sent again got other scores than the stored ones"
                        )
                elif len(odd) > 1:
                    self._cache.retire(through=(last := max(stored[p].serial for p in odd)))
                    dropped.update(p for p, entry in stored.items() if entry.serial <= last)
        return dropped

    def doubts(self, row: Row) -> bool:
        """Whether a reply has only labels that are new to the adapter, and may be a message or a glitch."""
        if not (self.active and self._fitted and not self._in_fit and self._form.is_strange(row)):
            return False
        return self._repeated_labels.isdisjoint(row)

    def note_repeated(self, row: Row) -> None:
        """An image got these new labels twice, so they are labels."""
        self._repeated_labels.update(row)

    def note_surprise(self) -> None:
        self._owed = max(self._owed, 1)

    def after(self, prober: Prober, account: Account, stored: Sequence[Row], new: Sequence[Row]) -> None:
        """Now and then, make sure that the model did not change while the `new` replies came."""
        if not self.active:
            return
        with self._lock:
            self._unconfirmed += len(new)
            every = _LEARNING if account == "learn" else _LARGE if self._job >= LARGE_JOB else _SMALL
            surprised = any(map(self._form.is_strange, new))
            if self._owed or surprised or self._unconfirmed >= every * (1 + prober.batches):
                self._check(prober, self._owed or 1)
            if not (self._met_known_label or self._anchored):
                self._require_known_label([*stored, *new])

    @property
    def unconfirmed(self) -> int:
        return self._unconfirmed if self.reference and self.reference.usable else 0

    def confirm(self, prober_for: Callable[[Tensor], Prober]) -> None:
        with self._lock:
            if self.unconfirmed and self.reference:
                self._check(prober_for(cards(self.reference.size)), 1)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """If the model turns out to have changed, the replies since its last check may be either's."""
        try:
            yield
        except (ModelChanged, OutOfOrder):
            self._owed = CARDS
            if self.active:
                self._cache.void_unconfirmed(self.reference)
            raise

    def _measure(self, prober: Prober, examples: Tensor) -> None:
        if prober.spare() >= 2 * CARDS:
            self.reference = prober.calibrate(examples)
            self._noise = self.reference.noise
        elif self._info.remote or self._info.may_cost:
            log.warning(
                "The spending limit leaves no room for the %d images that record how the provider's model "
                "answers, so a change of model may go unnoticed.",
                2 * CARDS,
            )
        self._passed(full=True, measured=self.reference is not None)

    def _check(self, prober: Prober, count: int) -> None:
        reference = self.reference
        if reference is None or not (usable := reference.usable):
            self._passed(full=bool(self._owed))
            return
        full, self._turn = count >= CARDS, (self._turn + 1) % len(usable)
        order = usable[self._turn :] + usable[: self._turn]
        if not (first := int(min(max(count, 1 + prober.batches), len(order), prober.spare()))):
            if full and not (self._warned or self._in_fit):
                log.warning(
                    "The spending limit leaves no room to check that the provider's model is unchanged."
                )
            self._warned |= full
            return
        expected = [reference.replies[card] for card in order]
        places, self._noise = prober.compare(
            cards(reference.size)[order], expected, first=first, noise=self._noise, measured=True
        )
        if reference.is_disproved_by([order[place] for place in places], self._noise):
            if self._fitted is not None or not self._cache.fresh:
                raise ModelChanged("it gives other scores for the reference images than it did before")
            self.reference = None
            self._cache.forget_model()
        self._passed(full=full, measured=False)

    def _passed(self, *, full: bool, measured: bool = False) -> None:
        cache, reference = self._cache, self.reference
        if reference is not None and (measured or reference.usable):
            cache.note_check(reference, self._noise, replace=measured, shared=full and not self._in_fit)
        if self._cards_vouch():
            self._trusted_from = cache.vouched_from
        elif self._owed:
            self._trusted_from = cache.serial if self._checked_at > cache.opened_at else cache.first_serial
        self._owed = self._unconfirmed = 0
        if full:
            self._checked_at = time.time()

    def _cards_vouch(self) -> bool:
        return self.reference is not None and self.reference.tells_images_apart(self._info.kind)

    def _witnesses(self, stored: Mapping[int, Entry], dropped: set[int]) -> list[int]:
        """Some of the oldest: a model that gave those, and gives the same now, gave all in between."""
        doubtful = [
            p for p, entry in stored.items() if entry.serial < self._trusted_from and p not in dropped
        ]
        _CHOICE.shuffle(doubtful)
        return sorted(sorted(doubtful, key=lambda p: stored[p].serial)[:WITNESSES])

    def _require_known_label(self, rows: Sequence[Row]) -> None:
        labelled = [row for row in rows if isinstance(row, dict) and row]
        self._met_known_label = not all(map(self._form.is_strange, labelled))
        if not self._met_known_label and len(labelled) >= _STRANGERS:
            raise ModelChanged(f"none of the labels in {len(labelled):,} replies is one that the fit saw")
