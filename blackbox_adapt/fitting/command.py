"""The command line that repeats a fit, for its report."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

from ..provider import Provider
from .stages.teach import DEFAULT_TOLERANCE


def command_line(provider: Provider | None, arguments: dict[str, Any]) -> str | None:
    """Secret options are not in a provider's spec, so they are not in this either."""
    if provider is not None and provider.spec is None:
        return None
    spec = provider and provider.spec
    words = ["bbadapt", "fit", "--provider", spec.name if spec else "none"]
    for flag, pairs in (("-o", spec.options if spec else {}), ("--set", arguments.pop("settings") or {})):
        for key, value in pairs.items():
            words += [flag, f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    for key in spec.withheld if spec else ():
        words += ["-o", f"{key}=..."]
    for key, value in arguments.items():
        if key == "tolerance" and value == DEFAULT_TOLERANCE:
            continue
        if not isinstance(value, str | Path | int | float | None):
            return None
        if value is not None and value is not False:
            words += [f"--{key.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return shlex.join(words)
