"""Class names that stand for numbers. A class is stored as text, but people compare it with their labels."""

import re
from typing import Any

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_TRUTH = {"False": 0, "True": 1}


class NumberName(str):
    """The name of a class such as 7: it is the string "7", and it also equals the number 7."""

    #: Makes numpy leave `label == name` to this class too.
    __array_priority__ = 100
    __hash__ = str.__hash__

    def __int__(self) -> int:
        return _TRUTH[self] if self in _TRUTH else int(str(self))

    def __eq__(self, other: Any) -> Any:
        return other == self._like(other)

    def __ne__(self, other: Any) -> Any:
        return other != self._like(other)

    def _like(self, other: Any) -> str | int:
        holds_text = isinstance(other, str) or getattr(getattr(other, "dtype", None), "kind", "i") in "OTU"
        return str(self) if holds_text else int(self)


def comparable(name: str) -> str:
    return NumberName(name) if name in _TRUTH or _WHOLE_NUMBER.fullmatch(name) else name
