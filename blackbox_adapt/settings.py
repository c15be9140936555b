"""Every setting that `--set` can change. A method is one choice of them; see `methods/`."""

from typing import Literal

from pydantic import Field

from .provider import Options

MappingName = Literal["one-to-one", "multi-label", "linear"]


class Tuning(Options):
    """What an optimiser reads."""

    directions: int = Field(1, ge=1, description="Random directions in one estimate.")
    distribution: Literal["rademacher", "segmented"] = Field("rademacher", description="SPSA's directions.")
    radius: float = Field(0.02, gt=0, description="The size of a perturbation, for each value.")
    radius_decay: float = Field(0.0, ge=0, description="The power of the step number that divides it.")
    step_size: float = Field(0.01, gt=0, description="The first step size.")
    last_step_size: float = Field(0.0, ge=0, description="Where the linear and late schedules end.")
    schedule: Literal["power", "linear", "late"] = Field(
        "late", description="late decays in the second half."
    )
    step_decay: float = Field(0.4, ge=0, description="The exponent of the power schedule.")
    momentum: float = Field(0.5, ge=0, lt=1, description="SPSA-GC's momentum.")
    normalise: bool = Field(True, description="Divide the gradient by its running root mean square.")


class Settings(Tuning):
    prompt: str = Field(
        "none", description="gated, caption, coordinator, frame, program, none or module:Class."
    )
    optimiser: str = Field("spsa-gc", description="spsa, spsa-gc, rgf or module:Class.")
    loss: Literal["cross-entropy", "focal", "hinge"] = Field("cross-entropy", description="The loss.")
    mapping: MappingName | None = Field(None, description="From labels to classes; by name if they match.")
    unnamed_mapping: MappingName = Field("one-to-one", description="The mapping when they do not match.")
    labels_per_class: int = Field(6, ge=1, description="Labels that multi-label gives to each class.")
    label_choice: Literal["frequency", "prompted", "ongoing", "random"] = Field(
        "frequency", description="By frequency without the prompt, before its steps, or all through them."
    )
    encoder: str = Field("none", description="A transformers vision model, scratch, pca or none.")
    readout: bool = Field(False, description="Fit the full readout.")
    probes: int = Field(256, ge=0, le=256, description="Extra texts for a provider that scores any text.")

    batch_size: int = Field(8, ge=1, description="Training images in one step.")
    scale_to_budget: bool = Field(False, description="Take smaller batches and steps on small budgets.")
    epochs: int | None = Field(None, ge=1, description="Stop after this many, even with budget left.")
    temperature: float = Field(1.0, gt=0, description="Divides the logits in the loss.")
    augment: bool = Field(False, description="Random resized crops and flips.")
    hard_examples: bool = Field(False, description="Draw images in proportion to their last loss.")
    guarded: bool = Field(False, description="Hold images out, stop early, and drop a useless prompt.")

    search: bool = Field(True, description="gated: first search for a correction that all images share.")
    start: Literal["neutral", "random"] = Field("neutral", description="The prompt's first weights.")
    strength: float = Field(1.0, gt=0, description="coordinator: the paper's epsilon.")
    main_components: bool = Field(False, description="coordinator: read the features' principal components.")
    border: float = Field(30 / 224, gt=0, lt=0.5, description="frame, program: width as a share of the side.")
    cell: int = Field(1, ge=1, description="frame, program, coordinator: pixels a side that move as one.")
