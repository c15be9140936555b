"""Files and data sets -> labelled 8-bit images."""

from .depth import Depth
from .listing import Item
from .stream import ImageBatch, count_images, find_images, stream_images
from .tables import spreadsheet_safe
from .task import LabelledImages, Task, load_labelled, load_task
from .texts import class_texts

__all__ = [
    "Depth",
    "ImageBatch",
    "Item",
    "LabelledImages",
    "Task",
    "class_texts",
    "count_images",
    "find_images",
    "load_labelled",
    "load_task",
    "spreadsheet_safe",
    "stream_images",
]
