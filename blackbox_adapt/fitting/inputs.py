"""Checking and loading what a fit is given: its images, their size, and the provider's texts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..core.registry import bind_texts
from ..data import Task, class_names, find_images, load_task, load_unlabelled_task
from ..errors import UsageError
from ..provider import Provider, ProviderInfo
from ..readouts.labels import MIN_SHOTS, Labels
from ..readouts.probes import probe_texts
from ..settings import Settings

_LARGEST_SIZE = 4096


def load_inputs(
    data: Any, test: Any, unlabelled: Any, labels: Any, *, size: int, shots: int | None, seed: int
) -> Task:
    notes: list[str] = []
    items = [] if unlabelled is None else find_images(unlabelled, notes)
    if data is None:
        if labels is None or not items:
            raise UsageError("Give labelled images as --data, or else both --labels and --unlabelled.")
        task = load_unlabelled_task(class_names(labels), items, test, size=size)
        return replace(task, notes=task.notes + notes)
    task = data if isinstance(data, Task) else load_task(data, test, size=size, shots=shots, seed=seed)
    return replace(task, notes=task.notes + notes, unlabelled=task.unlabelled + items)


def image_size(provider: Provider | None, size: int | None) -> int:
    info = provider.info if provider else ProviderInfo(identity={})
    size = info.image_size if size is None else size
    least, most = max(info.min_size, 8), min(info.max_size or _LARGEST_SIZE, _LARGEST_SIZE)
    if not least <= size <= most:
        raise UsageError(f"--size must be from {least} to {most} for this provider, not {size}.")
    return size


def notes_on_shots(labels: Labels, settings: Settings) -> list[str]:
    notes, groups = [], int(labels.shots.sum())
    if groups < len(labels):
        notes.append(
            f"Some training images are copies or near copies: the {len(labels):,} images form {groups:,} "
            "groups. The fit counts each group as one image, so that copies do not inflate its estimates."
        )
    if not len(labels):
        notes.append(
            "There are no labelled images, so the fit takes the provider's own answers as right and cannot "
            "estimate accuracy. Use --test to measure it."
        )
    elif settings.guarded and not labels.can_cross_validate:
        notes.append(
            "With only one image per class, the fit has none to spare for checking. So it tries no prompt, "
            "it cannot estimate the adapter's accuracy, and the confidences are only rough."
        )
    elif settings.guarded and settings.prompt != "none" and not labels.enough:
        notes.append(
            f"No prompt is tried, because checking one takes at least {MIN_SHOTS} different images per class."
        )
    return notes


def bind_classes(
    provider: Provider, classes: list[str], texts: list[str], settings: Settings
) -> tuple[Provider, list[str] | None]:
    """A provider that scores text, bound to the classes' `texts` and the probes, and all those texts."""
    if not provider.scores_text:
        return provider, None
    # A local model gets probes even when they go unread, so that every method shares its cached passes.
    wanted = settings.readout or settings.mapping == "linear" or not provider.info.remote
    room = min(settings.probes, provider.max_texts - len(texts)) if wanted else 0
    bound_texts = texts + [text for text in probe_texts(max(0, room)) if text not in texts]
    bound = bind_texts(provider, bound_texts)
    bound.check_classes(dict(zip(classes, texts, strict=True)))
    return bound, bound_texts
