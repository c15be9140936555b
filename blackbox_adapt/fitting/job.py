"""A fit that has been checked and planned, and has sent nothing yet."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ..adapter import Adapter
from ..adapter.files import Manifest, read_adapter
from ..adapter.reconnect import trust
from ..adapter.results import FitResults
from ..data import Task
from ..data.folders import refuse_to_hide
from ..errors import CapReached, DamagedAdapter, UsageError
from ..prompts import PROMPTS, NoPrompt, PromptShape
from ..provider import Provider
from ..query.layer import QueryLayer
from ..query.meter import Meter
from ..query.reference import CARDS
from ..report import write_report
from ..settings import Settings
from .assembly import needed_encoder, provider_record, record_spending, summarise
from .candidate import Candidate, TrainingSet
from .identity import FitIdentity, digest
from .plan import Plan
from .randomness import generator
from .run_folder import RunFolder
from .running import run_stages
from .scoring import score_test
from .splits import spread
from .stages.base import Journal, Stage
from .teaching.pool import Pool
from .teaching.student import alone

log = logging.getLogger("blackbox_adapt")


@dataclass
class Status:
    """Where a running fit stands. `done` counts cached images too, and may stop short of `total`."""

    total: int
    stage: str = "learning"
    done: int = 0
    sent: int = 0
    cost_usd: float | None = None
    loss: float | None = None


@dataclass(kw_only=True)
class Job:
    #: With `texts` bound to it; None for an adapter that calls nothing.
    provider: Provider | None
    texts: list[str] | None
    task: Task
    training: TrainingSet
    method: str
    settings: Settings
    seed: int
    #: In points of accuracy.
    tolerance: float
    pool: Pool
    stages: list[Stage]
    plan: Plan
    max_cost: float | None
    rate: float | None
    identity: FitIdentity
    #: The command line that repeats it; None for data or a provider that only Python can give.
    command: str | None
    notes: list[str]
    data_paths: list[Path]

    @property
    def local_estimate(self) -> float | None:
        """The local head's cross-validated accuracy on the training images, if there are enough."""
        head = self.training.local_head
        estimate = head and self.training.estimate(head)
        return estimate.accuracy if estimate else None

    @cached_property
    def test_digest(self) -> str | None:
        test = self.task.test
        return digest([test.digests(), test.targets.tolist()]) if test else None

    def resumes(self, out: str | Path, *, fresh: bool = False) -> bool:
        """Whether `run` would continue a fit in `out`. Raises if `out` holds a different one."""
        return self._folder(out).resumes(fresh=fresh)

    def refits(self, out: str | Path) -> bool:
        """For a fit that `resumes`: whether it adds data to the one in `out`."""
        return self._folder(out).grows

    @cached_property
    def cached_images(self) -> int:
        """The training and test images whose replies the cache holds, so that they are free."""
        if self.provider is None or not self.provider.info.identity:
            return 0
        with QueryLayer(self.provider, Meter(price=0)) as layer:
            return sum(
                int(layer.cached(each.pixels).sum()) for each in (self.task.train, self.task.test) if each
            )

    def later_notes(self, results: dict[str, Any]) -> list[str]:
        """The notes in a fit's `results` that planning has not given already."""
        return [note for note in results["notes"] if note not in self.notes]

    def run(
        self,
        out: str | Path | None = None,
        *,
        fresh: bool = False,
        on_progress: Callable[[Status], None] = lambda status: None,
    ) -> Adapter:
        """Spend up to the plan. With `out`, save the adapter and a report there, and resume what is there."""
        if out is None:
            return self._run(None, fresh, on_progress)
        folder = self._folder(out)
        with folder.claim(fresh=fresh) as resumed:
            return self.finished_adapter(out) or self._run(folder, fresh and not resumed, on_progress)

    def check_out(self, out: Path) -> None:
        """Raise if writing results into `out` would change what is read as data."""
        for data in self.data_paths:
            refuse_to_hide(out, data)

    def finished_adapter(self, out: str | Path) -> Adapter | None:
        """For a fit that `resumes`: the saved adapter, if this fit would only repeat the one that made it."""
        folder = self._folder(out)
        finished, provider = folder.finished, self.provider
        if not finished or not (folder.out / "adapter.json").exists():
            return None
        if self.plan.budget > finished["budget"] and self._gains_from_higher_cap(folder.out):
            return None
        # Only a replay can tell whether a provider without an identity is still the same.
        if self.test_digest in (None, finished["test"]) and (not provider or provider.info.identity):
            if self.plan.budget < finished["budget"]:
                log.warning(
                    "%s already holds this fit, made with a higher budget, so it is kept.", folder.out
                )
            return self._saved_adapter(folder.out)
        if self.plan.budget < finished["budget"]:
            raise UsageError(
                f"{folder.out} holds this fit, finished with a budget of {finished['budget']:,}. "
                "Allow at least that many images, or use another --out."
            )
        return None

    def _gains_from_higher_cap(self, out: Path) -> bool:
        """A fit that only makes passes, and had images to spare, would do the same again."""
        saved = None if self.plan.training else self._saved_adapter(out)
        return not (saved and saved.results["images_saved"])

    def _saved_adapter(self, out: Path) -> Adapter | None:
        """None if it is damaged, or names code or a model that this fit does not. The fit replaces it."""
        with suppress(DamagedAdapter):
            manifest = read_adapter(out)[0]
            prompts, encoders = (*PROMPTS, self.settings.prompt), ("none", self.training.encoder.spec.name)
            if manifest.settings.prompt in prompts and manifest.encoder.name in encoders:
                return replace(Adapter.load(out, trust_code=True), _provider=self.provider)
        return None

    def _calibrate(self, layer: QueryLayer, folder: RunFolder | None) -> None:
        """Measure the provider, or on resuming, have it checked against what was measured."""
        train, plan, meter = self.training.images, self.plan, layer.meter
        spent = meter.sent("learn") - meter.turned_away("learn")
        rows = spread(torch.arange(len(train)), train.targets, generator(self.seed, "opening"))[:CARDS]
        examples = train.pixels[rows] if train else self.pool.examples[:CARDS]
        keep = max(0, plan.budget - plan.reserve - spent)
        layer.calibrate(examples, keep=keep, adopt=not (folder and folder.has_progress))
        if folder and layer.reference.usable:
            folder.keep_reference(layer.reference)

    def _folder(self, out: str | Path) -> RunFolder:
        self.check_out(out := Path(out).expanduser())
        return RunFolder(out, self.identity)

    def _run(self, folder: RunFolder | None, fresh: bool, on_progress: Callable[[Status], None]) -> Adapter:
        plan, test, status = self.plan, self.task.test, Status(total=self.plan.budget + self.plan.test)
        no_prompt = NoPrompt(self.settings, PromptShape(self._size, 0, 0))
        candidate, used = Candidate.local(self.training, no_prompt), 0
        with self._connected(folder, fresh, status, on_progress) as layer:
            if layer:
                earlier = self._saved_adapter(folder.out) if folder and folder.refits else None
                journal = Journal(folder, lambda loss: setattr(status, "loss", loss), earlier)
                self._calibrate(layer, folder)
                candidate, used = run_stages(self.stages, plan, candidate, layer, journal)
                layer.confirm()
            else:
                candidate = alone(candidate)
            if folder and (folder.finished or folder.refits) and candidate.cut_short:
                raise CapReached(f"{' '.join(candidate.notes)} The adapter in {folder.out} is unchanged.")
            results = summarise(candidate, self.method, self.tolerance, plan, used)
            results.notes[:0] = self.notes
            adapter, scored = self._adapter(candidate, layer, results), None
            record_spending(results, layer, plan)
            if test:
                if folder:
                    adapter.save(folder.out)
                status.stage, status.total = "testing", status.done + len(test) * (1 + results.prompt_kept)
                scored = score_test(adapter, candidate, test, layer, results)
                record_spending(results, layer, plan)
        if folder:
            adapter.save(folder.out)
            tested = (scored.images, scored.probabilities) if scored else None
            write_report(folder.out / "report.html", adapter, self.task.train, tested, self.command)
            folder.finish(budget=plan.budget, test=scored and self.test_digest)
        return adapter

    @contextmanager
    def _connected(
        self, folder: RunFolder | None, fresh: bool, status: Status, on_progress: Callable[[Status], None]
    ) -> Iterator[QueryLayer | None]:
        if (provider := self.provider) is None:
            yield None
            return
        if provider.spec:
            trust(provider.spec)
        record, scope = (folder.spending, folder.scope) if folder else (None, None)
        meter = Meter(price=provider.info.price, budget=self.plan.budget, max_cost=self.max_cost, path=record)

        def advance(images: int) -> None:
            status.done += images
            status.sent, status.cost_usd = meter.sent("learn") + meter.sent("score"), meter.cost
            on_progress(status)

        reference = folder.reference if folder else None
        with QueryLayer(
            provider, meter, rate=self.rate, fresh=fresh, scope=scope, reference=reference
        ) as layer:
            layer.on_progress = advance
            yield layer

    @property
    def _size(self) -> int:
        return self.task.train.pixels.shape[1]

    def _adapter(self, candidate: Candidate, layer: QueryLayer | None, results: FitResults) -> Adapter:
        encoder, readout = needed_encoder(candidate), candidate.classifier.readout
        student = candidate.student
        manifest = Manifest(
            classes=self.task.train.classes,
            size=self._size,
            decoding=self.task.decoding,
            method=self.method,
            seed=self.seed,
            settings=self.settings,
            prompt_kept=results.prompt_kept,
            encoder=encoder.spec,
            provider=provider_record(candidate, layer, self.texts) if layer else None,
            readout_pooled=readout.pooled,
            route=student.trade_off.route if student and student.trade_off else None,
            training_digests=self.task.train.digests(),
            results=results,
        )
        return Adapter(
            manifest,
            candidate.training.correction,
            candidate.prompt,
            encoder,
            readout,
            candidate.log.history,
            self.provider,
            local_head=student.head if student and readout.score_weight.any() else None,
            familiarity=student.familiarity if student else None,
        )
