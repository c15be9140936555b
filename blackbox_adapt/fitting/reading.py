"""From one pass over the training images to the readout that the settings ask for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from ..core.scores import Replies, ScoreSpace
from ..errors import UsageError
from ..readouts.evidence import enough_shots
from ..readouts.mappings import assign_labels, by_name, find_class_columns, loose, require_labels
from ..readouts.readout import Readout
from ..readouts.stack import Stack, calibrated, earns_its_place, score_sources, stack
from ..settings import Settings
from .setup import Setup

_NOT_THE_CLASSES = (
    "--prompt-only needs a provider whose labels are the classes, and this one's are not. "
    "Leave the option out, or name the classes as the provider does."
)


@dataclass(frozen=True)
class Reading:
    """The training images' scores under one prompt, and what can be read from them."""

    space: ScoreSpace
    scores: Tensor
    #: The provider's own answer; None where its labels are not the classes.
    direct: Stack | None
    #: The label mapping that a prompt learns through; None where that is a regression.
    mapping: Stack | None
    #: What an adapter would use.
    best: Stack

    @property
    def assigns_labels(self) -> bool:
        """Whether the mapping was chosen, and is not simply by name."""
        return self.mapping is not None and self.mapping is not self.direct


def check_labels(
    labels: Sequence[str], texts: list[str], classes: list[str], settings: Settings, *, prompt_only: bool
) -> None:
    """For labels that are known in advance: raise what `read` would, before a pass is paid for."""
    named = find_class_columns(labels, texts, classes) is not None
    if prompt_only and not named:
        raise UsageError(_NOT_THE_CLASSES)
    if _mapping_name(settings, named=named) != "linear":
        require_labels(len(labels), len(classes))


def read(setup: Setup, replies: Replies, earlier: Reading | None = None) -> Reading:
    """A label mapping that was chosen in an `earlier` reading stays, as the prompt was learned for it."""
    settings, targets, classes = setup.settings, setup.targets, len(setup.classes)
    kept = earlier.mapping if earlier and not settings.readout else None
    space = earlier.space if earlier and kept else _space(setup, replies)
    scores = space(replies)
    columns = find_class_columns(space.labels, setup.texts, setup.classes)
    if setup.provider and setup.provider.info.labels is None and isinstance(replies, Tensor):
        # Unnamed columns are numbered, and the first ten of a thousand are not the digits.
        columns = columns if len(space.labels) == classes else None
    if columns is None and setup.prompt_only:
        raise UsageError(_NOT_THE_CLASSES)
    direct = (
        None
        if columns is None
        else calibrated(by_name(columns, len(space.labels)), scores, targets, "zero-shot")
    )

    name = _mapping_name(settings, named=direct is not None)
    if name == "linear":
        mapping = None
    elif name == "one-to-one" and direct is not None:
        mapping = direct
    else:
        assigned = kept.readout if kept else _assign(setup, name, scores)
        mapping = calibrated(assigned, scores, targets, name)

    if settings.readout or mapping is None:
        sources = score_sources(
            scores, columns if settings.readout else None, targets, classes, space.truncated
        )
        local = setup.local_sources if settings.readout else {}
        best = stack(local | sources, targets, labels=len(space.labels), features=setup.encoder.width)
        if (
            settings.guarded
            and direct
            and enough_shots(targets)
            and not earns_its_place(best, direct, targets)
        ):
            best = direct
    else:
        best = mapping
    return Reading(space, scores, direct, mapping, best)


def remapped(setup: Setup, reading: Reading, prompted_scores: Tensor) -> Reading:
    """`reading` with the labels that the training images get most under a prompt."""
    assert reading.mapping is not None
    (name,) = reading.mapping.weights
    mapping = calibrated(_assign(setup, name, prompted_scores), reading.scores, setup.targets, name)
    return replace(
        reading, mapping=mapping, best=mapping if reading.best is reading.mapping else reading.best
    )


def _mapping_name(settings: Settings, *, named: bool) -> str:
    if settings.mapping or named:
        return settings.mapping or "one-to-one"
    # Beside a readout, only a prompt has any use for assigned labels.
    return "linear" if settings.readout and settings.prompt == "none" else settings.unnamed_mapping


def _assign(setup: Setup, name: str, scores: Tensor) -> Readout:
    settings = setup.settings
    per_class = settings.labels_per_class if name == "multi-label" else 1
    seed = setup.seed if settings.label_choice == "random" else None
    return assign_labels(scores, setup.targets, len(setup.classes), per_class, seed=seed)


def _space(setup: Setup, replies: Replies) -> ScoreSpace:
    """An open vocabulary that seems to be the classes also gets those that no reply has named yet."""
    assert setup.provider is not None
    space = ScoreSpace.of(replies, setup.provider.info)
    if setup.provider.info.labels is None and isinstance(replies, list):
        seen = {loose(label) for label in space.labels}
        missing = [name for name in setup.classes if loose(name) not in seen]
        named = len(setup.classes) - len(missing)
        if missing and (named == len(seen) or named > len(missing)):
            return replace(space, labels=space.labels + missing, truncated=True)
    return space
