"""Names and number formats that the terminal and the report share."""

import re

# Control characters, line separators, marks that reorder text, and the bytes of a name that is not Unicode.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

PART_NAMES = {
    "zero_shot": "Provider alone (zero-shot)",
    "local": "Local classifier alone",
    "readout": "Provider + readout",
    "prompt": "Prompt + provider",
    "adapter": "The adapter",
}


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey spelled out, such as `\\x1b`."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown cost"
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:,.2f}"


def priced(cost: float | None) -> str:
    """The end of a sentence about images that are sent."""
    return "at an unknown price" if cost is None else f"for {dollars(cost)}"
