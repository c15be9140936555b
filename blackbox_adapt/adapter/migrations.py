"""Bringing a stored adapter up to the current format, one version at a time, before it is validated."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from torch import Tensor

from ..data import Decoding
from ..prompts.captions import NEVER

FORMAT_VERSION = 2
#: Apart from its `depth`, how every adapter of format 1 saw its images.
FORMAT_1_DECODING = Decoding(grounds=(255,), convert_profiles=False, tiff_reader="pillow")


def migrate(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Change both in place."""
    for version in range(manifest["format_version"], FORMAT_VERSION):
        _STEPS[version](manifest, tensors)
    manifest["format_version"] = FORMAT_VERSION


def _from_1(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    manifest["decoding"] = asdict(FORMAT_1_DECODING) | {"depth": manifest.pop("depth")}
    _separate_captions(manifest, tensors)
    _keep_local_pixels(manifest)
    if provider := manifest["provider"]:
        provider["reference"] = {"form": _form_of_replies(provider)}
    manifest["results"] = _typed_results(manifest, tensors) if manifest.get("results") else None


def _separate_captions(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """In format 1 every `gated` prompt had captions, which most never wrote."""
    settings = manifest["settings"]
    settings.pop("captions", None)
    if settings.get("prompt") != "gated" or not manifest["prompt_kept"]:
        return
    if tensors["prompt.caption_threshold"] < NEVER:
        manifest["method"] = settings["prompt"] = "caption"
    else:
        del tensors["prompt.captions"], tensors["prompt.caption_threshold"]


def _keep_local_pixels(manifest: dict[str, Any]) -> None:
    """Format 1 was fitted to the pixels that a classifier's settings describe, right or wrong."""
    spec = (manifest["provider"] or {}).get("spec")
    if spec and spec["name"] == "local-hf":
        spec["options"]["check_pixels"] = False


def _form_of_replies(provider: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no reference replies, but its columns show what the fit's replies were like."""
    labels = [label for label in provider["space"]["labels"] if label]
    numbered = labels == [str(column) for column in range(len(labels))]
    declared = provider["texts"] is not None or "labels" in provider["identity"]
    complete = len(labels) > 1 and not provider["space"]["truncated"]
    return {
        "width": None if numbered or declared or labels != sorted(labels) else 0,
        "labels": labels,
        "scored": complete or None,
        "complete": complete,
    }


def _typed_results(manifest: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    results = manifest["results"] | {"classes": manifest["classes"], "method": manifest["method"]}
    results["share_sent"] = float(tensors["readout.score_weight"].any())
    # The first two are read from `test` and `parts`, and a note states the third.
    for derived in ("accuracy", "zero_shot_accuracy", "captioned_share"):
        results.pop(derived, None)
    if test := results["test"]:
        rows = enumerate(test["confusion"])
        test["confusion"] = [(true, called, n) for true, row in rows for called, n in enumerate(row) if n]
    return results


_STEPS: dict[int, Callable[[dict[str, Any], dict[str, Tensor]], None]] = {1: _from_1}
