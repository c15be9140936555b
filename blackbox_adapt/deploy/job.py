"""Predicting many images under one cap, into a file that the same call continues."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch

from ..adapter import Adapter, Prediction, Predictor
from ..data import Item, find_images
from ..errors import UsageError
from ..query.meter import Meter
from .estimate import Estimate, estimate
from .outputs import output_for
from .ray_data import counts_of, stream_on_ray, without_provider
from .rows import Layout
from .workspace import Workspace


@dataclass
class Summary:
    """What one run did, leaving out any earlier ones."""

    answered: int = 0
    #: Answers of the local head that stood in for the provider's.
    fallbacks: int = 0
    failed: int = 0
    images_sent: int = 0
    calls: int = 0
    cache_hits: int = 0
    #: None if the price is unknown.
    cost_usd: float | None = 0.0


class BulkJob:
    """`bbadapt predict` from Python. Making it lists the images, and neither sends nor writes anything.

    `options` are those of `Adapter.predictor`, apart from the cap.
    """

    def __init__(
        self,
        adapter: Adapter,
        images: Any,
        out: str | Path | None = None,
        *,
        top_k: int = 1,
        abstain_below: float = 0.0,
        **options: Any,
    ) -> None:
        if top_k < 1:
            raise UsageError(f"top_k must be at least 1, not {top_k}.")
        self._adapter, self._abstain_below, self._options = adapter, abstain_below, options
        self.layout = Layout(min(top_k, len(adapter.classes)), options.get("on_outage") == "local")
        #: Lines about files that were left out.
        self.notes: list[str] = []
        self._images = find_images(images, self.notes)
        self._file = None
        if out is not None:
            # A link's target is what gets replaced and locked.
            path = Path(out).expanduser()
            path = path.resolve() if path.is_symlink() else path
            kind, workspace = output_for(path), Workspace(path, self._settings())
            self._file = kind(path, self.layout, workspace.folder), workspace
        #: The images that have no row yet.
        self.pending = self._pending()
        #: It is kept up to date even if `run` raises.
        self.summary = Summary()

    @property
    def images(self) -> int:
        return len(self._images)

    @property
    def spent_usd(self) -> float:
        """By the runs that were cut short since the file was last complete. It counts against `max_cost`."""
        if self._file is None or not self._file[0].path.exists():
            return 0.0
        return Meter(price=0, path=self._file[1].spending).cost or 0.0

    def estimate(self) -> Estimate:
        """What `run` would send and cost. It sends nothing."""
        with self._adapter.predictor(**self._options) as predictor:
            return estimate(predictor, self.pending, self._options.get("rate"), self.spent_usd)

    def run(
        self,
        *,
        max_cost: float | None = None,
        ray: str | None = None,
        on_prediction: Callable[[Prediction], object] | None = None,
    ) -> Summary:
        """An image that fails gets no row, so the next run tries it again. `on_prediction` sees it too."""
        self.summary = summary = Summary()
        with ExitStack() as stack:
            add = spending = None
            if self._file:
                output, workspace = self._file
                stack.enter_context(workspace.held())
                self.pending, spending = self._pending(), workspace.spending
                add = stack.enter_context(output.appending())
            predictor = self._adapter.predictor(max_cost=max_cost, spending=spending, **self._options)
            stack.enter_context(predictor)
            elsewhere: Counter[str] = Counter()
            stack.callback(self._count, predictor, counts_of(predictor), predictor.cost_usd, elsewhere)
            if ray is None or not self.pending:
                batches = predictor.preparer.stream(self.pending)
                predictions = predictor.finish(batches, abstain_below=self._abstain_below, early=True)
            else:
                own = self._own_predictor(predictor)
                predictions = stream_on_ray(predictor, own, self.pending, ray, self._abstain_below, elsewhere)
            for each in stack.enter_context(closing(predictions)):
                if add and not each.error:
                    add(self.layout.row(each))
                summary.failed += bool(each.error)
                summary.answered += not each.error
                summary.fallbacks += each.fallback
                if on_prediction:
                    on_prediction(each)
        return summary

    def _own_predictor(self, predictor: Predictor) -> Callable[[], Predictor] | None:
        """How a worker makes one, if the provider is a model that each may run as much as it likes."""
        if (info := predictor.preparer.info) is None:
            return partial(without_provider(self._adapter).predictor, **self._options)
        if info.remote or info.may_cost or info.rate or self._options.get("rate"):
            return None
        return partial(self._adapter.predictor, **self._options)

    def _count(
        self, predictor: Predictor, before: Counter[str], cost_before: float | None, elsewhere: Counter[str]
    ) -> None:
        vars(self.summary).update(counts_of(predictor) - before + elsewhere)
        cost = predictor.cost_usd
        self.summary.cost_usd = None if cost is None else round(cost - (cost_before or 0), 12)

    def _settings(self) -> dict[str, Any]:
        adapter, send = self._adapter, self._options.get("send")
        route = None if send == "all" or not adapter.sends(send) else adapter.manifest.route
        weights = safetensors.torch.save(
            {name: each.cpu().contiguous() for name, each in adapter.tensors().items()}
        )
        return {
            "adapter": hashlib.sha256(json.dumps(adapter.classes).encode() + weights).hexdigest(),
            "--send": route.send_below if route else adapter.sends(send),
            "--top-k": self.layout.top_k,
            "--abstain-below": self._abstain_below,
            "--on-outage": self.layout.marks_fallback,
            "--fresh": bool(self._options.get("fresh")),
        }

    def _pending(self) -> list[Item]:
        """Rows are matched by name, so images may be added between runs, and rows deleted."""
        if self._file is None:
            return self._images
        output, workspace = self._file
        workspace.check()
        try:
            rows = Counter(output.names())
        except ValueError as error:
            raise workspace.refusal(str(error)) from None
        pending = []
        for item in self._images:
            if rows[name := output.spelling(item.name)]:
                rows[name] -= 1
            else:
                pending.append(item)
        return pending
