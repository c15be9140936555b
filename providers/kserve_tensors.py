"""The Open Inference Protocol's tensors, as JSON or in binary."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from .encoding import png, png_base64
from .kserve_model import DTYPES, Signature

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor


def write_request(model: Signature, images: Tensor) -> tuple[bytes, bytes]:
    """The JSON, and the binary tensor that follows it."""
    shape = [len(images), *[1] * model.file_axes]
    tensor: dict[str, Any] = {"name": model.input, "datatype": model.datatype, "shape": shape}
    request: dict[str, Any] = {"inputs": [tensor]}
    raw = b""
    if model.datatype != "BYTES":
        pixels = _pixels(model, images)
        tensor["shape"] = pixels.shape
        if model.binary:
            raw = pixels.tobytes()
        else:
            tensor["data"] = pixels.ravel().tolist()
    elif model.binary:
        raw = b"".join(struct.pack("<I", len(file)) + file for file in map(png, images))
    else:
        tensor["data"] = [png_base64(image) for image in images]
    if model.output:
        # KServe ignores `binary_data_output` once outputs are named.
        wish = {"parameters": {"binary_data": True}} if model.binary else {}
        request["outputs"] = [{"name": model.output, **wish}]
    if model.binary:
        tensor["parameters"] = {"binary_data_size": len(raw)}
        request["parameters"] = {"binary_data_output": True}
    # Several times faster than `json` on a million floats.
    return to_json(request), raw


def _pixels(model: Signature, images: Tensor) -> ndarray:
    import numpy as np

    from blackbox_adapt.core.resize import stretch

    height, width = (
        own if wanted < 1 else wanted for own, wanted in zip(images.shape[1:3], model.size, strict=True)
    )
    pixels = stretch(images.cpu(), height, width).numpy()
    if model.datatype != "UINT8":
        mean, std = np.array([model.mean, model.std], np.float32)
        pixels = (pixels / np.float32(255) - mean) / std
    if model.channels_first:
        pixels = pixels.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(pixels if model.batched else pixels[0], DTYPES[model.datatype])


def read_tensor(outputs: list[dict[str, Any]], name: str | None, raw: bytes) -> ndarray:
    import numpy as np

    sizes = [(output.get("parameters") or {}).get("binary_data_size") or 0 for output in outputs]
    (index,) = (i for i, output in enumerate(outputs) if name in (None, output["name"]))
    output, start = outputs[index], sum(sizes[:index])
    if sizes[index]:
        values = np.frombuffer(raw[start : start + sizes[index]], DTYPES[output["datatype"]])
    else:
        values = np.asarray(output["data"])
    return values.astype(np.float64).reshape(output["shape"])
