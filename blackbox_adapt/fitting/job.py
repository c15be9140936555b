"""A fit that has been checked and planned, and has sent nothing yet."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..adapter import Adapter, log
from ..adapter.files import Manifest, ProviderRecord
from ..adapter.reconnect import trust
from ..data.folders import refuse_to_hide
from ..encoders import EncoderSpec, load_encoder
from ..errors import CapReached, UsageError
from ..query.layer import QueryLayer
from ..query.meter import Meter
from ..report import write_report
from .plan import Plan
from .run_folder import RunFolder
from .setup import Setup
from .stages import Outcome, learn, no_prompt
from .summary import estimate, estimates, score_test


@dataclass
class Status:
    """Where a running fit stands. `done` counts cached images too, and may stop short of `total`."""

    total: int
    stage: str = "learning"
    done: int = 0
    sent: int = 0
    cost_usd: float | None = None
    loss: float | None = None


@dataclass
class Job:
    setup: Setup
    max_cost: float | None
    rate: float | None
    #: The command line that repeats it; None for data or a provider that only Python can give.
    command: str | None
    notes: list[str] = field(default_factory=list)
    data_paths: list[Path] = field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return self.setup.plan

    @property
    def local_estimate(self) -> float | None:
        """The local encoder's leave-one-out accuracy on the training images, if there are enough."""
        local = self.setup.local
        return estimate(local, self.setup.targets)[0] if local else None

    def resumes(self, out: str | Path, *, fresh: bool = False) -> bool:
        """Whether `run` would continue a fit in `out`. Raises if `out` holds a different one."""
        return self._folder(out).resumes(fresh=fresh)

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

    def _folder(self, out: str | Path) -> RunFolder:
        self.check_out(out := Path(out).expanduser())
        return RunFolder(out, self.setup.identity)

    def finished_adapter(self, out: str | Path) -> Adapter | None:
        """For a fit that `resumes`: the saved adapter, if this fit would only repeat the one that made it."""
        folder = self._folder(out)
        finished, provider = folder.finished, self.setup.provider
        if (
            not finished
            or self.plan.budget > finished["budget"]
            or not (folder.out / "adapter.json").exists()
        ):
            return None
        # Only a replay can tell whether a provider without an identity is still the same.
        if self.setup.test_digest in (None, finished["test"]) and (not provider or provider.info.identity):
            if self.plan.budget < finished["budget"]:
                log.warning("%s holds this fit, finished under a higher cap. It is kept.", folder.out)
            return replace(Adapter.load(folder.out, trust_code=True), _provider=provider)
        if self.plan.budget < finished["budget"]:
            raise UsageError(
                f"{folder.out} holds this fit, finished with a budget of {finished['budget']:,}. "
                "Give at least that cap, or use another --out."
            )
        return None

    def _run(self, folder: RunFolder | None, fresh: bool, on_progress: Callable[[Status], None]) -> Adapter:
        setup, provider, plan = self.setup, self.setup.provider, self.plan
        status = Status(total=plan.budget + plan.test)
        price, record = provider.info.price if provider else 0.0, folder.spending if folder else None
        meter = Meter(price=price, budget=plan.budget, max_cost=self.max_cost, path=record)

        def advance(images: int) -> None:
            status.done += images
            status.sent, status.cost_usd = meter.sent("learn") + meter.sent("score"), meter.cost
            on_progress(status)

        with ExitStack() as stack:
            layer, outcome = None, Outcome(setup, no_prompt(setup))
            if provider is not None:
                if provider.spec:
                    trust(provider.spec)
                # The replies of a provider without an identity are kept for this folder's run alone.
                scope = f"{folder.out.resolve()} {setup.fingerprint}" if folder else None
                layer = stack.enter_context(
                    QueryLayer(provider, meter, rate=self.rate, fresh=fresh, scope=scope)
                )
                layer.on_progress = advance
                outcome = learn(setup, layer, folder, lambda loss: setattr(status, "loss", loss))
            if folder and folder.finished and outcome.cut_short:
                raise CapReached(f"{' '.join(outcome.notes)} The adapter in {folder.out} is unchanged.")

            adapter = _adapter(outcome, layer)
            results = adapter.results
            results |= self._results(outcome, adapter) | _spending(meter, layer, plan)
            images, logits = outcome.setup.task.train, None
            if test := setup.task.test:
                if folder:
                    adapter.save(folder.out)
                status.stage = "testing"
                status.total = status.done + len(test) * (1 + (outcome.prompted is not None))
                try:
                    images, logits = score_test(outcome, layer, results)
                except CapReached as error:
                    results["notes"].append(f"Scoring the test images did not finish. {error}")
                results |= _spending(meter, layer, plan)
        if folder:
            adapter.save(folder.out)
            write_report(folder.out / "report.html", adapter, images, logits, self.command)
            folder.finish(budget=plan.budget, test=None if logits is None else setup.test_digest)
        return adapter

    def _results(self, outcome: Outcome, adapter: Adapter) -> dict[str, Any]:
        results = estimates(outcome)
        notes = self.notes + outcome.notes
        if outcome.progress and outcome.progress.stopped == "converged":
            notes.append("Training stopped early: more images were no longer helping.")
        if share := results.get("captioned_share"):
            notes.append(f"The prompt writes the local encoder's guess on about {share:.0%} of images.")
        if self.setup.provider and not adapter.calls_provider:
            notes.append(
                "The provider adds nothing to the local encoder, so this adapter does not call it. "
                "--provider none gives the same without sending an image."
            )
        elif results["provider_adds"] is False:
            notes.append(
                "On the training images the provider adds nothing measurable to the local encoder. "
                "--provider none makes an adapter that calls nothing."
            )
        return results | {
            "method": self.setup.method,
            "accuracy": None,
            "zero_shot_accuracy": None,
            "test": None,
            "images_per_second": outcome.images_per_second,
            "images_used": outcome.images_used,
            "steps": outcome.progress.step if outcome.progress else 0,
            "plan": self.plan.summary(),
            "notes": notes,
        }


def _spending(meter: Meter, layer: QueryLayer | None, plan: Plan) -> dict[str, Any]:
    """Totals over the whole run, resumptions included."""
    return {
        "images_sent": meter.sent("learn"),
        "test_images_sent": meter.sent("score"),
        "images_saved": max(0, plan.budget - meter.sent("learn")),
        "cache_hits": layer.cache_hits if layer else 0,
        "cost_usd": meter.cost,
        "price_usd": meter.price,
    }


def _adapter(outcome: Outcome, layer: QueryLayer | None) -> Adapter:
    setup, provider, reading = outcome.setup, outcome.setup.provider, outcome.final
    chosen = reading.best if reading else setup.local
    assert chosen is not None
    encoder = setup.encoder
    if not (outcome.prompt.reads_features or chosen.readout.reads_features):
        encoder = load_encoder(EncoderSpec("none", encoder.spec.output))
    record = None
    if provider and reading and layer:
        record = ProviderRecord(
            spec=provider.spec,
            identity=json.loads(json.dumps(dict(provider.info.identity))),
            host=provider.info.host,
            texts=setup.bound_texts,
            version=layer.version,
            space=reading.space,
        )
    manifest = Manifest(
        classes=setup.classes,
        size=setup.size,
        depth=setup.task.depth,
        method=setup.method,
        seed=setup.seed,
        settings=setup.settings,
        prompt_kept=outcome.prompted is not None,
        encoder=encoder.spec,
        provider=record,
        readout_pooled=chosen.readout.pooled,
        training_digests=setup.task.train.digests(),
    )
    history = outcome.progress.history if outcome.progress else []
    return Adapter(manifest, outcome.prompt, encoder, chosen.readout, history, provider)
