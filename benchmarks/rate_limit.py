"""How much of a remote provider's rate limit the query layer, a fit and `predict` use.

The provider is a server on this machine, which answers after 100 ms.
"""

import bisect
import io
import json
import multiprocessing
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path

import click
import requests
from PIL import Image
from torch import Tensor

from blackbox_adapt import fit, load_provider

from . import common
from .query_layer import new_images, timed

LATENCY = 0.1
CLASSES = ["cat", "dog"]


class Handler(BaseHTTPRequestHandler):
    """A POST gets arbitrary scores. A GET returns the times of the POSTs since the last GET."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def do_POST(self) -> None:
        self.server.arrivals.append(time.monotonic())
        share = zlib.crc32(self.rfile.read(int(self.headers["Content-Length"]))) / 2**32
        time.sleep(LATENCY)
        self.reply(dict(zip(CLASSES, (share, 1 - share), strict=True)))

    def do_GET(self) -> None:
        seen, self.server.arrivals = sorted(self.server.arrivals), []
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
    arrivals: list[float]


def serve(parent: Connection) -> None:
    with Server(("127.0.0.1", 0), Handler) as server:
        server.arrivals = []
        parent.send(server.server_port)
        server.serve_forever()


@contextmanager
def server_url() -> Iterator[str]:
    """In a process of its own, so that it does not wait for the client's interpreter."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))
    process.start()
    theirs.close()
    try:
        yield f"http://127.0.0.1:{ours.recv()}/"
    finally:
        process.kill()


def labelled(shots: int) -> tuple[list[Tensor], list[str]]:
    return list(new_images(shots * len(CLASSES))), shots * CLASSES


def rows(
    url: str, folder: Path, seconds: int, rates: tuple[int, ...], encoder: str | None
) -> Iterator[list[str]]:
    provider, session = load_provider("http", url=url), requests.Session()

    def row(work: str, rate: int | None, run: Callable[..., object], *inputs: object, **options: object):
        """From the first request's arrival to the last one's reply."""
        session.get(url)
        run(*inputs, rate=rate, **options)
        arrivals = session.get(url).json()
        speed = len(arrivals) / (arrivals[-1] + LATENCY - arrivals[0])
        peak = max(bisect.bisect_left(arrivals, at + 1) - index for index, at in enumerate(arrivals))
        return [work, str(rate or "-"), f"{speed:.1f}", f"{speed / rate:.1%}" if rate else "-", str(peak)]

    def sequentially(images: Tensor, rate: None) -> None:
        for image in images:
            Image.fromarray(image.numpy()).save(png := io.BytesIO(), "PNG")
            session.post(url, data=png.getvalue()).json()

    # With one shot every source is kept, so `predict` needs both the encoder and the provider.
    adapter = fit(provider, labelled(1), encoder=encoder, budget=100)
    for rate in rates:
        count = rate * seconds
        yield row("The query layer", rate, timed, provider, new_images(count))
        # Unguarded, it cannot stop early.
        options = {"encoder": encoder, "budget": 200 + count, "settings": {"guarded": False}}
        yield row("`fit`", rate, fit, provider, labelled(16), **options)
        yield row(
            "`predict`",
            rate,
            adapter.predict,
            common.write_jpegs(folder / str(rate), count, (1024, 768)),
            fresh=True,
            send="all",
        )
    yield row("A sequential loop", None, sequentially, new_images(2 * seconds))
    crowded = load_provider("http", url=url, concurrency=48)
    yield row("The query layer, 48 in flight", None, timed, crowded, new_images(100 * seconds))


@click.command(help=__doc__)
@common.encoder_option
@click.option("--rate", "rates", multiple=True, default=(20, 50), show_default=True)
@click.option("--seconds", default=30, show_default=True, help="Of sending at each limit.")
def main(encoder: str | None, rates: tuple[int, ...], seconds: int) -> None:
    with common.empty_cache() as folder, server_url() as url:
        columns = ["Work", "Limit", "Images a second", "Share of the limit", "Most in one second"]
        common.print_markdown(columns, rows(url, folder, seconds, rates, encoder))


if __name__ == "__main__":
    main()
