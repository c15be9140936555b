"""Mapping batches of images on Ray Data, in order, with their warnings and errors."""

from __future__ import annotations

import logging
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from ..core.registry import describe_exception
from ..core.wording import printable
from ..data import Item
from ..errors import BbadaptError, UsageError

T = TypeVar("T")
log = logging.getLogger("blackbox_adapt")

#: The batches that may wait for the reader, for each worker. Ray would fill half of its store.
_BATCHES_AHEAD = 8
_SILENT_SECONDS = 90
_SAME_PACKAGES = "Check that every machine has the same versions of bbadapt and of any plugin."


def map_batches(
    work: Callable[[list[Item]], T], batches: Sequence[Sequence[Item]], result_bytes: int
) -> Generator[T, None, None]:
    """`work` of each batch. A worker unpickles it once, and Ray repeats a lost worker's batches on another.

    They are tasks and not actors: the batches of a lost actor wait for a free core, which the others hold.
    """
    import ray
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    workers, resources = _workers()
    dataset = ray.data.from_items(list(map(_row, batches)), override_num_blocks=len(batches))
    dataset.context.enable_progress_bars = False
    options = dataset.context.execution_options
    options.preserve_order = True
    options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=_BATCHES_AHEAD * workers * result_bytes
    )
    shared = ray.put(ray.cloudpickle.dumps(work))
    pool = ray.data.TaskPoolStrategy(size=workers)
    rows = iter(dataset.map(_run, fn_args=[shared], compute=pool, **resources).iter_rows())
    said: set[str] = set()
    for _ in batches:
        with _waiting_for_ray():
            result, warnings, unseen = pickle.loads(next(rows)["pickle"])
        if unseen and Path(unseen).exists():
            raise UsageError(
                f"A Ray worker cannot see {printable(unseen)}. Put the images on a disk that every machine "
                "mounts at the same path."
            )
        for warning in warnings:
            if warning not in said:
                said.add(warning)
                log.warning("%s", warning)
        if isinstance(result, BbadaptError):
            raise result
        yield result
    next(rows, None)


def _workers() -> tuple[int, dict[str, Any]]:
    """One for each GPU, or else for each core, as far as the memory holds copies of this process."""
    import psutil
    import ray

    cluster = ray.cluster_resources()
    copies = cluster.get("memory", 0) // psutil.Process().memory_info().rss
    workers = max(1, int(min(cluster.get("GPU") or cluster.get("CPU", 0), copies)))
    # By default a task on a GPU ends its process, and the next one would load the models again.
    return workers, {"num_gpus": 1, "max_calls": 0} if "GPU" in cluster else {}


@contextmanager
def _waiting_for_ray() -> Iterator[None]:
    from ray.data.exceptions import ExecutionTimeoutError
    from ray.exceptions import RayError

    reminder = threading.Timer(
        _SILENT_SECONDS,
        log.warning,
        ["Ray has returned nothing for %d s; still waiting. `ray status` may say why.", _SILENT_SECONDS],
    )
    reminder.start()
    try:
        yield
    except (RayError, ExecutionTimeoutError) as error:
        cause = printable(str(error).strip().partition("\n")[0])
        raise BbadaptError(f"Ray failed ({cause}). {_SAME_PACKAGES}") from error
    finally:
        reminder.cancel()


def _row(batch: Sequence[Item]) -> dict[str, bytes]:
    """Workers have another working folder. A file that is here shows whether they can see the images."""
    items = [
        item._replace(source=str(Path(item.source).absolute())) if isinstance(item.source, str) else item
        for item in batch
    ]
    files = (item.source for item in items if isinstance(item.source, str))
    return {"pickle": pickle.dumps((items, next(filter(os.path.isfile, files), None)))}


def _run(row: dict[str, bytes], work: Any) -> dict[str, bytes]:
    """In a worker, whose log nobody reads."""
    items, present = pickle.loads(row["pickle"])
    unseen = present if present and not Path(present).exists() else None
    warnings: list[str] = []
    with (
        patch.dict(os.environ, BBADAPT_CACHE_DIR=_private_cache()),
        patch.object(log, "filters", [lambda record: warnings.append(record.getMessage())]),
    ):
        try:
            result = _unpickled(work)(items)
        except BbadaptError as error:
            result = BbadaptError(f"A Ray worker failed. {error}")
        except Exception as error:
            result = BbadaptError(
                f"A Ray worker failed ({printable(describe_exception(error))}). {_SAME_PACKAGES}"
            )
    return {"pickle": pickle.dumps((result, warnings, unseen))}


@lru_cache(maxsize=1)
def _unpickled(reference: Any) -> Callable[[list[Item]], Any]:
    import ray

    return pickle.loads(ray.get(reference))


@cache
def _private_cache() -> str:
    """The user's cache folder may be on a disk that the machines share, where SQLite is not safe."""
    import ray

    context = ray.get_runtime_context()
    return tempfile.mkdtemp(prefix="bbadapt-", dir=Path(context.get_temp_dir(), context.get_session_name()))
