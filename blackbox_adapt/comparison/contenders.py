"""The methods that a comparison names, set up to read the provider alike. It imports without torch."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UsageError
from ..methods import METHODS, resolve_settings

#: The rows that the methods are measured against. No method can take these names.
ZERO_SHOT, NO_PROMPT, LOCAL_HEAD = "zero-shot", "no prompt", "local head"
BASELINES = {
    ZERO_SHOT: "is the provider's own answer for the unchanged images",
    NO_PROMPT: "reads the provider's scores as the methods do, but for the unchanged images",
    LOCAL_HEAD: "is what you get without any provider",
}
#: The methods that have published settings.
PAPER_METHODS = ("blackvip", "bar", "vp")
_PROMPTS_WITHOUT_ENCODER = ("none", "frame", "program")


def row_title(method: str) -> str:
    """What the table and the plot call a row."""
    return "local classifier" if method == LOCAL_HEAD else method


def contenders(
    methods: Sequence[str],
    *,
    preset: str | None,
    settings: Mapping[str, Any] | None,
    encoder: str | None,
    readout: bool,
) -> dict[str, dict[str, Any]]:
    """Each contender's name -> its options for `plan_fit`.

    An entry of `methods` is METHOD or NAME=METHOD. A key of `settings` is KEY, or NAME.KEY for one of them.
    """
    named = _named([methods] if isinstance(methods, str) else methods)
    own: dict[str, dict[str, Any]] = {name: {} for name in ["", *named]}
    for path, value in (settings or {}).items():
        name, _, key = path.rpartition(".")
        if name not in own:
            raise UsageError(f"The setting {path} names no method here. Use {', '.join(named)}.")
        if key == "readout":
            raise UsageError("Either all methods get a readout or none does. Use --readout to give them one.")
        own[name][key] = value
    if preset and not set(named.values()) & set(PAPER_METHODS):
        raise UsageError(
            f"Presets are the published settings of {', '.join(PAPER_METHODS)}. Add one of them."
        )

    # The methods' own defaults differ here, which would compare mappings instead of prompts.
    alike: dict[str, Any] = {"readout": readout, "unnamed_mapping": "linear" if readout else "multi-label"}
    if encoder or readout:
        alike["encoder"] = encoder or METHODS["gated"]["encoder"]
    options = {}
    for name, method in named.items():
        published = preset if method in PAPER_METHODS else None
        values = alike | own[""] | own[name]
        if resolve_settings(method, published, values).prompt in _PROMPTS_WITHOUT_ENCODER and not readout:
            values["encoder"] = "none"
        # Methods are compared at their best, so no accuracy is given up for fewer calls in prediction.
        options[name] = {"method": method, "preset": published, "settings": values, "tolerance": 0}
    return options


def _named(methods: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for entry in methods:
        name, _, method = entry.partition("=")
        # A name becomes part of a folder's.
        if not re.fullmatch(r"\w[\w-]{0,63}", name) or name == ZERO_SHOT:
            raise UsageError(
                f"{name!r} cannot name a method. Use letters, digits and hyphens, but not {ZERO_SHOT}."
            )
        if name in named:
            raise UsageError(f"{name} is listed twice. Enter a variant as NAME={method or name}.")
        named[name] = method or name
    if not named:
        raise UsageError("Name at least one method to compare.")
    return named
