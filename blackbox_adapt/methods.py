"""Method names -> settings. The trainer knows only the settings."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from .errors import UsageError
from .registry import validate
from .settings import Settings

_LOCAL_ENCODER = "facebook/dinov2-small"

METHODS: dict[str, dict[str, Any]] = {
    "gated": {
        "prompt": "gated",
        "encoder": _LOCAL_ENCODER,
        "readout": True,
        "unnamed_mapping": "linear",
        "guarded": True,
        "batch_size": 64,
        "step_size": 0.012,
        "scale_to_budget": True,
        "temperature": 3.0,
        "hard_examples": True,
    },
    "blackvip": {
        "prompt": "coordinator",
        "encoder": "facebook/vit-mae-base",
        "distribution": "segmented",
        "batch_size": 4,
        "radius": 0.01,
        "step_size": 0.0003,
        "strength": 2.0,
        "temperature": 3.0,
    },
    "bar": {
        "prompt": "program",
        "optimiser": "rgf",
        "loss": "focal",
        "unnamed_mapping": "multi-label",
        "batch_size": 4,
        "directions": 3,
        "border": 15 / 224,
        "radius": 0.2,
        "step_size": 0.05,
        "cell": 16,
    },
    "vp": {
        "prompt": "frame",
        "distribution": "segmented",
        "batch_size": 4,
        "radius": 0.3,
        "step_size": 0.03,
        "cell": 16,
    },
    "none": {"encoder": _LOCAL_ENCODER, "readout": True, "guarded": True},
}


def resolve_settings(
    method: str,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    encoder: str | None = None,
    prompt_only: bool = False,
) -> Settings:
    """A method's defaults, then a published preset, then the user's own choices."""
    if method not in METHODS:
        raise UsageError(f"Unknown method {method!r}. Use {', '.join(METHODS)}.")
    values = METHODS[method] | (_published(method, preset) if preset else {})
    values |= {key.replace("-", "_"): value for key, value in (overrides or {}).items()}
    if encoder is not None:
        values["encoder"] = encoder
    if prompt_only:
        values["readout"] = False
    settings = validate(Settings, values, "Settings")
    if prompt_only and settings.mapping is not None:
        raise UsageError("--prompt-only reads the provider's own labels. Leave out the mapping setting.")
    if settings.prompt == "coordinator" and settings.encoder == "none":
        raise UsageError("The Coordinator needs an encoder. Those without a download are pca and scratch.")
    return settings


def _published(method: str, preset: str) -> dict[str, Any]:
    presets = tomllib.loads(files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))
    shared = presets.pop("shared")
    if method not in shared:
        raise UsageError(f"Presets are the published settings of {', '.join(shared)}; {method} has none.")
    if preset not in presets:
        raise UsageError(f"Unknown preset {preset!r}. Use {', '.join(presets)}.")
    return shared.get(method) | {"epochs": presets[preset]["epochs"]} | presets[preset][method]
