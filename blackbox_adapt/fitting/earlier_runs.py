"""A run that began in format 1 goes on with the pixels that it paid for."""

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


def as_begun(out: Path, plan: Callable[..., Job], arguments: Mapping[str, Any]) -> Job:
    """`plan(**arguments)`, on images as format 1 decoded them if such a run lies in or just below `out`."""
    job = plan(**arguments)
    folders = [folder for folder in (out, *out.glob(f"{job.method}-*")) if _began_in_format_1(folder)]
    if not folders or _has_run(job, out):
        return job
    draw = {key: arguments[key] for key in ("data", "test", "shots", "seed") if key in arguments}
    try:
        task = load_task(**draw, size=job.task.train.pixels.shape[1], rules=FORMAT_1_DECODING)
    except DataError:
        return job
    if task.train.digests() == job.task.train.digests():
        return job
    earlier = replace(plan(**{**arguments, "data": task}), command=job.command, data_paths=job.data_paths)
    return earlier if _has_run(earlier, out) else job


def _began_in_format_1(folder: Path) -> bool:
    """Going on rewrites the record, but keeps the name that format 1 derived from it."""
    try:
        record = json.loads((folder / RUN_RECORD).read_bytes())
        return record["format_version"] == 1 or record["name"] != fingerprint(record["identity"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _has_run(job: Job, out: Path) -> bool:
    try:
        return job.identity.folder(out, job.method).exists() or job.resumes(out)
    except UsageError:
        return False
