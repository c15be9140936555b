"""An adapter's parts as traceable modules, and those as the bytes of a pt2 or ONNX file."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..adapter import Adapter
from ..core.pixels import to_float
from ..core.pretrained import ModelInput
from ..core.resize import Resize
from ..errors import UsageError

#: Protobuf cannot hold 2 GiB, and the graph needs some of that.
_LARGEST_ONNX_WEIGHTS = 2 * 10**9


class ImageReadout(nn.Module):
    """The original uint8 images and the provider's raw N x labels scores -> class probabilities.

    A local head takes no scores.
    """

    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        record = adapter.manifest.provider
        self.space = record.space if record else None
        self.resize = Resize(adapter.manifest.size)
        self.correction = adapter.correction
        self.encoder = adapter.encoder if adapter.readout.reads_features or adapter.familiarity else None
        self.readout, self.familiarity = adapter.readout, adapter.familiarity

    def forward(self, images: Tensor, scores: Tensor | None = None) -> Tensor:
        features = images.new_zeros(images.shape[0], 0, dtype=torch.float32)
        if self.encoder is not None:
            features = self.encoder(to_float(self.correction(self.resize(images))))
        if scores is None:
            scores = features[:, :0]
        elif self.space:
            scores = self.space.log_scale(scores)
        probabilities = self.readout(scores, features).softmax(1)
        return self.familiarity.temper(probabilities, features) if self.familiarity else probabilities


class _MatrixInput(nn.Module):
    """`ModelInput` with its resize as matrix products, because ONNX antialiases differently."""

    weights: Tensor

    def __init__(self, original: ModelInput, side: int) -> None:
        super().__init__()
        self.original = original
        identity = torch.eye(side)[None, None]
        weights = F.interpolate(identity, size=(original.size, side), mode="bilinear", antialias=True)
        self.register_buffer("weights", weights[0, 0].clone())

    def forward(self, images: Tensor) -> Tensor:
        return self.original(self.weights @ images @ self.weights.T)


def portable(module: nn.Module, side: int) -> nn.Module:
    """A copy on the CPU that every runtime computes alike. Its encoder is given images of `side` pixels."""
    module = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, ModelInput) and child.size != side:
                setattr(parent, name, _MatrixInput(child, side))
    return module


def serialise(module: nn.Module, inputs: Mapping[str, Tensor], output: str, format: str) -> bytes:
    """The graph for any batch size, and any height and width of the first input."""
    # Tracing would take a size of 1 for a constant, and equal sizes for one size.
    examples = [tensor.new_zeros(2, *tensor.shape[1:]) for tensor in inputs.values()]
    examples[0] = examples[0].new_zeros(2, 11, 13, 3)
    batch, height, width = torch.export.dims("batch", "height", "width")
    shapes = ({0: batch, 1: height, 2: width}, *({0: batch} for _ in examples[1:]))
    with _quiet(), torch.no_grad():
        program = torch.export.export(module, tuple(examples), dynamic_shapes=shapes)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It names the folders of whoever exports.
        if format == "pt2":
            file = io.BytesIO()
            torch.export.save(program, file)
            return file.getvalue()
        if sum(tensor.nbytes for tensor in module.state_dict().values()) > _LARGEST_ONNX_WEIGHTS:
            raise UsageError("This encoder is too large for one ONNX file. Use --format pt2.")
        converted = torch.onnx.export(
            program, input_names=list(inputs), output_names=[output], dynamic_shapes=shapes, verbose=False
        )
        assert converted is not None
        model = converted.model_proto
        for node in model.graph.node:
            node.ClearField("metadata_props")
        return model.SerializeToString()


def runner(content: bytes, format: str) -> Callable[..., Tensor]:
    """Load a file's bytes as a deployment would."""
    if format == "pt2":
        with _quiet():
            return torch.export.load(io.BytesIO(content)).module()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    model = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def run(*tensors: Tensor) -> Tensor:
        feed = {slot.name: tensor.numpy() for slot, tensor in zip(model.get_inputs(), tensors, strict=True)}
        return torch.from_numpy(model.run(None, feed)[0])

    return run


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about their own internals, which a user can do nothing about."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
