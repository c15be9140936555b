"""Text that stays text in a spreadsheet, and the way back."""

import re

from ...core.wording import UNPRINTABLE

# Where the list separator is a semicolon, a cell starts after each one, whatever the quoting. Full-width
# signs start a formula too, in East Asian editions of Excel.
_START = r"""(?=['"\s]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_FORMULA = re.compile(rf"(^|;){_START}")
_DISARMED = re.compile(rf"(^|;)'{_START}")
_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")


def spreadsheet_safe(text: str) -> str:
    """`text` on one line, with an apostrophe before whatever a spreadsheet would run as a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", pictured(text))


def from_spreadsheet(cell: str) -> str:
    return _DISARMED.sub(r"\1", cell) if "'" in cell else cell


def pictured(text: str) -> str:
    """Control characters as Unicode's pictures of them. A backslash would read as a folder separator."""
    return UNPRINTABLE.sub(lambda match: chr(0x2400 + ord(match[0])) if match[0] < " " else "\ufffd", text)
