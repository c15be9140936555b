"""What a fit bought, as the rows and sentences that the terminal and the report both show."""

from dataclasses import dataclass

from ..adapter.results import FitResults, PartScore
from ..core.wording import PART_NAMES, dollars, percent

_MEANINGS = {
    "zero_shot": "The provider's own answer for the unchanged image.",
    "local": "A classifier on your machine that learned from your labels only.",
    "readout": "The provider scores the unchanged image, and the readout turns its scores into your classes.",
    "prompt": "The prompt changes the image, and the provider's own answer is taken.",
    "adapter": "What the fit saved, as bbadapt predict runs it by default.",
    "none": "The saved local classifier answers for every image.",
    "all": "The prompt changes every image, the provider scores it, and the readout gives the class.",
}


@dataclass(frozen=True)
class Row:
    name: str
    meaning: str
    score: PartScore
    share_sent: float


def table_rows(results: FitResults) -> list[Row]:
    """Each part, then the adapter with its route overridden, and last the adapter as it is."""
    parts = dict(results.parts)
    adapter = Row(PART_NAMES["adapter"], _MEANINGS["adapter"], parts.pop("adapter"), results.share_sent)
    rows = [
        Row(PART_NAMES[name], _MEANINGS[name], score, float(name != "local")) for name, score in parts.items()
    ]
    if results.route:
        rows.append(Row("The adapter, --send none", _MEANINGS["none"], results.route.send_none, 0.0))
        # Without a prompt, the readout's row says this already.
        if results.prompt_kept:
            rows.append(Row("The adapter, --send all", _MEANINGS["all"], results.route.send_all, 1.0))
    return [*rows, adapter]


def verdict(results: FitResults) -> str:
    """The adapter's accuracy and running cost, and what the two alternatives give, a sentence a line."""

    def price(share_sent: float) -> str:
        cost = results.cost_per_1000(share_sent)
        return f", for {dollars(cost)} per 1,000 predictions" if cost else ""

    accuracy, share = _accuracy(results.parts["adapter"]), results.share_sent
    if share in (0, 1):
        sends = "sends every image to the provider" if share else "sends no image to a provider"
    else:
        sends = f"sends {'' if results.test else 'about '}{percent(share)} of images to the provider"
    sentences = [f"The adapter gets {accuracy} right."] if accuracy else []
    sentences.append(f"{'It' if accuracy else 'The adapter'} {sends}{price(share)}.")
    if provider := _accuracy(results.parts.get("zero_shot")):
        sentences.append(f"The provider alone gets {provider} right{price(1)}.")
    head = results.route.send_none if results.route else results.parts.get("local")
    if share and (local := _accuracy(head)):
        who = "With --send none, the adapter" if results.route else "The local classifier alone"
        sentences.append(f"{who} gets {local} right, and costs nothing.")
    return "\n".join(sentences)


def _accuracy(score: PartScore | None) -> str | None:
    if score and score.test is not None:
        return f"{percent(score.test)} of the test images"
    if score and score.estimate is not None:
        return f"an estimated {percent(score.estimate)} of images"
    return None
