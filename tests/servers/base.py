"""What the loopback servers share: a thread, a count of images, and seeded faults."""

import io
import json
import random
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
from PIL import Image

#: The credential that every server which wants one accepts.
KEY = "dummy-key-0123456789"
HTML = b"<!DOCTYPE html><html><body>Please sign in</body></html>"


@dataclass
class Faults:
    """`share` of the requests fail, each as one of `kinds`: an HTTP status, "reset", "stall" or "html"."""

    share: float = 0
    kinds: tuple[int | str, ...] = (429, 500, "reset", "stall")
    seed: int = 0
    #: Seconds of silence before a stalled connection is dropped.
    stall: float = 1
    retry_after: str | None = "0"


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Response(Exception):
    """Return it or raise it. A body that is not bytes is sent as JSON."""

    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    #: Seconds between the bytes of a header that never ends; 0 answers at once.
    trickle: float = 0


def decode(file, refusal, formats=("PNG", "JPEG")):
    try:
        return np.asarray(Image.open(io.BytesIO(file), formats=formats).convert("RGB"))
    except OSError:
        raise refusal from None


class Server:
    """A context manager. `images` counts all that arrived, whether or not their request then failed."""

    #: The provider that speaks to it, with `options`.
    provider = "http"

    def __init__(self, *, faults=None, latency=0.0):
        self.faults = faults or Faults()
        self.latency = latency
        self.images = self.requests = 0
        self.injected = Counter()
        self.last = None
        self._random = random.Random(self.faults.seed)
        self._lock = threading.Lock()
        self._closing = threading.Event()

    @property
    def options(self):
        return {"url": self.url}

    def count(self, request):
        """The images in a request."""
        return 1

    def answer(self, request):
        """A `Response`, or the JSON of a successful one."""
        raise NotImplementedError

    def describe(self, request):
        """The same for a GET, which holds no image and is not counted."""
        return Response({"error": "no such route"}, 404)

    def failure(self, status):
        """An injected error status, in the service's own words."""
        return Response({"error": f"injected {status}"}, status)

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _respond(self, request):
        """None drops the connection."""
        faults = self.faults
        count = self.count(request)
        with self._lock:
            self.requests += 1
            self.images += count
            self.last = request
            fault = self._random.choice(faults.kinds) if self._random.random() < faults.share else None
            if fault:
                self.injected[fault] += 1
        if self._closing.wait(faults.stall if fault == "stall" else self.latency) or fault in (
            "reset",
            "stall",
        ):
            return None
        if fault == "html":
            return Response(HTML, headers={"Content-Type": "text/html"})
        if fault:
            response = self.failure(fault)
            if fault == 429 and faults.retry_after:
                response.headers["Retry-After"] = faults.retry_after
            return response
        try:
            reply = self.answer(request)
        except Response as refusal:
            return refusal
        return reply if isinstance(reply, Response) else Response(reply)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        # HTTPServer would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def shutdown_request(self, request):
        # Without the polite half-close, a connection that lingers for no time ends in a reset.
        self.close_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Clients time out, and tests kill them.
            super().handle()

    def do_GET(self):
        reply = self.server.owner.describe(Request(self.path, self.headers, b""))
        self._send(reply if isinstance(reply, Response) else Response(reply))

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        response = (
            self.server.owner._respond(Request(self.path, self.headers, body))
            if len(body) == length
            else None
        )
        if response is None:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        self._send(response)

    def _send(self, response):
        if response.trickle:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Padding: ")
            while not self.server.owner._closing.wait(response.trickle):
                self.wfile.write(b"x")
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content), **response.headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
