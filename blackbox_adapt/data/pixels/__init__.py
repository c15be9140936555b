"""One image of any kind -> the 8-bit RGB that a viewer shows, at the adapter's size."""

from contextlib import ExitStack
from typing import Any

from PIL import Image, UnidentifiedImageError

from ...errors import DataError
from .arrays import check_scale
from .decode import decode
from .decoding import Decoding
from .limits import IN_FLIGHT, SIZE_LIMITS
from .render import Rendered, render

__all__ = ["Decoding", "Rendered", "read_image", "survey_image"]

_DRAFT_MARGIN = 3


def read_image(source: Any, size: int, decoding: Decoding, *, exact: bool = False) -> Rendered:
    """Raises DataError with the cause alone; the caller knows the image's name."""
    image = survey_image(source, size, decoding, exact=exact)
    if image.traits.from_array and image.traits.span:
        check_scale(image.traits.span, (decoding.depth or {}).get("float"))
    return image


def survey_image(source: Any, size: int, decoding: Decoding, *, exact: bool = False) -> Rendered:
    """`read_image` for a training image, whose scale can only be judged together with the others."""
    draft = None if exact else size * _DRAFT_MARGIN
    try:
        with ExitStack() as held:

            def reserve(pixels: int) -> None:
                held.enter_context(IN_FLIGHT.reserve(pixels))

            return render(decode(source, decoding, draft, reserve), size, decoding)
    except DataError:
        raise
    except FileNotFoundError:
        raise DataError("no such file") from None
    except UnidentifiedImageError:
        raise DataError("not an image, or in a format that is not supported") from None
    except Image.DecompressionBombError:
        raise DataError(f"larger than {SIZE_LIMITS}") from None
    except Exception as error:  # damaged files make decoders raise nearly anything
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        said = cause and not isinstance(error, LookupError)  # whose text is a bare index or key
        raise DataError(f"cannot be read ({cause if said else type(error).__name__})") from error
