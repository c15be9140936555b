"""From an adapter to the checked bytes of its modules."""

import copy
from dataclasses import replace

import torch

from ..adapter import Adapter
from ..errors import AdapterError, BbadaptError
from .checking import Check, check
from .graphs import ImageReadout, portable, runner, serialise


def deployed(adapter: Adapter) -> Adapter:
    """Without a provider that it would never ask, so that no deployment pays for it."""
    if adapter.calls_provider:
        return adapter
    readout = copy.deepcopy(adapter.local_head or adapter.readout)
    readout.score_weight = torch.zeros(0, len(adapter.classes))
    manifest = adapter.manifest.model_copy(update={"provider": None, "route": None})
    return replace(adapter, manifest=manifest, readout=readout, local_head=None)


def convert(adapter: Adapter, format: str) -> tuple[list[bytes], Check]:
    """The preprocessor, the readout and, for an adapter with a route, the local head."""
    size = adapter.manifest.size
    images = {"images": torch.zeros(1, size, size, 3, dtype=torch.uint8)}
    scores = {"scores": torch.zeros(1, len(adapter.readout.score_weight))}
    try:
        graphs = [
            serialise(portable(adapter.preprocessor(), size), images, "prompted", format),
            serialise(portable(ImageReadout(adapter), size), images | scores, "probabilities", format),
        ]
        if adapter.manifest.route and adapter.local_head:
            local = ImageReadout(replace(adapter, readout=adapter.local_head))
            graphs.append(serialise(portable(local, size), images, "probabilities", format))
        return graphs, check(adapter, *(runner(graph, format) for graph in graphs))
    except BbadaptError:
        raise
    except Exception as error:  # A user's own prompt or encoder can fail to trace in any way.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise AdapterError(
            f"This adapter's prompt or encoder cannot be exported as {format} ({cause}). "
            "Try the other --format, or Adapter.preprocessor() in Python."
        ) from error
