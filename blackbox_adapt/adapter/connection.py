"""A Predictor's line to its provider: one query layer and one meter, shared by threads and by copies."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from ..core.paths import cache_dir
from ..errors import AdapterError, CapReached, Outage, UsageError
from ..provider import Provider, ProviderInfo
from ..query.guard import LARGE_JOB
from ..query.layer import Answers, ModelChanged, QueryLayer
from ..query.meter import Meter
from ..query.probes import OutOfOrder
from .files import ProviderRecord
from .prediction import Prediction
from .prepared import Prepared

NO_REPLY = "The provider was not asked."
#: Where few images are sent, checks come seldom, and one is made for this many predictions.
_MOST_HELD = 512


class Connection:
    """Asks through `layer`, and checks that the answers come from the model in `record`."""

    def __init__(self, layer: QueryLayer, record: ProviderRecord) -> None:
        self.layer, self._record = layer, record

    @property
    def info(self) -> ProviderInfo:
        return self.layer.provider.info

    @property
    def meter(self) -> Meter:
        return self.layer.meter

    def announcing(self, batches: Iterable[Prepared]) -> Iterator[Prepared]:
        """`batches` as one job, whose size the layer is told as far as that decides its checks."""
        rest, opening, count = iter(batches), deque[Prepared](), 0
        while count < LARGE_JOB and (prepared := next(rest, None)) is not None:
            opening.append(prepared)
            count += len(prepared.features)
        self.layer.begin(count)
        while opening:
            yield opening.popleft()
        yield from rest

    def confirming(self, batches: Iterable[list[Prediction]]) -> Iterator[Prediction]:
        """In a large job, a prediction waits until the model has passed a check that came after its reply."""
        held, count = deque[Prediction](), 0
        try:
            for batch in batches:
                held += batch
                count += len(batch)
                if overdue := len(held) >= _MOST_HELD:
                    self.confirm(count)
                while held and (overdue or count < LARGE_JOB or not self.layer.unconfirmed):
                    yield held.popleft()
            self.confirm(count)
        except (ModelChanged, OutOfOrder, AdapterError):
            raise
        except (KeyboardInterrupt, Exception):
            yield from held
            raise
        yield from held

    def confirm(self, job: int) -> None:
        """Check the model once more if the `job` is large. A service that has gone down proves nothing."""
        if job >= LARGE_JOB:
            with suppress(Outage, CapReached):
                self.layer.confirm("score")

    def answer(self, pixels: Tensor, *, partial: bool = False) -> Answers:
        """If `partial`, images that the cap does not cover are refused with `NO_REPLY`."""
        answers = self.layer.answer(pixels, account="score", partial=partial)
        record, version = self._record, self.layer.version
        # Another deployment numbers its versions in its own way.
        if self.info.host == record.host and record.version and version not in (None, record.version):
            raise AdapterError(
                f"This adapter was fitted to model version {record.version}, and the provider now answers "
                f"with {version}. Fit again with --fresh."
            )
        return _marking_the_rest(answers, pixels)

    def recall(self, pixels: Tensor) -> Answers:
        """The replies that are already in. It sends nothing, and refuses the rest with `NO_REPLY`."""
        return _marking_the_rest(self.layer.recall(pixels), pixels)

    def __exit__(self, *failure: Any) -> None:
        self.layer.__exit__(*failure)


class CappedConnection(Connection):
    """Makes its own layer. It can be pickled, because a cap is counted in a file that copies share."""

    def __init__(
        self,
        provider: Provider,
        record: ProviderRecord,
        max_cost: float | None,
        rate: float | None,
        fresh: bool,
        patience: float,
        spending: Path | None = None,
    ) -> None:
        self._shared = spending is not None
        if spending is None and max_cost is not None:
            spending = cache_dir() / "spending" / f"{uuid.uuid4().hex}.json"
        self._spending = spending
        self._arguments = provider, record, max_cost, rate, fresh, patience, spending
        meter = Meter(price=provider.info.price, max_cost=max_cost, path=spending)
        layer = QueryLayer(
            provider, meter, rate=rate, fresh=fresh, reference=record.reference, patience=patience
        )
        super().__init__(layer, record)

    def __reduce__(self) -> tuple[Any, ...]:
        # Charging nothing writes the file.
        self.meter.charge("score", 0)
        self._shared = True
        return _rejoin, self._arguments

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(*failure)
        if self._spending and not self._shared:
            for path in self._spending.parent.glob(f"{self._spending.name}*"):
                path.unlink()


def _rejoin(*arguments: Any) -> CappedConnection:
    if (spending := arguments[-1]) and not spending.exists():
        raise UsageError("A Predictor with max_cost cannot be moved to a machine without its cache folder.")
    return CappedConnection(*arguments)


def _marking_the_rest(answers: Answers, pixels: Tensor) -> Answers:
    left = set(range(len(pixels))).difference(answers.positions, answers.refused)
    return answers._replace(refused=answers.refused | dict.fromkeys(left, NO_REPLY))
