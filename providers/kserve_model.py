"""What a served model takes and gives: the user's options, completed from the server's metadata."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blackbox_adapt.errors import UsageError

if TYPE_CHECKING:
    from .kserve import KServeOptions

DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "UINT8": "u1"}


@dataclass(frozen=True)
class Signature:
    input: str
    output: str | None
    datatype: str
    binary: bool
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    channels_first: bool
    #: Whether the input's first axis counts images.
    batched: bool
    #: The most images in a request, and whether there must be that many.
    batch: int
    fixed_batch: bool = False
    #: Axes of length 1 that follow the batch's in a tensor of files.
    file_axes: int = 0
    #: The height and width that the model takes; -1 is any.
    size: tuple[int, int] = (-1, -1)


def signature(options: KServeOptions, model: dict[str, Any], server: dict[str, Any], most: int) -> Signature:
    """`most` is Triton's max_batch_size, or 0. An option that the user gave is never overruled."""
    given = options.model_fields_set
    tensor = _input(options, model.get("inputs") or [])
    datatype = options.datatype if "datatype" in given else tensor.get("datatype", options.datatype)
    binary = (
        "binary_tensor_data" in (server.get("extensions") or ()) if options.binary is None else options.binary
    )
    if datatype not in (*DTYPES, "BYTES"):
        raise UsageError(f"The model takes {datatype}, which is not a type for images.")
    if datatype == "FP16" and not binary:
        raise UsageError("An FP16 input needs -o binary=true.")
    if not datatype.startswith("FP") and {"mean", "std"} & given:
        raise UsageError(f"The model takes {datatype}, and `mean` and `std` apply only to floats.")
    shape = [int(length) for length in tensor.get("shape") or ()]
    known: dict[str, Any] = {
        "input": tensor.get("name", options.input),
        "output": options.output or _output(model.get("outputs") or []),
        "datatype": datatype,
        "binary": binary,
        "mean": options.mean,
        "std": options.std,
    }
    batch = min(options.batch, most or options.batch)
    # Servers such as MLServer often publish no shape, or one that only says "anything".
    if not shape or (set(shape) == {-1} and len(shape) < 3 and datatype != "BYTES"):
        return Signature(**known, channels_first=options.layout == "NCHW", batched=True, batch=batch)
    batched = datatype == "BYTES" or len(shape) == 4
    fixed = shape[0] if batched and shape[0] > 0 else None
    batching: dict[str, Any] = {
        "batched": batched,
        "batch": fixed or (batch if batched else 1),
        "fixed_batch": bool(fixed),
    }
    if datatype == "BYTES" and set(shape[1:]) <= {1, -1}:
        return Signature(**known, **batching, channels_first=False, file_axes=len(shape) - 1)
    image = shape[-3:]
    if datatype == "BYTES" or len(shape) not in (3, 4) or not {3, -1} & {image[0], image[2]}:
        raise UsageError(
            f"The model's input {known['input']!r} is {datatype} of shape {shape}, which is neither an RGB "
            "image nor an image file."
        )
    first = options.layout == "NCHW" if "layout" in given or image[0] == image[2] else _is_planar(image)
    height, width = image[1:] if first else image[:2]
    return Signature(**known, **batching, channels_first=first, size=(height, width))


def _is_planar(image: list[int]) -> bool:
    return image[0] == 3 or (image[0] == -1 and image[2] != 3)


def _input(options: KServeOptions, inputs: list[dict[str, Any]]) -> dict[str, Any]:
    """A name that the metadata lacks is sent as it is, since hand-written metadata can be wrong."""
    if "input" in options.model_fields_set:
        return next((tensor for tensor in inputs if tensor["name"] == options.input), {})
    if len(inputs) > 1 and not (inputs := [tensor for tensor in inputs if tensor["name"] == options.input]):
        raise UsageError("The model has several inputs. Name the image's with -o input=NAME.")
    return inputs[0] if inputs else {}


def _output(outputs: list[dict[str, Any]]) -> str | None:
    """The one that can hold a score for each label. None leaves it to the reply to have only one."""
    if len(outputs) < 2:
        return None
    scores = [
        tensor["name"]
        for tensor in outputs
        if tensor["datatype"].startswith("FP")
        and (abs(math.prod(tensor["shape"])) > 1 or -1 in tensor["shape"][1:])
    ]
    if len(scores) != 1:
        names = ", ".join(repr(tensor["name"]) for tensor in outputs)
        raise UsageError(f"The model has the outputs {names}. Choose the scores with the option `output`.")
    return scores[0]
