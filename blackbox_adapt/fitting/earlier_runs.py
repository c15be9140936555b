"""A run that began in format 1 goes on with the pixels and the settings that it paid for."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..adapter.migrations import FORMAT_1_DECODING
from ..core.paths import RUN_RECORD
from ..data import load_task
from ..errors import DataError, UsageError
from .identity import fingerprint
from .job import Job

#: The defaults that have changed since format 1.
_FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "blackvip": {
        "encoder": "facebook/vit-mae-base",
        "main_components": False,
        "cell": 1,
        "batch_size": 16,
        "radius": 0.02,
        "step_size": 0.0016,
        "temperature": 3.0,
    },
    "bar": {
        "label_choice": "prompted",
        "labels_per_class": 6,
        "cell": 112,
        "radius": 0.3,
        "step_size": 0.04,
        "temperature": 2.0,
    },
}


def as_begun(
    out: Path,
    plan: Callable[..., Job],
    arguments: Mapping[str, Any],
    *,
    prefix: str = "",
    fresh: bool = False,
) -> Job:
    """`plan(**arguments)`, as format 1 understood them if that continues a run in or just below `out`.

    Below `out`, the folder's name starts with `prefix`, or else with the method.
    """
    method = arguments.get("method", "gated")
    prefix = prefix or method
    if not any(map(_began_in_format_1, (out, *out.glob(f"{prefix}-*")))):
        return plan(**arguments)
    earlier = dict(arguments)
    if method in _FORMAT_1_DEFAULTS and not arguments.get("preset"):
        earlier["settings"] = _FORMAT_1_DEFAULTS[method] | dict(arguments.get("settings") or {})
    # This comes first, because today's defaults may need a model or a budget that the run does not have.
    with suppress(UsageError):
        job = plan(**earlier)
        if not _continues(job, out, prefix, fresh) and (pixels := _earlier_pixels(job, arguments)):
            job = replace(plan(**earlier | pixels), command=job.command, data_paths=job.data_paths)
        if _continues(job, out, prefix, fresh):
            return job
    return plan(**arguments)


def _earlier_pixels(job: Job, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The `data` argument that gives the images as format 1 decoded them, if that differs."""
    draw = {key: arguments[key] for key in ("data", "test", "shots", "seed") if key in arguments}
    try:
        task = load_task(**draw, size=job.task.train.pixels.shape[1], rules=FORMAT_1_DECODING)
    except DataError:
        return {}
    return {} if task.train.digests() == job.task.train.digests() else {"data": task}


def _began_in_format_1(folder: Path) -> bool:
    """Going on rewrites the record, but keeps the name that format 1 derived from it."""
    try:
        record = json.loads((folder / RUN_RECORD).read_bytes())
        return record["format_version"] == 1 or record["name"] != fingerprint(record["identity"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _continues(job: Job, out: Path, prefix: str, fresh: bool) -> bool:
    below = job.identity.folder(out, prefix)
    try:
        return job.resumes(below if below.exists() else out, fresh=fresh)
    except UsageError:
        return False
