"""Making a timeout hold for a whole reply. A socket's own starts again with every byte that trickles in."""

from __future__ import annotations

import http.client
import io
import socket
import time
from functools import cache
from typing import Any


class _Reader(io.RawIOBase):
    """The socket's timeout, as it is now, becomes the time for everything that is read."""

    def __init__(self, raw: Any, sock: socket.socket, seconds: float) -> None:
        self._raw, self._socket, self._deadline = raw, sock, time.monotonic() + seconds

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        if seconds := sock.gettimeout():
            self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, seconds))


@cache
def with_deadline(connection: type) -> type:
    """A urllib3 connection class whose read timeout covers the headers and the body together."""
    if getattr(connection, "response_class", None) is _Response:
        return connection
    return type(connection.__name__, (connection,), {"response_class": _Response})
