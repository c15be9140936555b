"""Recognising credentials, and keeping them out of what is printed or stored."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote, unquote

#: `{env:NAME}` in an option stands for that environment variable.
PLACEHOLDER = re.compile(r"\{env:([A-Z_][A-Z0-9_]*)\}")
#: Shorter values are too likely to be an ordinary word somewhere else.
SHORTEST_KEY = 8

_SURE_NAME = re.compile(
    r"(api|access|auth|secret|private|subscription|session)[_-]?(key|token)$"
    r"|(secret|password|passwd|authorization|credentials?)$",
    re.IGNORECASE,
)
#: Such a name may also mean a dictionary's key or a tokenizer's token.
_LIKELY_NAME = re.compile(r"(?i:key|token|signature)$|(?<![A-Za-z])(?i:auth|sig|pat|pass|pwd)$")
_VENDOR_KEY = re.compile(
    r"(?<![\w-])(?:(?:sk|pk|rk|xox[a-z]|nvapi|glpat)[-_][\w-]{12,}|(?:hf|gsk|r8|gh[pousr]|jina)_[A-Za-z0-9]{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]+\.[\w-]*)"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
)
_KEY_WORD = re.compile(r"(?<![a-z])(api)?(key|token)(?![a-z])|secret", re.IGNORECASE)
#: What follows one of these in a URL's path is an identifier, however random it looks.
_COLLECTION = re.compile(r"(version|revision|model|project|app|iteration|deployment|endpoint)s?")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;", " ": r"\+"}


def redact(text: str, secrets: Iterable[str]) -> str:
    """`text` without `secrets`, also where a server has escaped them for JSON, a URL or HTML."""
    known = tuple(sorted(set(filter(None, secrets)), key=len, reverse=True))
    return _any_spelling(known).sub("***", text) if known else text


@lru_cache(maxsize=16)
def _any_spelling(secrets: tuple[str, ...]) -> re.Pattern[str]:
    def spellings(char: str) -> str:
        code = ord(char)
        percent = "".join(f"%(?:25)*{byte:02x}" for byte in char.encode(errors="replace"))
        forms = [percent, rf"\\{{1,4}}u{code:04x}", f"&#x0*{code:x};", f"&#0*{code};"]
        forms += [_ENTITIES[char]] if char in _ENTITIES else []
        forms += [char if char.isalnum() else rf"\\{{0,7}}{re.escape(char)}"]
        return f"(?:{'|'.join(forms)})"

    # A short stand-in for a key, such as EMPTY, must not blank the ordinary word.
    patterns = (
        "".join(map(spellings, key)) if len(key) >= SHORTEST_KEY else _exactly(key) for key in secrets
    )
    return re.compile("|".join(patterns), re.IGNORECASE)


def _exactly(secret: str) -> str:
    forms = {secret, quote(secret, safe=""), json.dumps(secret)[1:-1]}
    return f"(?-i:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"


def names_a_credential(name: str) -> bool:
    return bool(_SURE_NAME.search(name) or _LIKELY_NAME.search(name))


def credentials_in(options: Mapping[str, Any]) -> list[str]:
    """The values within `options` that look like a credential, or equal one in the environment."""
    exported = [
        value.strip()
        for name, value in os.environ.items()
        if names_a_credential(name) and len(value.strip()) >= SHORTEST_KEY and not value.startswith("/")
    ]
    found: list[str] = []
    # An option that ends in `_env` holds the names of variables.
    for name, text in strings({key: value for key, value in options.items() if not key.endswith("_env")}):
        found += [value for value in exported if value in text]
        found += _VENDOR_KEY.findall(text)
        if re.match(r"https?://", text):
            found += _keys_in_path(text)
        elif _is_named_key(name, text):
            found.append(text)
    return list(dict.fromkeys(found))


def _is_named_key(name: str, text: str) -> bool:
    if PLACEHOLDER.search(text) or text in ("", "{image}", "{texts}"):
        return False
    if _SURE_NAME.search(name):
        return True
    return (
        names_a_credential(name) and len(text) >= SHORTEST_KEY and not re.fullmatch(r"[a-z_]{,15}|<.*>", text)
    )


def _keys_in_path(url: str) -> Iterator[str]:
    segments = re.split(r"[?#]", url)[0].split("/")[3:]
    for before, segment in pairwise(["", *segments]):
        if len(segment) < SHORTEST_KEY or PLACEHOLDER.search(segment) or _COLLECTION.fullmatch(before):
            continue
        named = _KEY_WORD.search(before) or _KEY_WORD.search(segment)
        if _looks_random(segment) or (named and not re.fullmatch(r"[a-z_-]+", segment)):
            yield from {segment, unquote(segment)}


def _looks_random(text: str) -> bool:
    """A long run that keeps changing between letters and digits, or cases, as no model's name does."""
    return any(
        len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)) >= len(run) // 3 + 1
        for run in re.findall(r"[A-Za-z0-9]{16,}", text)
    )


def strings(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Every string in a JSON value, with the name of the field that holds it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from strings(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings(item, name)


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def conceal(value: Any, secrets: Iterable[str]) -> Any:
    """A JSON value with a digest in the place of each secret, so that it still tells two of them apart."""
    return _replace(value, _stand_ins(secrets))


def reveal(value: Any, secrets: Iterable[str]) -> Any:
    """Undo `conceal`, for a value that is about to be hashed."""
    return _replace(value, {digest: secret for secret, digest in _stand_ins(secrets).items()})


def _stand_ins(secrets: Iterable[str]) -> dict[str, str]:
    long = sorted((secret for secret in secrets if len(secret) >= SHORTEST_KEY), key=len, reverse=True)
    return {
        secret: f"***{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:16]}" for secret in long
    }


def _replace(value: Any, replacements: Mapping[str, str]) -> Any:
    if not replacements:
        return value
    pattern = re.compile("|".join(map(re.escape, replacements)))
    return map_strings(value, lambda text: pattern.sub(lambda match: replacements[match[0]], text))
