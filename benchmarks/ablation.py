"""BlackVIP's Coordinator with each kind of encoder and each optimiser, beside Table 6 of its paper.

DATA holds `train` and `test`. The paper's figures are for EuroSAT, CLIP ViT-B/16, ViT-B/16 encoders and 6.4
million images.
"""

from itertools import product
from pathlib import Path

import click

from blackbox_adapt import compare
from blackbox_adapt.cli.display import progress_bar
from blackbox_adapt.optim import OPTIMISERS

from . import common

PAPER = {
    "zero-shot": 47.9,
    "scratch_spsa": 49.6,
    "scratch_spsa-gc": 49.5,
    "supervised_spsa": 59.4,
    "supervised_spsa-gc": 65.2,
    "self-supervised_spsa": 69.4,
    "self-supervised_spsa-gc": 73.1,
}
KINDS = ("scratch", "pca", "supervised", "self-supervised")


@click.command(help=__doc__)
@common.data_argument
@common.model_option()
@click.option("--classifier", help="An ImageNet model to call in place of --model.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), default=KINDS, help="Of encoder.")
@click.option("--supervised", default="microsoft/resnet-50", show_default=True)
@click.option("--self-supervised", default="facebook/dinov2-small", show_default=True)
@click.option(
    "--optimiser",
    "optimisers",
    multiple=True,
    type=click.Choice(list(OPTIMISERS)),
    default=["spsa", "spsa-gc"],
)
@click.option("--budget", default=10_240, show_default=True, help="Images for each fit.")
@click.option("--preset", help="Published settings instead of the defaults.")
@common.shots_option
@common.seeds_option
@common.out_option("ablation")
def main(
    data: Path,
    model: str,
    classifier: str | None,
    kinds: tuple[str, ...],
    supervised: str,
    self_supervised: str,
    optimisers: tuple[str, ...],
    budget: int,
    preset: str | None,
    shots: int,
    seeds: int,
    out: Path,
) -> None:
    pretrained = {"supervised": supervised, "self-supervised": self_supervised}
    methods = []
    settings: dict[str, str] = {}
    for kind, optimiser in product(kinds, optimisers):
        name = f"{kind}_{optimiser}"
        methods.append(f"{name}=blackvip")
        settings |= {f"{name}.encoder": pretrained.get(kind, kind), f"{name}.optimiser": optimiser}
    with progress_bar() as show:
        results = compare(
            common.classifier(classifier) if classifier else common.clip(model),
            data,
            labels=None if classifier else common.labels_file(data),
            shots=shots,
            encoder="none",
            methods=methods,
            settings=settings,
            preset=preset,
            budget=budget,
            seeds=range(seeds),
            out=out,
            on_progress=show,
        )
    common.print_markdown(
        ["Encoder, optimiser", "Test accuracy", "Images", "Paper"],
        (
            [
                row["method"].replace("_", ", "),
                common.accuracy_cell(row),
                f"{row['images']:,.0f}",
                f"{PAPER[row['method']]}%" if row["method"] in PAPER else "-",
            ]
            for row in results["rows"]
        ),
    )


if __name__ == "__main__":
    main()
