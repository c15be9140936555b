"""URLs, whose user info and query string may hold a key and so are never stored or shown."""

from __future__ import annotations

import hashlib
from typing import Annotated
from urllib.parse import unquote, unquote_plus, urlsplit

from pydantic import AfterValidator, PlainSerializer

from blackbox_adapt.core.secrets import PLACEHOLDER

_MASK = "***"
# Blanking the `1` of `?v=1` out of errors would only garble them.
_SHORTEST_KEY = 6


def host_of(url: str) -> str:
    """The host, with the port if the URL names one."""
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def without_user(url: str) -> str:
    return urlsplit(url)._replace(netloc=host_of(url), fragment="").geturl()


def join(url: str, path: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=f"{parts.path.rstrip('/')}/{path}").geturl()


def login(url: str) -> tuple[str, str] | None:
    parts = urlsplit(url)
    return None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))


def secrets_in(url: str) -> list[str]:
    parts = urlsplit(url)
    values = [parts.username or "", *(pair.split("=", 1)[-1] for pair in parts.query.split("&"))]
    found = [value for value in values if len(value) >= _SHORTEST_KEY] + [parts.password or ""]
    found = [value for value in found if not PLACEHOLDER.fullmatch(value)]
    return [form for value in found if value for form in {value, unquote(value), unquote_plus(value)}]


def digest(text: str) -> str:
    """A stand-in for something that may be secret but changes answers."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def url_identity(url: str) -> str:
    parts = urlsplit(without_user(url))
    return parts._replace(query=parts.query and f"sha256={digest(parts.query)}").geturl()


def _mask(url: str) -> str:
    parts = urlsplit(url)
    netloc = f"{_MASK}@{host_of(url)}" if "@" in parts.netloc else parts.netloc
    kept = all(PLACEHOLDER.fullmatch(pair.partition("=")[2]) for pair in parts.query.split("&"))
    query = parts.query if kept else parts.query and _MASK
    return parts._replace(netloc=netloc, query=query, fragment="").geturl()


def _check(url: str) -> str:
    try:
        parts = urlsplit(url)
        # Parsers disagree on where a host ends at a backslash, and consent is given for the host.
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        valid = valid and not any(char.isspace() or char == "\\" for char in url)
    except ValueError:  # Its message may quote a password.
        valid = False
    if "{env:" in url.partition("//")[2].partition("/")[0].partition("?")[0]:
        raise ValueError("a placeholder may stand only in the path or the query string")
    if not valid:
        raise ValueError("write it as http(s)://HOST[:PORT]/PATH, percent-encoding special characters")
    if _MASK in (parts.username, parts.query):
        raise ValueError(
            f"{_mask(url)} was saved without its user info or query string, which may hold a key; "
            "give the whole URL again with -o"
        )
    return url


def _check_plain(url: str) -> str:
    if login(url) or urlsplit(url).query:
        raise ValueError("this URL takes no user info or query string")
    return without_user(url).rstrip("/")


Url = Annotated[str, AfterValidator(_check), PlainSerializer(_mask)]
#: For the cloud SDKs, which have credentials of their own.
PlainUrl = Annotated[Url, AfterValidator(_check_plain)]
