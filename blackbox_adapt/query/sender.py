"""Getting images to a provider: batches, threads and retries, each attempt paced and counted."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
from tenacity import Retrying, retry_if_exception_type
from torch import Tensor

from ..core.registry import redact
from ..errors import ProviderError, TransientError
from ..provider import Provider, Reply
from . import retry
from .pace import Pacer
from .replies import Batch, Reader


def png_bound(height: int, width: int) -> int:
    """The most bytes in a PNG of this size: noise does not compress, and deflate and chunks add a little."""
    raw = height * (3 * width + 1)
    return raw + raw // 256 + 256


class _OutOfMemory(ProviderError):
    pass


@dataclass
class Call:
    """The images to send, by their positions in `images`, and what became of them."""

    images: Tensor
    positions: Sequence[int]
    #: Counts that many images, or raises; called before every attempt.
    charge: Callable[[int], None]
    #: Takes the positions, replies and version of one request, in the thread that made it.
    deliver: Callable[[Sequence[int], Batch, str | None], None]
    rejected: dict[int, str] = field(default_factory=dict)
    taken: int = 0
    stop: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None
    #: Why an image was given up on while nothing else was answered: a bad image, or an outage.
    doubt: str | None = None


@dataclass
class _Job:
    positions: Sequence[int]
    #: The sender's count of answers when this job began.
    answers: int
    failures: int = 0
    retry_after: float | None = None


class Sender:
    def __init__(self, provider: Provider, reader: Reader, pacer: Pacer | None) -> None:
        self._provider, self._reader, self._pacer = provider, reader, pacer
        self._info = info = provider.info
        self._max_batch = pacer.max_batch if pacer else max(1, info.max_batch)
        self._threads = max(1, info.max_concurrency)
        # Ctrl-C lands in the main thread, so a reply worth keeping is always awaited in another.
        threaded = info.remote or info.may_cost or self._threads > 1
        self._pool = ThreadPoolExecutor(self._threads, "bbadapt-query") if threaded else None
        self._lock = threading.Lock()
        self._answers = 0
        self._connected = False

    def send(self, call: Call) -> None:
        """Return when every image is delivered or rejected. A failure waits for the requests in flight."""
        if self._pool is None:
            self._drain(call)
        else:
            workers = []
            try:
                for _ in range(min(self._threads, -(-len(call.positions) // self._batch_size(call)))):
                    workers.append(self._pool.submit(self._drain, call))
                wait(workers)
            finally:
                call.stop.set()
                wait(workers)
        if call.error:
            raise call.error
        if call.doubt:
            raise ProviderError(call.doubt)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()

    def _batch_size(self, call: Call) -> int:
        if (limit := self._info.max_request_bytes) is None:
            return self._max_batch
        return max(1, min(self._max_batch, limit // png_bound(*call.images.shape[1:3])))

    def _drain(self, call: Call) -> None:
        try:
            while not call.stop.is_set():
                with self._lock:
                    positions = call.positions[call.taken : call.taken + self._batch_size(call)]
                    call.taken += len(positions)
                if not positions:
                    return
                self._finish(call, _Job(positions, self._answers))
        except BaseException as error:
            call.stop.set()
            with self._lock:
                call.error = call.error or error

    def _finish(self, call: Call, job: _Job) -> None:
        """A thread sleeps through its own backoff, so an outage costs a few batches and not the budget."""
        backoff = retry.BACKOFF

        def exhausted(_: object) -> bool:
            if (
                job.retry_after is None
                and len(job.positions) > 1
                and job.failures >= backoff.attempts_to_split
            ):
                return True
            return job.failures >= (backoff.attempts if self._connected else backoff.attempts_to_connect)

        def pause(seconds: float) -> None:
            call.stop.wait(seconds)

        if len(job.positions) <= self._max_batch:
            try:
                return Retrying(
                    retry=retry_if_exception_type(TransientError),
                    wait=lambda _: backoff.delay(job.failures, job.retry_after),
                    stop=exhausted,
                    sleep=pause,
                    reraise=True,
                )(self._attempt, call, job)
            except _OutOfMemory:
                if len(job.positions) == 1:
                    raise
                self._max_batch = min(self._max_batch, (len(job.positions) + 1) // 2)
            except TransientError as error:
                if len(job.positions) == 1 or job.retry_after is not None or not self._connected:
                    return self._give_up(call, job, str(error))
                pause(backoff.delay(job.failures, None))
        # One image may be failing the whole batch.
        middle = (len(job.positions) + 1) // 2
        for half in (job.positions[:middle], job.positions[middle:]):
            self._finish(call, _Job(half, job.answers, job.failures))
        return None

    def _give_up(self, call: Call, job: _Job, reason: str) -> None:
        reason = reason.rstrip(".")
        if not self._connected:
            raise ProviderError(f"The provider cannot be reached: {reason}. Check its address.") from None
        outage = (
            f"The provider still fails after {job.failures} attempts: {reason}. "
            "Replies so far are kept; run the same command again when it is back."
        )
        with self._lock:
            silent = self._answers == job.answers
            if job.retry_after is not None or (silent and call.doubt):
                raise ProviderError(outage) from None
            if silent:
                call.doubt = outage
            call.rejected[job.positions[0]] = f"{reason} (after {job.failures} attempts)."

    def _attempt(self, call: Call, job: _Job) -> None:
        """Send the job once, leaving in it the images to send again."""
        positions = job.positions
        with self._pacer.slot(len(positions), call.stop) if self._pacer else nullcontext():
            if call.stop.is_set():
                return
            call.charge(len(positions))
            batch, version = self._predict(call.images, positions)
        failed: dict[int, ProviderError] = {}
        if not isinstance(batch, Tensor):
            failed = {
                p: row for p, row in zip(positions, batch, strict=True) if isinstance(row, ProviderError)
            }
            batch = [row for row in batch if not isinstance(row, ProviderError)]
        if len(batch):
            with self._lock:
                self._answers += 1
                self._connected, call.doubt = True, None
            call.deliver([p for p in positions if p not in failed], batch, version)
        again = {p: error for p, error in failed.items() if isinstance(error, TransientError)}
        call.rejected.update({p: self._blank(error) for p, error in failed.items() if p not in again})
        if again:
            error = max(again.values(), key=lambda error: error.retry_after or 0)
            job.positions, job.failures, job.retry_after = list(again), job.failures + 1, error.retry_after
            self._connected |= not retry.failed_to_connect(error)
            if (error.retry_after or 0) > retry.BACKOFF.longest_retry_after:
                raise ProviderError(
                    f"The provider asks for a wait of {error.retry_after:,.0f} s ({self._blank(error)}). "
                    "Run the same command again after that."
                )
            raise TransientError(self._blank(error))

    def _predict(self, images: Tensor, positions: Sequence[int]) -> tuple[Batch, str | None]:
        first, last = positions[0], positions[-1]
        try:
            chosen = images[first : last + 1] if last - first < len(positions) else images[list(positions)]
            with torch.no_grad():
                raw = self._provider.predict(chosen.to(self._info.device).contiguous())
            scores, version = (raw.scores, raw.version) if isinstance(raw, Reply) else (raw, None)
            return self._reader.read(scores, len(positions)), self._blank(version) if version else None
        except TransientError as error:
            return [error] * len(positions), None
        except ProviderError as error:
            failure = ProviderError(self._blank(error))
        except torch.OutOfMemoryError:
            failure = _OutOfMemory("The provider runs out of memory on one image. Use a smaller model.")
        except Exception as error:
            failure = ProviderError(self._blank(f"The provider failed ({type(error).__name__}: {error})."))
        # Raised out here, so that it holds neither the original's secrets nor its frames' tensors.
        raise failure

    def _blank(self, text: object) -> str:
        return redact(str(text), self._provider.secrets)
