"""`fit`: from a provider and a few labelled images to an adapter."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..adapter import Adapter
from ..adapter.reconnect import chosen_device
from ..core.registry import as_provider
from ..core.signatures import passes_keywords_to
from ..data import class_texts
from ..data.objects import is_path
from ..encoders import EncoderSpec, load_encoder
from ..encoders.cache import cached_features
from ..errors import DataError, UsageError
from ..methods import resolve_settings
from ..methods.components import make_optimiser, prompt_class
from ..provider import Provider
from ..readouts.labels import Labels
from .candidate import TrainingSet
from .command import command_line
from .copies import find_copies, shrink
from .earlier_runs import as_begun
from .identity import FitIdentity
from .inputs import bind_classes, image_size, load_inputs, notes_on_shots
from .job import Job, Status
from .pipeline import build_stages, has_local_head
from .plan import Caps, Plan, make_plan
from .presets import notes_on_preset
from .randomness import seeded
from .stages.teach import DEFAULT_TOLERANCE, Teach
from .teaching.pool import Pool


def plan_fit(
    provider: Provider | str | None,
    data: Any = None,
    *,
    test: Any = None,
    unlabelled: Any = None,
    labels: str | Path | Mapping[str, str] | Sequence[str] | None = None,
    shots: int | None = None,
    method: str = "gated",
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    encoder: str | None = None,
    prompt_only: bool = False,
    tolerance: float = DEFAULT_TOLERANCE,
    size: int | None = None,
    budget: int | None = None,
    max_cost: float | None = None,
    rate: float | None = None,
    seed: int = 0,
) -> Job:
    """Check everything, and plan the fit, without sending an image. The job's `run` then does it.

    Keywords:
        test: Labelled images to score on, in any form that `data` takes.
        unlabelled: Images without labels that teach the local classifier, in any form that `predict` takes.
        labels: A text for each class, as a `class,text` CSV file or a mapping; or only their names.
        shots: The number of training images to draw for each class. By default all are used.
        method: "gated", "caption", "blackvip", "bar", "vp", or "none" for no prompt.
        preset: The data set whose published settings a paper's method takes, such as "eurosat".
        settings: Changes to the method's settings, as `--set` makes them.
        encoder: The local model: a transformers backbone, "scratch", "pca" or "none".
        prompt_only: Fit no readout, so that the provider's own answer is the class.
        tolerance: The points of accuracy that routing may give up, against sending every image.
        size: The width and height that every image is resized to, in pixels.
        budget: The most images to send for learning.
        max_cost: The most US dollars to spend, test images included.
        rate: The most images to send in a second.
        seed: The seed for every random choice, including which images `shots` draws.
    """
    arguments = {key: value for key, value in locals().items() if key != "provider"}
    for name, count in {"shots": shots, "size": size, "budget": budget, "seed": seed}.items():
        if not isinstance(count, int | None):
            raise UsageError(f"{name} must be an int, not {count!r}.")
    chosen = resolve_settings(method, preset, settings, encoder=encoder, prompt_only=prompt_only)
    prompt = prompt_class(chosen)
    make_optimiser(chosen)
    provider = as_provider(provider)
    if provider is None and not has_local_head(chosen):
        raise UsageError(
            "--provider none relies on the local classifier, and these options leave it out. "
            "Use the default method and encoder, without --prompt-only."
        )
    if not isinstance(tolerance, int | float) or not 0 <= tolerance <= 100:
        raise UsageError(f"tolerance is in points of accuracy, from 0 to 100, not {tolerance!r}.")
    teaches = provider is not None and has_local_head(chosen)
    if unlabelled is not None and not teaches:
        raise UsageError(
            "--unlabelled teaches the local classifier with the provider's replies, so it needs a provider, "
            "an encoder and a readout. Leave it out, or use the default method without --prompt-only."
        )
    task = load_inputs(
        data, test, unlabelled, labels, size=image_size(provider, size), shots=shots, seed=seed
    )
    train, notes = task.train, list(task.notes)
    texts = class_texts(train.classes, labels)

    pool = Pool.of(task.unlabelled if teaches else [], task, seed)
    if unlabelled is not None and not len(pool.examples):
        raise DataError("--unlabelled holds no readable image apart from the training and test images.")
    labelled = Labels(
        train.targets, find_copies(shrink(train.pixels), train.targets, train.names), len(train.classes)
    )
    notes += notes_on_shots(labelled, chosen)

    bound, bound_texts, stages, plan = provider, None, [], Plan()
    if provider is not None:
        bound, bound_texts = bind_classes(provider, train.classes, texts, chosen)
        teach = Teach(pool, tolerance / 100)
        stages = build_stages(
            chosen,
            bound.info,
            train.classes,
            texts,
            teach=teach,
            labelled=bool(train),
            prompt_only=prompt_only,
            seed=seed,
        )
        plan, left_out = make_plan(
            [stage.cost(labelled) for stage in stages],
            bound.info,
            Caps(budget, max_cost, rate),
            images=len(train),
            test_images=len(task.test or ()),
            errands=sum(errand.cost or 0 for errand in bound.errands()),
        )
        notes += left_out

    with seeded(seed):
        output = "views" if chosen.readout else prompt.encoder_output
        local_model = load_encoder(EncoderSpec(chosen.encoder, output, int8=output == "views"))
        local_model.device = chosen_device(provider)
        local_model.learn(train.pixels if train else pool.examples)
    training = TrainingSet(train, labelled, local_model, cached_features(local_model, train.pixels))
    if preset:
        notes += notes_on_preset(method, preset, chosen, training, plan)
    return Job(
        provider=bound,
        texts=bound_texts,
        task=task,
        training=training,
        method=method,
        settings=chosen,
        seed=seed,
        tolerance=tolerance,
        pool=pool,
        stages=stages,
        plan=plan,
        max_cost=max_cost,
        rate=rate,
        identity=FitIdentity.of(
            train, texts, pool, provider, bound, chosen, local_model.spec, seed, tolerance
        ),
        command=command_line(bound, arguments),
        notes=notes,
        data_paths=[Path(given).expanduser() for given in (data, test, unlabelled) if is_path(given)],
    )


@passes_keywords_to(plan_fit)
def fit(
    provider: Provider | str | None,
    data: Any = None,
    *,
    out: str | Path | None = None,
    fresh: bool = False,
    on_progress: Callable[[Status], None] | None = None,
    **options: Any,
) -> Adapter:
    """Learn an adapter for `provider` from the labelled images in `data`.

    `provider` is a name such as "local-clip", the result of `load_provider` or `from_function`, or None
    for an adapter that calls nothing. One that may cost money needs `budget` or `max_cost`.
    `data` is a folder of class folders, a manifest, a pair (images, labels) or a data set. It may be left
    out if `labels` and `unlabelled` are given, and the provider scores text.

    Keywords:
        out: A folder for the adapter and its report. The same call resumes an interrupted fit there.
        fresh: Replace the fit in `out`, and ask the provider again instead of reading the cache.
        on_progress: Called with a `Status` as images are answered.
    """
    provider = as_provider(provider)
    require_cap(provider, options)
    plan, arguments = partial(plan_fit, provider), {"data": data, **options}
    job = plan(**arguments) if out is None else as_begun(Path(out).expanduser(), plan, arguments, fresh=fresh)
    return job.run(out, fresh=fresh, on_progress=on_progress or (lambda status: None))


def require_cap(provider: Provider | None, options: Mapping[str, Any]) -> None:
    if (
        provider
        and provider.info.may_cost
        and options.get("budget") is None
        and options.get("max_cost") is None
    ):
        raise UsageError("This provider may cost money. Pass budget=IMAGES or max_cost=USD.")
