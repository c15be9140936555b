"""Building the prompt and the optimiser that settings name, built in or from the user's own module."""

from collections.abc import Mapping
from typing import Any

from ..core.registry import import_named
from ..errors import UsageError
from ..optim import OPTIMISERS, Optimiser
from ..prompts import PROMPTS, Prompt, PromptShape
from ..settings import Settings


def make_prompt(settings: Settings, shape: PromptShape) -> Prompt:
    return prompt_class(settings)(settings, shape).eval()


def prompt_class(settings: Settings) -> type[Prompt]:
    return _find(settings.prompt, PROMPTS, Prompt)


def make_optimiser(settings: Settings) -> Optimiser:
    return _find(settings.optimiser, OPTIMISERS, Optimiser)(settings)


def _find(name: str, built_in: Mapping[str, type], base: type) -> Any:
    kind = base.__name__.lower()
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise UsageError(f"Unknown {kind} {name!r}. Use {', '.join(built_in)} or module:Class.")
    found = import_named(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"{name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found
