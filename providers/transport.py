"""How every remote provider sends a request: once, to one host, with a bounded reply.

It imports requests, so providers import it when they are built and not when they are listed.
"""

from __future__ import annotations

import io
import math
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from blackbox_adapt.core.secrets import redact
from blackbox_adapt.errors import ProviderError, TransientError, Unreachable

from .deadline import with_deadline
from .remote import RemoteOptions
from .urls import host_of

MAX_REPLY_BYTES = 32 * 2**20
_ADVICE = {
    401: "Check the credentials; an adapter does not keep them.",
    402: "Check the account's credit.",
    403: "Check the credentials and what they allow.",
    404: "Check the URL and the model's name.",
    413: "Send smaller images or batches.",
}


def excerpt(body: bytes, secrets: Sequence[str]) -> str:
    """A reply on one printable line. It is redacted first, since the cut could halve a key."""
    text = body[:65536].decode(errors="replace")
    if text.lstrip().lower().startswith(("<!doctype html", "<html")):
        return "an HTML page"
    text = "".join(char if char.isprintable() else " " for char in redact(text, secrets))
    return " ".join(text.split())[:400] or "an empty body"


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status not in (501, 505))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a service asks for, as a number or a date."""
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait := float(headers[name]) * seconds) < math.inf:
                return wait
    with suppress(KeyError, ValueError, OverflowError, urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().parse_retry_after(headers["retry-after"])
    return None


def _never_connected(error: BaseException | None) -> bool:
    # A connection that was refused, or whose host has no address, is a kind of this error too.
    while error and not isinstance(error, urllib3.exceptions.ConnectTimeoutError):
        error = error.__cause__ or error.__context__
    return error is not None


def _root_cause(error: BaseException) -> BaseException:
    """The socket's own error, which unlike its wrappers does not quote the URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error


class _Guard(HTTPAdapter):
    """Sits below the session, so that an SDK above it never sees a redirect or a 401 to resend on."""

    def __init__(self, host: str, options: RemoteOptions, secrets: Sequence[str], raises: bool) -> None:
        super().__init__(pool_maxsize=options.concurrency)
        self._host, self._timeout, self._secrets, self._raises = host, options.timeout, secrets, raises

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = with_deadline(pool.ConnectionCls)
        return pool

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            response = super().send(request, **{**kwargs, "timeout": urllib3.Timeout(total=self._timeout)})
            with response.raw:
                body = self._read(response.raw)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise self._failure(error) from None
        response.raw = io.BytesIO(body)
        status = response.status_code
        if 300 <= status < 400:
            raise ProviderError(
                f"{self._host} answered with a redirect (HTTP {status}), which is never followed. "
                "Give the final URL.",
                status=status,
            )
        if status >= 400 and self._raises:
            message = f"HTTP {status} from {self._host}: {excerpt(body, self._secrets)}."
            if is_transient(status):
                raise TransientError(message, retry_after(response.headers), status=status)
            raise ProviderError(f"{message} {_ADVICE.get(status, '')}".strip(), status=status)
        return response

    def _read(self, raw: urllib3.HTTPResponse) -> bytes:
        body = bytearray()
        while chunk := raw.read1(2**16, decode_content=True):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ProviderError(
                    f"The reply from {self._host} is larger than {MAX_REPLY_BYTES >> 20} MiB. "
                    "Check that the endpoint returns scores."
                )
        return bytes(body)

    def _failure(self, error: BaseException) -> ProviderError:
        cause, passing = _root_cause(error), Unreachable if _never_connected(error) else TransientError
        if isinstance(cause, TimeoutError | urllib3.exceptions.ReadTimeoutError):
            return passing(f"{self._host} did not answer in {self._timeout:g} s (option `timeout`).")
        reason = redact(f"{type(cause).__name__}: {cause}", self._secrets)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ProviderError(
                f"The certificate of {self._host} is not trusted ({reason}). "
                "For a private authority, set REQUESTS_CA_BUNDLE."
            )
        return passing(f"The connection to {self._host} failed ({reason}).")


def guard(
    session: requests.Session,
    url: str,
    options: RemoteOptions,
    secrets: Sequence[str] = (),
    *,
    raises: bool = True,
) -> requests.Session:
    """Fit `session` for calls to `url`. With `raises`, an error status becomes a provider error."""
    # Proxies and certificates are read once; from then on the environment, .netrc included, is ignored.
    settings = session.merge_environment_settings(url, {}, None, None, None)
    session.proxies, session.verify, session.trust_env = settings["proxies"], settings["verify"], False
    adapter = _Guard(host_of(url), options, secrets, raises)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


def new_session(
    url: str, options: RemoteOptions, secrets: Sequence[str] = (), *, raises: bool = True
) -> requests.Session:
    return guard(requests.Session(), url, options, secrets, raises=raises)
