"""Everything that decides how a file becomes pixels."""

from dataclasses import dataclass
from typing import Literal

from .depth import Depth


@dataclass(frozen=True)
class Decoding:
    """A fit chooses it from the training images, and the adapter stores it, to see all later images alike."""

    #: How samples of more than 8 bits are scaled. Without a range, an image gets the usual one that holds it.
    depth: Depth | None = None
    #: Grey levels to put behind transparency. An image gets the first on which it shows.
    grounds: tuple[int, ...] = (255, 0, 128)
    #: Whether RGB and grey values are converted from their ICC profile to sRGB. CMYK always is.
    convert_profiles: bool = True
    #: Pillow ignores no-data values, and misreads planar and inverted TIFF of more than 8 bits.
    tiff_reader: Literal["tifffile", "pillow"] = "tifffile"

    def __post_init__(self) -> None:
        object.__setattr__(self, "grounds", tuple(self.grounds))  # JSON brings it back as a list
        if not self.grounds or not all(0 <= level <= 255 for level in self.grounds):
            raise ValueError("grounds must be one or more grey levels from 0 to 255")
        if not all(len(ends) == 2 and ends[0] < ends[1] for ends in (self.depth or {}).values()):
            raise ValueError("each range of depth must be a low and a higher value")
