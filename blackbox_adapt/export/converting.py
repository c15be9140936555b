"""From an adapter to the checked bytes of its two modules."""

import copy
from dataclasses import replace

import torch

from ..adapter import Adapter
from ..errors import AdapterError, BbadaptError
from .checking import Check, check
from .graphs import ImageReadout, portable, runner, serialise


def deployed(adapter: Adapter) -> Adapter:
    """Without a provider whose scores have no weight, so that no deployment pays for them."""
    if adapter.calls_provider:
        return adapter
    readout = copy.deepcopy(adapter.readout)
    readout.score_weight = torch.zeros(0, len(adapter.classes))
    return replace(adapter, manifest=adapter.manifest.model_copy(update={"provider": None}), readout=readout)


def convert(adapter: Adapter, format: str) -> tuple[list[bytes], Check]:
    size = adapter.manifest.size
    images = {"images": torch.zeros(1, size, size, 3, dtype=torch.uint8)}
    scores = {"scores": torch.zeros(1, len(adapter.readout.score_weight))}
    try:
        graphs = [
            serialise(portable(adapter.preprocessor(), size), images, "prompted", format),
            serialise(portable(ImageReadout(adapter), size), images | scores, "probabilities", format),
        ]
        return graphs, check(adapter, *(runner(graph, format) for graph in graphs))
    except BbadaptError:
        raise
    except Exception as error:  # A user's own prompt or encoder can fail to trace in any way.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise AdapterError(
            f"This adapter's prompt or encoder cannot be exported as {format} ({cause}). "
            "Try the other --format, or Adapter.preprocessor() in Python."
        ) from error
