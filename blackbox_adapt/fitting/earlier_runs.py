"""A run that began in format 1 goes on with the pixels and the settings that it paid for."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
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


def as_begun(out: Path, plan: Callable[..., Job], arguments: Mapping[str, Any], prefix: str = "") -> Job:
    """`plan(**arguments)`, as format 1 understood them if such a run lies in or just below `out`.

    Below `out`, the folder's name starts with `prefix`, or else with the method.
    """
    job = plan(**arguments)
    prefix = prefix or job.method
    if not any(map(_began_in_format_1, (out, *out.glob(f"{prefix}-*")))) or _has_run(job, out, prefix):
        return job
    changes = _earlier_pixels(job, arguments)
    if job.method in _FORMAT_1_DEFAULTS and not arguments.get("preset"):
        changes["settings"] = _FORMAT_1_DEFAULTS[job.method] | dict(arguments.get("settings") or {})
    if not changes:
        return job
    earlier = replace(plan(**{**arguments, **changes}), command=job.command, data_paths=job.data_paths)
    return earlier if _has_run(earlier, out, prefix) else job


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


def _has_run(job: Job, out: Path, prefix: str) -> bool:
    try:
        return job.identity.folder(out, prefix).exists() or job.resumes(out)
    except UsageError:
        return False
