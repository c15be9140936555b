"""`fit`: from a provider and a few labelled images to an adapter."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..adapter import Adapter
from ..core.registry import as_provider, bind_texts
from ..data import class_texts, load_task
from ..data.objects import is_path
from ..encoders import EncoderSpec, load_encoder
from ..encoders.cache import cached_features
from ..errors import UsageError
from ..methods import resolve_settings, scaled
from ..methods.components import make_optimiser, prompt_class
from ..provider import Provider, ProviderInfo
from ..readouts.evidence import MIN_SHOTS, enough_shots
from ..readouts.probes import probe_texts
from ..settings import Settings
from .job import Job, Status
from .plan import Plan, make_plan
from .reading import check_labels
from .setup import Setup, seeded

#: With fewer images than this, a guarded fit could not both learn a prompt and check it.
_LEAST_GUARDED_TRAINING = 100
_LARGEST_SIZE = 4096


def fit(
    provider: Provider | str | None,
    data: Any,
    *,
    out: str | Path | None = None,
    fresh: bool = False,
    on_progress: Callable[[Status], None] = lambda status: None,
    **options: Any,
) -> Adapter:
    """Learn an adapter; `options` are those of `plan_fit`.

    With `out`, the adapter and a report are saved there, and the same call resumes an interrupted fit.
    A provider that may cost money needs `budget` or `max_cost`.
    """
    provider = as_provider(provider)
    require_cap(provider, options)
    return plan_fit(provider, data, **options).run(out, fresh=fresh, on_progress=on_progress)


def plan_fit(
    provider: Provider | str | None,
    data: Any,
    *,
    test: Any = None,
    labels: str | Path | Mapping[str, str] | None = None,
    shots: int | None = None,
    method: str = "gated",
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    encoder: str | None = None,
    prompt_only: bool = False,
    size: int | None = None,
    budget: int | None = None,
    max_cost: float | None = None,
    rate: float | None = None,
    seed: int = 0,
) -> Job:
    """Check everything, and plan the fit, without sending an image. The options are `bbadapt fit`'s."""
    arguments = {key: value for key, value in locals().items() if key != "provider"}
    for name, count in {"shots": shots, "size": size, "budget": budget, "seed": seed}.items():
        if not isinstance(count, int | None):
            raise UsageError(f"{name} must be an int, not {count!r}.")
    chosen = resolve_settings(method, preset, settings, encoder=encoder, prompt_only=prompt_only)
    prompt, optimiser = prompt_class(chosen), make_optimiser(chosen)
    provider = as_provider(provider)
    if provider is None and not (chosen.readout and chosen.encoder != "none"):
        raise UsageError(
            "--provider none needs an encoder and a readout: use the default method and encoder."
        )
    task = load_task(data, test, size=_size(provider, size), shots=shots, seed=seed)
    train, notes = task.train, list(task.notes)
    texts = class_texts(train.classes, labels)

    bound_texts, plan = None, Plan()
    if provider is not None:
        if provider.scores_text:
            bound_texts = _with_probes(texts, provider, chosen)
            provider = bind_texts(provider, bound_texts)
        if provider.info.labels is not None:
            check_labels(provider.info.labels, texts, train.classes, chosen, prompt_only=prompt_only)
        step_images = optimiser.points * min(scaled(chosen, allowance=0).batch_size, len(train))
        if chosen.guarded:
            step_images = _LEAST_GUARDED_TRAINING
        learns_prompt = chosen.prompt != "none" and (enough_shots(train.targets) or not chosen.guarded)
        plan = make_plan(
            provider.info,
            images=len(train),
            test_images=len(task.test or ()),
            step_images=step_images if learns_prompt else None,
            prompt_optional=chosen.guarded and chosen.readout,
            budget=budget,
            max_cost=max_cost,
            rate=rate,
        )
        if learns_prompt and not plan.training:
            notes.append(
                f"Only the readout is fitted: a prompt takes at least {2 * len(train) + step_images:,} "
                "images to learn, which is more than the cap leaves."
            )
    if chosen.guarded and not enough_shots(train.targets):
        notes.append(
            f"With fewer than {MIN_SHOTS} images a class nothing can be checked, so a fixed rule is used: "
            "no prompt, no estimate, and uncalibrated confidences."
        )

    with seeded(seed):
        local_model = load_encoder(
            EncoderSpec(chosen.encoder, "views" if chosen.readout else prompt.encoder_output)
        )
        local_model.learn(train.pixels)
    features = cached_features(local_model, train.pixels)
    setup = Setup(
        provider, bound_texts, task, texts, method, chosen, prompt_only, seed, local_model, features, plan
    )
    paths = [Path(given).expanduser() for given in (data, test) if is_path(given)]
    return Job(setup, max_cost, rate, _command(provider, arguments), notes, paths)


def require_cap(provider: Provider | None, options: Mapping[str, Any]) -> None:
    if (
        provider
        and provider.info.may_cost
        and options.get("budget") is None
        and options.get("max_cost") is None
    ):
        raise UsageError("This provider may cost money. Pass budget=IMAGES or max_cost=USD.")


def _size(provider: Provider | None, size: int | None) -> int:
    info = provider.info if provider else ProviderInfo(identity={})
    size = info.image_size if size is None else size
    least, most = max(info.min_size, 8), min(info.max_size or _LARGEST_SIZE, _LARGEST_SIZE)
    if not least <= size <= most:
        raise UsageError(f"--size must be from {least} to {most} for this provider, not {size}.")
    return size


def _with_probes(texts: list[str], provider: Provider, settings: Settings) -> list[str]:
    # A local model gets them even when they go unread, so that every method shares its cached passes.
    wanted = settings.readout or settings.mapping == "linear" or not provider.info.remote
    room = min(settings.probes, provider.max_texts - len(texts)) if wanted else 0
    return texts + [text for text in probe_texts(max(0, room)) if text not in texts]


def _command(provider: Provider | None, arguments: dict[str, Any]) -> str | None:
    """Secret options are not in a provider's spec, so they are not in this either."""
    if provider is not None and provider.spec is None:
        return None
    spec = provider and provider.spec
    words = ["bbadapt", "fit", "--provider", spec.name if spec else "none"]
    for flag, pairs in (("-o", spec.options if spec else {}), ("--set", arguments.pop("settings") or {})):
        for key, value in pairs.items():
            words += [flag, f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    for key in spec.withheld if spec else ():
        words += ["-o", f"{key}=..."]
    for key, value in arguments.items():
        if not isinstance(value, str | Path | int | float | None):
            return None
        if value is not None and value is not False:
            words += [f"--{key.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return shlex.join(words)
