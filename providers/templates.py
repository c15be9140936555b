"""JSON request bodies with markers where the images or texts go."""

import json
from collections.abc import Sequence
from typing import Any

IMAGE, TEXT = "{image}", "{text}"


def holds(template: Any, marker: str) -> bool:
    return marker in json.dumps(template)


def lists(template: Any, marker: str) -> bool:
    """Whether the marker is inside a list, so that a request can hold several."""
    if isinstance(template, dict):
        return any(lists(value, marker) for value in template.values())
    return isinstance(template, list) and holds(template, marker)


def fill(template: Any, marker: str, values: Sequence[str]) -> Any:
    """In the outermost list that holds the marker, that item is repeated for each value."""
    if isinstance(template, dict):
        return {key: fill(item, marker, values) for key, item in template.items()}
    if isinstance(template, list):
        return [
            fill(item, marker, [value])
            for item in template
            for value in (values if holds(item, marker) else values[:1])
        ]
    return template.replace(marker, values[0]) if isinstance(template, str) else template
