"""`bbadapt export`."""

from pathlib import Path
from typing import Any

import click

from ..core.wording import percent
from . import options as shared


@click.command("export")
@shared.adapter_folder
@click.option(
    "--format",
    type=click.Choice(["pt2", "onnx"]),
    help="Write pt2 for torch, or onnx for onnxruntime. [default: the suffix of --out]",
)
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The preprocessor's file."
)
@click.option("--force", is_flag=True, help="Replace files that are not from an earlier export.")
@shared.trust_code
def command(adapter: Path, format: str | None, out: Path, force: bool, trust_code: bool) -> None:
    """Export an adapter as files that run without bbadapt.

    The prompt is written to --out as a preprocessor, and the adapter's other parts are written beside it.
    """
    from ..export import choose_format, export

    format = choose_format(out, format)

    from ..adapter import Adapter

    opened = Adapter.load(adapter, trust_code=trust_code)
    done = export(opened, out, format, force=force)
    lines = [
        f"Preprocessor: {done.preprocessor}",
        f"Readout: {done.readout}",
        *(
            [f"Local classifier, which decides what need not be sent: {done.local_head}"]
            if done.local_head
            else []
        ),
        f"Labels and classes: {done.description}",
        f"Checked against the adapter in float32: {done.check.close_pixels:.2%} of values within one grey "
        f"level, class probabilities within {done.check.probability_error:.1e}.",
    ]
    parts, manifest = opened.results.get("parts", {}), opened.manifest
    lines.append(f"Accuracy with the readout: {_accuracy(parts.get('adapter'))}.")
    if not opened.calls_provider:
        lines.append("This adapter calls no provider: deploy the readout alone.")
    else:
        alone = parts.get("prompt" if manifest.prompt_kept else "zero_shot")
        cause = "none, because the provider's labels are not the classes"
        lines.append(f"Accuracy without the readout: {_accuracy(alone) if alone or not parts else cause}.")
        if not manifest.prompt_kept:
            lines.append("The fit kept no prompt, so the preprocessor only resizes.")
    click.echo("\n".join(lines))


def _accuracy(part: dict[str, Any] | None) -> str:
    if part and part["test"] is not None:
        return f"{percent(part['test'])} on the test images"
    if part and part["estimate"] is not None:
        return (
            f"about {percent(part['estimate'])}, estimated from {part['estimate_images']:,} training images"
        )
    return "not measured; fit with --test"
