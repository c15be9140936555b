"""A Predictor's line to its provider: one query layer and one meter, shared by threads and by copies."""

from __future__ import annotations

import threading
import uuid
from pathlib import Path
from typing import Any

from torch import Tensor

from ..core.paths import cache_dir
from ..errors import AdapterError, UsageError
from ..provider import Provider, ProviderInfo
from ..query.layer import Answers, QueryLayer
from ..query.meter import Meter
from .files import ProviderRecord


class Connection:
    """Asks through `layer`, and checks that the answers come from the model in `record`."""

    def __init__(self, layer: QueryLayer, record: ProviderRecord) -> None:
        self.layer, self._record = layer, record
        self._lock = threading.Lock()

    @property
    def info(self) -> ProviderInfo:
        return self.layer.provider.info

    @property
    def meter(self) -> Meter:
        return self.layer.meter

    def answer(self, pixels: Tensor) -> Answers:
        with self._lock:
            answers = self.layer.answer(pixels, account="score")
        record, version = self._record, self.layer.version
        # Another deployment numbers its versions in its own way.
        if self.info.host == record.host and record.version and version not in (None, record.version):
            raise AdapterError(
                f"This adapter was fitted to model version {record.version}, and the provider now answers "
                f"with {version}. Fit again with --fresh."
            )
        return answers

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
        spending: Path | None = None,
    ) -> None:
        self._shared = spending is not None
        if spending is None and max_cost is not None:
            spending = cache_dir() / "spending" / f"{uuid.uuid4().hex}.json"
        elif spending and not spending.exists():
            raise UsageError(
                "A Predictor with max_cost cannot be moved to a machine without its cache folder."
            )
        self._spending, self._arguments = spending, (provider, record, max_cost, rate, fresh, spending)
        meter = Meter(price=provider.info.price, max_cost=max_cost, path=spending)
        super().__init__(QueryLayer(provider, meter, rate=rate, fresh=fresh), record)

    def __reduce__(self) -> tuple[Any, ...]:
        # Charging nothing writes the file.
        self.meter.charge("score", 0)
        self._shared = True
        return CappedConnection, self._arguments

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(*failure)
        if self._spending and not self._shared:
            for path in self._spending.parent.glob(f"{self._spending.name}*"):
                path.unlink()
