"""Adapt an image model that you can only call, from a few labelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adapter import Adapter, Prediction, Predictor
    from .comparison.planning import compare, plan_comparison
    from .core.registry import load_provider
    from .errors import BbadaptError, ProviderError, TransientError
    from .fitting.api import fit, plan_fit
    from .labelling.suggestions import Suggestion, suggest
    from .provider import Options, Provider, ProviderInfo, Reply, from_function

# Loaded on first use, so that the command line starts without torch.
_MODULES = {
    "adapter": ["Adapter", "Prediction", "Predictor"],
    "comparison.planning": ["compare", "plan_comparison"],
    "errors": ["BbadaptError", "ProviderError", "TransientError"],
    "fitting.api": ["fit", "plan_fit"],
    "labelling.suggestions": ["Suggestion", "suggest"],
    "provider": ["Options", "Provider", "ProviderInfo", "Reply", "from_function"],
    "core.registry": ["load_provider"],
}
__all__ = [
    "Adapter",
    "BbadaptError",
    "Options",
    "Prediction",
    "Predictor",
    "Provider",
    "ProviderError",
    "ProviderInfo",
    "Reply",
    "Suggestion",
    "TransientError",
    "compare",
    "fit",
    "from_function",
    "load_provider",
    "plan_comparison",
    "plan_fit",
    "suggest",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
