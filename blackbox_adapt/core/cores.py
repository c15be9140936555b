"""Giving each core its own part of the work, instead of sharing every operation between them.

Shared operations wait for their slowest core, which is often busy decoding or sending images.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor


def map_over_cores(work: Callable[[Tensor], Tensor], parts: Sequence[Tensor]) -> list[Tensor]:
    """It uses as many cores as torch does. Too few parts to keep them busy share them instead."""
    cores = torch.get_num_threads()
    if min(cores, len(parts)) == 1 or 4 * len(parts) < cores:
        return list(map(work, parts))
    return list(_workers(cores, os.getpid()).map(work, parts))


@cache
def _workers(cores: int, process: int) -> ThreadPoolExecutor:
    """A pool for each `process`, because its threads do not survive a fork."""
    pool, everyone = ThreadPoolExecutor(cores, "bbadapt-core"), threading.Barrier(cores)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call resets its count.
        torch.set_num_threads(1)
        everyone.wait()

    try:
        list(pool.map(keep_to_one_core, range(cores)))
    except BaseException:
        everyone.abort()
        raise
    finally:
        # The count belongs to a thread, but the last one that was set is also the default for new threads.
        torch.set_num_threads(cores)
    return pool
