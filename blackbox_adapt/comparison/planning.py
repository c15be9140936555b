"""`compare`: several methods, seeds and budgets as a loop over `fit`, under one cap."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..core.paths import write_atomically
from ..core.registry import as_provider
from ..core.wording import dollars
from ..errors import UsageError
from ..fitting.api import require_cap
from ..fitting.job import Status
from ..provider import Provider
from ..query.meter import affordable
from .baselines import local_heads, unprompted
from .contenders import PAPER_METHODS, contenders
from .run import Run, plan_run
from .table import plot_accuracy, table_rows

#: Sums of dollars are rounded to this many places, so that float error never costs an image.
_PLACES = 12


def compare(
    provider: Provider | str,
    data: Any,
    *,
    on_progress: Callable[[Status], None] = lambda status: None,
    **options: Any,
) -> dict[str, Any]:
    """Fit and test every method, and return what `bbadapt compare --json` prints.

    `options` are those of `plan_comparison`. A provider that may cost money needs `budget` or `max_cost`.
    """
    model = as_provider(provider)
    require_cap(model, options | {"budget": _budgets(options.get("budget"))[0]})
    return plan_comparison(model, data, **options).run(on_progress=on_progress)


def plan_comparison(
    provider: Provider | str | None,
    data: Any,
    *,
    methods: Sequence[str] = ("gated", *PAPER_METHODS),
    seeds: Sequence[int] = (0, 1, 2),
    budget: int | Sequence[int] | None = None,
    readout: bool = False,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    encoder: str | None = None,
    max_cost: float | None = None,
    out: str | Path | None = None,
    **task: Any,
) -> Comparison:
    """Check and plan every fit without sending an image. `task` is test, labels, shots, size and rate.

    `budget` is for each fit and `max_cost` for all of them; without a budget, each gets an equal share.
    With `out`, everything is saved there and the same call resumes.
    """
    entrants = contenders(methods, preset=preset, settings=settings, encoder=encoder, readout=readout)
    if not seeds:
        raise UsageError("Give at least one seed.")
    if (provider := as_provider(provider)) is None:
        raise UsageError("A comparison needs a provider. Use fit for --provider none.")
    affordable(max_cost, provider.info.price)
    folder = None if out is None else Path(out).expanduser()
    if folder and folder.is_file():
        raise UsageError(f"{folder} is a file. Give --out a folder.")

    grid = list(product(_budgets(budget), dict.fromkeys(seeds), entrants))
    runs, notes = [], []
    for images, seed, name in grid:
        share = max_cost / len(grid) if images is None and max_cost is not None else None
        options = task | entrants[name]
        options.update(data=data, seed=seed, budget=images, max_cost=share)
        try:
            job = plan_run(provider, name, options, folder)
        except UsageError as error:
            each = "" if share is None else f", with {dollars(share)} for each of {len(grid)} fits"
            raise UsageError(f"{name}{each}: {error}") from None
        runs.append(Run.of(name, job, options, folder, max_cost))
        notes += job.notes
    local = task | {"data": data, "encoder": encoder, "size": job.task.train.pixels.shape[1]}
    local.pop("unlabelled", None)
    comparison = Comparison(provider, runs, local, max_cost, folder, list(dict.fromkeys(notes)))
    comparison.check_cost()
    return comparison


@dataclass
class Comparison:
    """Fits that have been checked and planned."""

    provider: Provider
    runs: list[Run]
    #: The options of the fit without a provider, which gives the local head's row.
    local: dict[str, Any]
    max_cost: float | None
    out: Path | None
    notes: list[str]

    @property
    def images_left(self) -> int:
        """The most that running it still sends, apart from retries of test images."""
        return sum(run.images_left for run in self.runs)

    def check_cost(self) -> None:
        """A cap that ended the last fits early would leave a table of unequal budgets."""
        if self.max_cost is None:
            return
        most = round(_cost(self.runs) + self.images_left * (self.provider.info.price or 0), _PLACES)
        if self.images_left and most > self.max_cost:
            raise UsageError(
                f"--max-cost is too small: these {len(self.runs)} fits may cost ${most:,.6g} in all. "
                "Raise it, or use a lower --budget, fewer --seeds or fewer --methods."
            )

    def summary(self) -> dict[str, Any]:
        price = self.provider.info.price
        runs = [
            {"method": run.name, "seed": run.seed, "plan": run.plan.summary(), "finished": bool(run.result)}
            for run in self.runs
        ]
        cost = None if price is None else self.images_left * price
        return {"plan": {"images": self.images_left, "cost_usd": cost, "runs": runs}, "notes": self.notes}

    def run(self, *, on_progress: Callable[[Status], None] = lambda status: None) -> dict[str, Any]:
        with ExitStack() as stack:
            root = self.out or Path(stack.enter_context(TemporaryDirectory()))
            runs = [replace(run, root=root) for run in self.runs]
            for number, run in enumerate(runs, 1):
                if run.result is None:
                    others = _cost([other for other in runs if other is not run])
                    cap = None if self.max_cost is None else max(0.0, round(self.max_cost - others, _PLACES))
                    run.finish(self.provider, cap, f"{run.name}, fit {number} of {len(runs)}", on_progress)
            results = self._results(runs)
        if self.out:
            write_atomically(self.out / "comparison.json", json.dumps(results, indent=2).encode())
            plot_accuracy(results["rows"], self.out / "comparison.png")
        return results

    def _results(self, runs: list[Run]) -> dict[str, Any]:
        fits: list[dict[str, Any]] = [run.result | {"folder": run.folder_name} for run in runs if run.result]
        sizes = Counter(fit["method"] for fit in fits)
        noted = Counter((fit["method"], note) for fit in fits for note in dict.fromkeys(fit["notes"]))
        notes = [
            f"In {count} of {sizes[name]} fits of {name}: {note}" for (name, note), count in noted.items()
        ]
        local, missing = local_heads(self.local, list(dict.fromkeys(run.seed for run in runs)))
        scores = [fit | {"test_images": fit["test"]["images"]} for fit in fits]
        return {
            "rows": table_rows(unprompted(runs) + local + scores, self.provider.info.price),
            "runs": fits,
            "images_sent": sum(run.meter.sent("learn") for run in runs),
            "test_images_sent": sum(run.meter.sent("score") for run in runs),
            "cost_usd": None if self.provider.info.price is None else _cost(runs),
            "notes": self.notes + notes + missing,
        }


def _budgets(budget: int | Sequence[int] | None) -> Sequence[int | None]:
    listed = [budget] if isinstance(budget, int) else sorted(set(budget or ()))
    return listed if listed else [None]


def _cost(runs: Sequence[Run]) -> float:
    return round(sum(run.meter.cost or 0.0 for run in runs), _PLACES)
