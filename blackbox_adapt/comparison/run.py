"""One fit of a comparison: its folder, its spending, and its result once it has one."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.paths import write_atomically
from ..errors import BbadaptError, UsageError
from ..fitting.api import plan_fit
from ..fitting.earlier_runs import as_begun
from ..fitting.job import Job, Status
from ..fitting.plan import Plan
from ..fitting.run_folder import SPENDING
from ..provider import Provider
from ..query.meter import Meter

_RESULT = "result.json"


def plan_run(provider: Provider, name: str, options: dict[str, Any], root: Path | None) -> Job:
    plan = partial(plan_fit, provider)
    return as_begun(root, plan, options, prefix=_prefix(name, options)) if root else plan(**options)


def _prefix(name: str, options: dict[str, Any]) -> str:
    return f"{name}-{options['budget'] or 'default'}-seed{options['seed']}"


@dataclass
class Run:
    """It keeps the options rather than the job, which holds an encoder and every image."""

    name: str
    options: dict[str, Any]
    plan: Plan
    price: float | None
    #: The comparison's folder; None until it has one.
    root: Path | None
    folder_name: str
    #: What a stored result depends on beyond the fit's own identity, which is in the folder's name.
    key: str
    result: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, name: str, job: Job, options: dict[str, Any], root: Path | None, max_cost: float | None
    ) -> Run:
        assert job.provider is not None
        if not job.task.test:
            raise UsageError("Methods are compared on test images, and there are none. Add --test.")
        if root:
            job.check_out(root)
        folder_name = job.identity.folder(root or Path(), _prefix(name, options)).name
        # A higher cap reopens a fit, in case retries had ended it early.
        key = hashlib.sha256(repr((job.test_digest, job.plan, max_cost)).encode())
        run = cls(name, options, job.plan, job.provider.info.price, root, folder_name, key.hexdigest())
        if root and job.resumes(root / folder_name):
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                stored = json.loads((root / folder_name / _RESULT).read_bytes())
                run.result = stored["result"] if stored["key"] == run.key else None
        return run

    @property
    def seed(self) -> int:
        return self.options["seed"]

    @property
    def meter(self) -> Meter:
        """What it has spent, in this command and in earlier ones."""
        return Meter(price=self.price, path=self._folder / SPENDING if self.root else None)

    @property
    def images_left(self) -> int:
        if self.result:
            return 0
        meter = self.meter
        # Test images that were paid for earlier may have been other ones.
        rescored = 0 if self.root and (self._folder / _RESULT).exists() else meter.sent("score")
        return max(0, self.plan.budget - meter.sent("learn")) + max(0, self.plan.test - rescored)

    def finish(
        self, provider: Provider, max_cost: float | None, title: str, on_progress: Callable[[Status], None]
    ) -> None:
        """Run or resume the fit. `max_cost` covers what it has spent already."""
        job = replace(plan_run(provider, self.name, self.options, self.root), max_cost=max_cost)
        folder = self._folder

        def show(status: Status) -> None:
            on_progress(replace(status, stage=f"{title}, {status.stage}"))

        results = job.run(folder, on_progress=show).results
        if any(part["test"] is None for part in results["parts"].values()):
            # The job's last note says what ended the scoring.
            raise BbadaptError(f"{title}: {results['notes'][-1]}")
        self.result = {
            "method": self.name,
            "seed": self.seed,
            "budget": self.options["budget"] or self.plan.budget,
            # What the meter counts would flatter whichever method finds the cache filled.
            "images": results["images_used"],
            **{key: results[key] for key in ("accuracy", "zero_shot_accuracy", "prompt_kept", "test")},
            "no_prompt_accuracy": results["parts"].get("readout", {}).get("test"),
            "notes": job.later_notes(results),
        }
        write_atomically(folder / _RESULT, json.dumps({"key": self.key, "result": self.result}).encode())

    @property
    def _folder(self) -> Path:
        assert self.root is not None
        return self.root / self.folder_name
