"""Method names -> settings. The trainer knows only the settings."""

import math
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from ..core.registry import validate
from ..errors import UsageError
from ..settings import Settings

_LOCAL_ENCODER = "facebook/dinov2-small"
#: The allowance at which `scale_to_budget` takes a quarter of the settings' batch.
_SMALL_BUDGET = 2560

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
    "caption": {"prompt": "caption", "encoder": _LOCAL_ENCODER, "guarded": True},
    "blackvip": {
        "prompt": "coordinator",
        "encoder": _LOCAL_ENCODER,
        "main_components": True,
        "cell": 224,
        "distribution": "segmented",
        "batch_size": 64,
        "radius": 0.1,
        "step_size": 0.002,
        "scale_to_budget": True,
        "strength": 2.0,
    },
    "bar": {
        "prompt": "program",
        "optimiser": "rgf",
        "loss": "focal",
        "unnamed_mapping": "multi-label",
        "label_choice": "ongoing",
        "labels_per_class": 20,
        "batch_size": 4,
        "directions": 3,
        "border": 15 / 224,
        "radius": 0.2,
        "step_size": 0.03,
        "cell": 56,
    },
    "vp": {
        "prompt": "frame",
        "distribution": "segmented",
        "batch_size": 4,
        "radius": 0.2,
        "step_size": 0.015,
        "temperature": 3.0,
        "cell": 112,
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
    if "captions" in values:
        raise UsageError("captions is not a setting. Only --method caption writes on images.")
    if encoder is not None:
        values["encoder"] = encoder
    if prompt_only:
        values["readout"] = False
    settings = validate(Settings, values, "Settings")
    if prompt_only and settings.mapping is not None:
        raise UsageError("--prompt-only reads the provider's own labels. Leave out the mapping setting.")
    if settings.prompt in ("coordinator", "caption") and settings.encoder == "none":
        raise UsageError(
            f"The {settings.prompt} prompt needs an encoder. Those without a download are pca and scratch."
        )
    if settings.prompt == "caption" and settings.readout:
        raise UsageError("Captions stand in for a readout, which hears the local encoder directly. Use one.")
    return settings


def scaled(settings: Settings, allowance: int) -> Settings:
    """Noise in a normalised step averages out as the square root of the batch, and over a longer run."""
    if not settings.scale_to_budget:
        return settings
    growth = max(1.0, allowance / _SMALL_BUDGET)
    share = min(1.0, math.sqrt(growth) / 4)
    batch_size = max(1, round(settings.batch_size * share))
    step_size = settings.step_size * math.sqrt(share) / growth**0.25
    return settings.model_copy(update={"batch_size": batch_size, "step_size": step_size})


def _published(method: str, preset: str) -> dict[str, Any]:
    presets = tomllib.loads(files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))
    shared = presets.pop("shared")
    everywhere = shared.pop("all")
    if method not in shared:
        raise UsageError(f"Presets are the published settings of {', '.join(shared)}; {method} has none.")
    if preset not in presets:
        raise UsageError(f"Unknown preset {preset!r}. Use {', '.join(presets)}.")
    return everywhere | shared[method] | {"epochs": presets[preset]["epochs"]} | presets[preset][method]
