"""One attempt at a provider: paced, counted, made and read."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.secrets import redact
from ..errors import ProviderError
from ..provider import Errand, Provider, Reply
from .failures import Failure, Kind
from .health import Health
from .meter import Account, Charge, Meter
from .pace import Pacer
from .replies import Batch, Reader
from .throttle import Slots, Throttle


@dataclass(frozen=True)
class Bill:
    """Where requests are counted, and how many images of the cap they must leave unspent."""

    meter: Meter
    account: Account
    keep: int = 0

    @property
    def room(self) -> float:
        room = self.meter.room(self.account, keep=self.keep)
        return math.inf if room is None else room

    def require(self, images: int) -> None:
        self.meter.require(self.account, images, keep=self.keep)


class Outcome(NamedTuple):
    """The replies to the images at `answered`, and why the others `failed`, by place in the request."""

    answered: Sequence[int] = ()
    replies: Batch = []  # noqa: RUF012
    version: str | None = None
    failed: dict[int, Failure] = {}  # noqa: RUF012


@dataclass
class Requester:
    """Every request goes through here, so this is also where the service's behaviour is noted."""

    provider: Provider
    reader: Reader
    pacer: Pacer | None
    #: Raises if the reply could not be stored.
    require_space: Callable[[], None]
    throttle: Throttle = field(default_factory=Throttle)

    def __post_init__(self) -> None:
        self._info = info = self.provider.info
        #: Requests made so far, failed ones and errands included.
        self.requests = 0
        self._counting = threading.Lock()
        self.health = Health(info.max_batch)
        self.slots = Slots(max(1, info.max_concurrency), gentle=info.remote)

    def send(self, images: Tensor, bill: Bill, stop: threading.Event) -> Outcome:
        """It sends nothing, and nothing is answered or failed, if `stop` is set first."""
        self.throttle.wait(stop)
        with self.pacer.slot(len(images), stop) if self.pacer else nullcontext():
            if stop.is_set():
                return Outcome()
            self.require_space()
            charge = bill.meter.charge(bill.account, len(images), keep=bill.keep, durable=self._info.may_cost)
            began = self.throttle.leaving(len(images))
            self._count_request()
            outcome, cost = self._predict(images)
        self._account(bill.meter, charge, outcome, cost)
        self._note(outcome, began)
        return outcome

    def run(self, errand: Errand, bill: Bill, stop: threading.Event) -> Failure | None:
        with self.pacer.slot(1, stop) if self.pacer else nullcontext():
            if stop.is_set():
                return None
            charge = bill.meter.charge_dollars(bill.account, errand.cost)
            self._count_request()
            try:
                cost, failure = errand.run(), None
            except Exception as error:
                failure = Failure.of(error, self.provider.secrets)
                cost = 0 if failure.turned_away else None
        if _is_amount(cost):
            bill.meter.correct(charge, cost or 0)
        self.health.reached |= failure is None or failure.kind is not Kind.UNREACHABLE
        if failure is None:
            self.health.answered_at = time.monotonic()
        return failure

    def _count_request(self) -> None:
        with self._counting:
            self.requests += 1

    def _predict(self, images: Tensor) -> tuple[Outcome, float | None]:
        secrets, places, cost = self.provider.secrets, range(len(images)), None
        try:
            with torch.no_grad():
                raw = self.provider.predict(images.to(self._info.device).contiguous())
            reply = raw if isinstance(raw, Reply) else Reply(raw)
            cost = reply.cost
            batch = self.reader.read(reply.scores, len(images))
        except Exception as error:
            return Outcome(failed=dict.fromkeys(places, Failure.of(error, secrets))), cost
        version = redact(str(reply.version), secrets) if reply.version else None
        if isinstance(batch, Tensor):
            return Outcome(places, batch, version), cost
        failed = {
            place: Failure.of(row, secrets, in_place=True)
            for place, row in enumerate(batch)
            if isinstance(row, ProviderError)
        }
        answered = [place for place in places if place not in failed]
        return Outcome(answered, [batch[place] for place in answered], version, failed), cost

    def _account(self, meter: Meter, charge: Charge, outcome: Outcome, cost: float | None) -> None:
        if _is_amount(cost):
            meter.correct(charge, cost or 0)
        elif turned_away := sum(failure.turned_away for failure in outcome.failed.values()):
            meter.refund(charge, turned_away)

    def _note(self, outcome: Outcome, began: float) -> None:
        failures = list(outcome.failed.values())
        if throttled := [failure for failure in failures if failure.kind is Kind.THROTTLED]:
            self.throttle.note_throttled(began, len(throttled), throttled[0].retry_after)
        elif outcome.answered:
            self.throttle.note_answer()
        if outcome.answered:
            self.health.note_answer(began)
        else:
            self.health.note_failure(failures[0], len(failures))
        self.slots.note(answered=bool(outcome.answered))


def _is_amount(cost: object) -> bool:
    return isinstance(cost, int | float) and 0 <= cost < math.inf
