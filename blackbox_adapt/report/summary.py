"""What a fit bought, as the rows and sentences that the terminal and the report both show."""

from dataclasses import dataclass

from ..adapter.results import FitResults, PartScore
from ..core.wording import PART_NAMES, dollars, percent


@dataclass(frozen=True)
class Row:
    name: str
    score: PartScore
    share_sent: float


def table_rows(results: FitResults) -> list[Row]:
    """Each part, then the adapter with its route overridden, and last the adapter as it is."""
    parts = dict(results.parts)
    adapter = Row(PART_NAMES["adapter"], parts.pop("adapter"), results.share_sent)
    rows = [Row(PART_NAMES[name], score, float(name != "local")) for name, score in parts.items()]
    if results.route:
        rows.append(Row("The adapter, --send none", results.route.send_none, 0.0))
        # Without a prompt, the readout's row says this already.
        if results.prompt_kept:
            rows.append(Row("The adapter, --send all", results.route.send_all, 1.0))
    return [*rows, adapter]


def verdict(results: FitResults) -> str:
    """The adapter's accuracy and running cost, beside the provider alone and the local head alone."""

    def price(share_sent: float) -> str:
        cost = results.cost_per_1000(share_sent)
        return f", for {dollars(cost)} per 1,000 predictions" if cost else ""

    accuracy, share = _accuracy(results.parts["adapter"]), results.share_sent
    if share in (0, 1):
        sends = "sends every image to the provider" if share else "sends no image to a provider"
    else:
        sends = f"sends {'' if results.test else 'about '}{percent(share)} of images to the provider"
    gets = f"gets {accuracy} right and " if accuracy else ""
    sentences = [f"The adapter {gets}{sends}{price(share)}."]
    if provider := _accuracy(results.parts.get("zero_shot")):
        sentences.append(f"The provider alone gets {provider}{price(1)}.")
    head = results.route.send_none if results.route else results.parts.get("local")
    if share and (local := _accuracy(head)):
        sentences.append(f"The local head alone gets {local}, for nothing.")
    return " ".join(sentences)


def _accuracy(score: PartScore | None) -> str | None:
    if score and score.test is not None:
        return f"{percent(score.test)} of the test images"
    return f"an estimated {percent(score.estimate)}" if score and score.estimate is not None else None
