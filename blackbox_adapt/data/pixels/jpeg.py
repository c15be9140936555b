"""JPEG files that stop before their end marker, as some cameras and many streams leave them."""

import io
import re

from PIL import Image

_END = b"\xff\xd9"
# Coded data of no meaning, with every restart marker, so that a decoder that wants more finds some.
_FILLER = b"".join(bytes(range(0x55, 0xD5)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
# A scan's header: two bytes for each component, the first and last coefficient, and the bits left to send.
_SCAN = re.compile(rb"\xff\xda\x00(?:\x08\x01..|\x0a\x02.{4}|\x0c\x03.{6}|\x0e\x04.{8})...", re.DOTALL)


def with_end_marker(content: bytes, draft: int | None) -> Image.Image | None:
    """The image if all of it is there, which is so if it makes no difference what follows the last byte.

    Pillow's own setting for truncated files would also accept those that have lost pixels.
    """
    try:
        plain, padded = (_load(content.removesuffix(b"\xff") + end, draft) for end in (_END, _FILLER + _END))
    except OSError:
        return None
    return plain if plain.tobytes() == padded.tobytes() and _has_every_scan(content, plain) else None


def _load(content: bytes, draft: int | None) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    if draft:
        image.draft(None, (draft, draft))
    image.load()
    return image


def _has_every_scan(content: bytes, image: Image.Image) -> bool:
    """A progressive file that is cut between two scans decodes cleanly, but blurred."""
    for _, segment in getattr(image, "applist", ()):
        content = content.replace(segment, b"", 1)  # a thumbnail has scans of its own
    finished = sum(
        scan[4] * (scan[-2] - scan[-3] + 1) for scan in _SCAN.findall(content) if not scan[-1] & 15
    )
    return finished >= 64 * len(image.getbands())
