"""An adapter on disk: `adapter.json`, `weights.safetensors` and `history.csv`. No pickle, no secret."""

from __future__ import annotations

import csv
import hashlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from ..core.paths import require_adapter, staging, write_atomically
from ..core.scores import ScoreSpace
from ..data import Decoding
from ..encoders import EncoderSpec
from ..errors import AdapterError, DamagedAdapter
from ..provider import ProviderSpec
from ..query.reference import Reference
from ..settings import Settings
from .migrations import FORMAT_VERSION, migrate
from .results import FitResults
from .routing import Route

_HISTORY_COLUMNS = ("step", "images", "loss", "held_out_loss", "held_out_accuracy")


class ProviderRecord(BaseModel):
    model_config = ConfigDict(extra="forbid")

    #: None for a provider that was made in Python and cannot be made again by name.
    spec: ProviderSpec | None
    identity: dict[str, Any]
    host: str | None
    #: The texts that were bound to it, and the model version in its replies.
    texts: list[str] | None
    version: str | None
    space: ScoreSpace
    #: What later replies are checked against.
    reference: Reference = Reference()


class Manifest(BaseModel):
    """The content of `adapter.json`."""

    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    classes: list[str] = Field(min_length=2)
    size: int = Field(ge=1, le=16384)
    #: How files become pixels.
    decoding: Decoding
    method: str
    seed: int
    settings: Settings
    #: False if the fit had no prompt, or found that it did not help.
    prompt_kept: bool
    encoder: EncoderSpec
    #: None if the adapter calls nothing.
    provider: ProviderRecord | None
    readout_pooled: bool
    #: None if every image is sent.
    route: Route | None = None
    #: Fingerprints of the training images, which `evaluate` leaves out of its score.
    training_digests: list[str]
    results: FitResults | None = None
    weights_sha256: str = ""


def write_adapter(
    folder: Path, manifest: Manifest, tensors: Mapping[str, Tensor], history: list[dict[str, Any]]
) -> None:
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    manifest = manifest.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
    curve = io.StringIO()
    writer = csv.DictWriter(curve, _HISTORY_COLUMNS)
    writer.writeheader()
    writer.writerows(history)
    files = {
        "history.csv": curve.getvalue().encode(),
        "weights.safetensors": weights,
        "adapter.json": json.dumps(manifest.model_dump(), indent=1).encode(),
    }
    # All are on disk before any takes its place, so a full disk leaves an earlier adapter whole.
    with staging(folder) as staged:
        for name, content in files.items():
            write_atomically(staged / name, content)
        for name in files:
            (staged / name).replace(folder / name)


def read_adapter(folder: Path) -> tuple[Manifest, dict[str, Tensor], list[dict[str, Any]]]:
    require_adapter(folder)
    try:
        content = json.loads((folder / "adapter.json").read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise AdapterError(
                f"{folder} has format {version}, newer than this bbadapt reads. Upgrade bbadapt."
            )
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != content["weights_sha256"]:
            raise ValueError("weights.safetensors does not match adapter.json")
        migrate(content, tensors := safetensors.torch.load(weights))
        return Manifest.model_validate(content), tensors, _read_history(folder / "history.csv")
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged(folder, f"adapter.json, {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise damaged(folder, f"{type(error).__name__}: {error}") from None


def damaged(folder: Path, cause: str) -> AdapterError:
    return DamagedAdapter(
        f"The adapter in {folder} is damaged ({cause}). Copy it again, or repeat its fit, which reuses "
        "the replies in the cache."
    )


def _read_history(path: Path) -> list[dict[str, Any]]:
    """An adapter predicts without its learning curve, which a spreadsheet may have rewritten."""
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
        return [{key: json.loads(row[key] or "null") for key in _HISTORY_COLUMNS} for row in rows]
    except (OSError, ValueError, KeyError):
        return []
