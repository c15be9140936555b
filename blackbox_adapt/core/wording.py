"""Names and number formats that the terminal and the report share."""

PART_NAMES = {
    "zero_shot": "Zero-shot",
    "local": "Local encoder alone",
    "readout": "Readout, no prompt",
    "prompt": "Prompt, no readout",
    "adapter": "The adapter",
}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown cost"
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:,.2f}"
