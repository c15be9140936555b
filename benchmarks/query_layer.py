"""The query layer's use of a rate limit, its concurrency, and its cost for each image.

python -m benchmarks.query_layer [--quick] [--only http|overhead]
"""

import argparse
import bisect
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LATENCY = 0.1
RATE = 50
SIZE = 224


def serve() -> None:
    """Answer every POST after `LATENCY`. A GET returns the arrival times since the last GET."""
    arrivals: list[float] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            arrivals.append(time.monotonic())
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(LATENCY)
            self.reply({"cat": 0.75, "dog": 0.25})

        def do_GET(self) -> None:
            seen, arrivals[:] = sorted(arrivals), []
            self.reply(seen)

        def reply(self, value: object) -> None:
            body = json.dumps(value).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


@contextmanager
def server_url() -> Iterator[str]:
    with subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/"
        finally:
            process.kill()


def new_images(count: int):
    """Distinct images with a photograph's coarse structure and fine noise, which is what PNG pays for."""
    import torch

    coarse = torch.randint(0, 240, (count, SIZE // 8, SIZE // 8, 3), dtype=torch.uint8)
    blocks = coarse.repeat_interleave(8, 1).repeat_interleave(8, 2)
    return blocks + torch.randint(0, 16, blocks.shape, dtype=torch.uint8)


def timed(provider, images, *, passes: int = 1, rate: float | None = None) -> list[tuple[float, float]]:
    """Wall and CPU seconds an image for each pass through one layer, whose meter is on disk as a fit's is."""
    from blackbox_adapt.query.layer import QueryLayer
    from blackbox_adapt.query.meter import Meter

    times = []
    with tempfile.TemporaryDirectory() as run:
        meter = Meter(price=provider.info.price, path=Path(run, "spent.json"))
        with QueryLayer(provider, meter, rate=rate) as layer:
            for _ in range(passes):
                wall, cpu = time.perf_counter(), time.process_time()
                layer.ask(images)
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                times.append((wall / len(images), cpu / len(images)))
    return times


def over_http(seconds: int, concurrency: int) -> None:
    import requests
    from PIL import Image

    from blackbox_adapt import load_provider

    with server_url() as url, requests.Session() as session:
        provider = load_provider("http", url=url, concurrency=concurrency)
        [(wall, _)] = timed(provider, new_images(RATE * seconds), rate=RATE)
        arrivals = session.get(url).json()
        peak = max(bisect.bisect_left(arrivals, at + 1) - index for index, at in enumerate(arrivals))
        print(f"Limit of {RATE} images a second: {1 / wall / RATE:.1%} reached, at most {peak} in any second")

        images, began = new_images(2 * seconds), time.perf_counter()
        for image in images:
            Image.fromarray(image.numpy()).save(png := io.BytesIO(), "PNG")
            session.post(url, data=png.getvalue()).json()
        sequential = (time.perf_counter() - began) / len(images)
        [(wall, cpu)] = timed(provider, new_images(100 * seconds))
        print(
            f"No limit, {concurrency} in flight: {1 / wall:.0f} images a second ({cpu * 1000:.1f} ms of CPU "
            f"each), {sequential / wall:.1f} times a sequential loop's {1 / sequential:.1f}"
        )


def overhead(count: int, entries: int) -> None:
    import torch

    from blackbox_adapt import from_function
    from blackbox_adapt.query.store import DiskStore

    scores = torch.rand(64, 100)
    for filler in (0, entries):
        with closing(DiskStore()) as store:
            for _ in range(filler // 10_000):
                store.put({os.urandom(32): bytes(scores[0].nbytes) for _ in range(10_000)})
        for label, info in (
            ("free, batches of 64", {"max_batch": 64}),
            ("free, one at a time", {"max_batch": 1}),
            ("paid, batches of 64", {"max_batch": 64, "price": 0.001}),
            ("paid, one at a time", {"max_batch": 1, "price": 0.001}),
        ):
            provider = from_function(lambda images: scores[: len(images)], name="instant", **info)
            miss, hit = (
                f"{wall * 1000:.2f} ms ({cpu * 1000:.2f} of CPU)"
                for wall, cpu in timed(provider, new_images(count), passes=2)
            )
            print(f"{filler:>9,} entries, {label}: miss {miss}, hit {hit}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short rehearsal")
    parser.add_argument("--only", choices=["http", "overhead"])
    parser.add_argument("--concurrency", type=int, default=48)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve()
        return
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BBADAPT_CACHE_DIR"] = cache
        if args.only != "overhead":
            over_http(6 if args.quick else 20, args.concurrency)
        if args.only != "http":
            overhead(*((512, 20_000) if args.quick else (2048, 1_000_000)))


if __name__ == "__main__":
    main()
