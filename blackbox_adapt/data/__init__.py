"""Files and data sets -> labelled 8-bit images."""

from .listing import Item
from .pixels import Decoding
from .stream import ImageBatch, count_images, find_images, stream_images
from .tables.formulas import spreadsheet_safe
from .task import LabelledImages, Task, load_labelled, load_task, load_unlabelled_task
from .texts import class_names, class_texts

__all__ = [
    "Decoding",
    "ImageBatch",
    "Item",
    "LabelledImages",
    "Task",
    "class_names",
    "class_texts",
    "count_images",
    "find_images",
    "load_labelled",
    "load_task",
    "load_unlabelled_task",
    "spreadsheet_safe",
    "stream_images",
]
