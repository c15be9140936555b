"""The self-contained page that each fit writes."""

from functools import cache
from pathlib import Path

import jinja2
from torch import Tensor

from ..adapter import Adapter
from ..core.paths import write_atomically
from ..core.wording import percent, priced
from ..data import LabelledImages
from .chart import cost_curve, coverage_curve, learning_curve, reliability_plot
from .confusion import confusion
from .pictures import examples, mistakes, suspects
from .summary import table_rows, verdict


def write_report(
    path: Path,
    adapter: Adapter,
    training: LabelledImages,
    tested: tuple[LabelledImages, Tensor] | None,
    command: str | None,
) -> None:
    """`tested` is the test images with the adapter's probabilities for them."""
    manifest, results = adapter.manifest, adapter.manifest.results
    assert results is not None
    record, test = manifest.provider, results.test
    page = _template().render(
        manifest=manifest,
        results=results,
        provider="none" if record is None else record.spec.name if record.spec else "made in Python",
        rows=table_rows(results),
        verdict=verdict(results),
        cost=cost_curve(results),
        loss=learning_curve(adapter.history, "loss", results.price_usd),
        held_out=learning_curve(adapter.history, "held_out_loss", results.price_usd),
        examples=examples(adapter, tested[0] if tested else training) if manifest.prompt_kept else [],
        coverage=test and coverage_curve(test.coverage),
        reliability=test and reliability_plot(test.reliability),
        confusion=test and confusion(test.confusion_matrix(), adapter.classes),
        mistakes=tested and mistakes(*tested),
        suspects=suspects(training, results.suspects),
        command=command,
    )
    # File names need not be valid Unicode.
    write_atomically(path, page.encode(errors="backslashreplace"))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "priced": priced, "number": "{:,}".format}
    return environment.get_template("report.html")
