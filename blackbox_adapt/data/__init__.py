"""Files and data sets -> labelled 8-bit images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .depth import Depth
    from .stream import ImageBatch, count_images, stream_images
    from .tables import spreadsheet_safe
    from .task import LabelledImages, Task, load_labelled, load_task
    from .texts import class_texts

# Loaded on first use, so that tables and texts can be had without torch.
_MODULES = {
    "depth": ["Depth"],
    "stream": ["ImageBatch", "count_images", "stream_images"],
    "tables": ["spreadsheet_safe"],
    "task": ["LabelledImages", "Task", "load_labelled", "load_task"],
    "texts": ["class_texts"],
}
__all__ = [
    "Depth",
    "ImageBatch",
    "LabelledImages",
    "Task",
    "class_texts",
    "count_images",
    "load_labelled",
    "load_task",
    "spreadsheet_safe",
    "stream_images",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
