"""An adapter as files that run without this package: a preprocessor, its classifiers and a description."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.paths import staging, write_atomically
from ..errors import UsageError

if TYPE_CHECKING:
    from ..adapter import Adapter
    from .checking import Check

FORMATS = ("pt2", "onnx")
_VERSION_KEY = "bbadapt_export"


@dataclass(frozen=True)
class Exported:
    preprocessor: Path
    readout: Path
    description: Path
    check: Check
    #: None for an adapter without a route.
    local_head: Path | None = None


def export(adapter: Adapter, path: str | Path, format: str | None = None, *, force: bool = False) -> Exported:
    """Write the preprocessor at `path`, such as a.onnx, with a.readout.onnx and a.onnx.json beside it.

    An adapter with a route also gets a.local.onnx. `format` defaults to the suffix. An earlier export is
    replaced, and any other file only with `force`. Nothing is written unless the modules match the adapter.
    """
    # Imported here, so that the command line can check a format without torch.
    from .converting import convert, deployed

    adapter, path = deployed(adapter), Path(path).expanduser()
    format = choose_format(path, format)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / f'prompt.{format}'}.")
    readout, local_head = (
        path.with_name(f"{path.stem}.{part}{path.suffix}") for part in ("readout", "local")
    )
    modules = [path, readout, local_head] if adapter.manifest.route else [path, readout]
    # The whole name, so that both formats can share a stem.
    description = path.with_name(f"{path.name}.json")
    _refuse_to_replace(modules, description, force)

    # Made first, so that a folder that cannot be written fails before the slow part.
    with staging(path.parent) as staged:
        graphs, checked = convert(adapter, format)
        files = dict(zip(modules, graphs, strict=True))
        files[description] = json.dumps(_describe(adapter, format, files), indent=1).encode()
        # All are on disk before any takes its place, so a full disk cannot mix two exports.
        for target, content in files.items():
            write_atomically(staged / target.name, content)
        for target in files:
            (staged / target.name).replace(target)
    return Exported(path, readout, description, checked, *modules[2:])


def choose_format(path: Path, format: str | None) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    format = format or suffix
    if format not in FORMATS:
        raise UsageError("Give --format pt2 or onnx, or a file that ends in .pt2 or .onnx.")
    if suffix in FORMATS and suffix != format:
        raise UsageError(f"{path.name} would hold the {format} format. End its name in .{format}.")
    if format == "onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError("ONNX needs the `onnx` extra: run `pip install onnx onnxscript onnxruntime`.")
    return format


def _refuse_to_replace(modules: list[Path], description: Path, force: bool) -> None:
    """A file is from an earlier export if the description beside it has its digest."""
    try:
        earlier = json.loads(description.read_bytes()) if description.is_file() else {}
        digests = dict(earlier["sha256"]) if _VERSION_KEY in earlier else {}
    except (ValueError, KeyError, TypeError):
        digests = {}
    for path in (*modules, description):
        if not path.exists():
            continue
        if not path.is_file():
            raise UsageError(f"{path} exists and is not a plain file. Choose another --out.")
        if force or not path.stat().st_size:
            continue
        if not (digests if path == description else digests.get(path.name) == _digest(path.read_bytes())):
            raise UsageError(
                f"{path} exists and is not from an earlier export. Choose another --out, or pass --force."
            )


def _describe(adapter: Adapter, format: str, modules: dict[Path, bytes]) -> dict[str, Any]:
    manifest, record = adapter.manifest, adapter.manifest.provider
    preprocessor, readout, *local_head = modules
    route = manifest.route and {"local_head": local_head[0].name, "send_below": manifest.route.send_below}
    return {
        _VERSION_KEY: 1,
        "format": format,
        "preprocessor": preprocessor.name,
        "readout": readout.name,
        "route": route,
        "size": manifest.size,
        "depth": manifest.decoding.depth,
        "decoding": asdict(manifest.decoding),
        "prompt_kept": manifest.prompt_kept,
        "classes": manifest.classes,
        "labels": record.space.labels if record else [],
        "score_kind": record and record.space.kind,
        "texts": record and record.texts,
        "scoring": record and record.identity.get("scoring"),
        "model_version": record and record.version,
        "sha256": {path.name: _digest(content) for path, content in modules.items()},
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
