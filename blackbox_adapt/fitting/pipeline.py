"""A method's settings -> its stages. Every choice between kinds of fit is made here, once."""

from functools import partial

from ..provider import ProviderInfo
from ..settings import MappingName, Settings
from .readers import FullReader, LabelMapper, MappingReader
from .stages.base import Stage
from .stages.clean_pass import CleanPass
from .stages.correction import CorrectAndSteer
from .stages.names_only import NamesOnly
from .stages.prompt import LearnPrompt, TryPrompt
from .stages.refit import UnlessSettled
from .stages.teach import Teach
from .training.briefing import from_features, from_local_head
from .training.captioning import choose_captions


def has_local_head(settings: Settings) -> bool:
    """Whether the adapter can answer alone, and so can be taught and routed."""
    return settings.readout and settings.encoder != "none"


def build_stages(
    settings: Settings,
    info: ProviderInfo,
    classes: list[str],
    texts: list[str],
    *,
    teach: Teach,
    labelled: bool,
    prompt_only: bool,
    seed: int,
) -> list[Stage]:
    """Raises if the provider's labels are known, and cannot be read as the settings ask."""
    # Beside a readout, only a prompt has any use for assigned labels.
    unnamed: MappingName = (
        "linear" if settings.readout and settings.prompt == "none" else settings.unnamed_mapping
    )
    mapper = LabelMapper(
        info,
        classes,
        texts,
        named=settings.mapping or "one-to-one",
        unnamed=None
        if prompt_only or settings.prompt == "caption" or not labelled
        else settings.mapping or unnamed,
        labels_per_class=settings.labels_per_class,
        seed=seed if settings.label_choice == "random" else None,
    )
    mapper.check()
    if not labelled:
        return [NamesOnly(mapper, teach.pool.examples), teach]
    reader = (FullReader if settings.readout else MappingReader)(mapper, falls_back=settings.guarded)
    stages: list[Stage] = [CleanPass(reader, seed)]
    if settings.prompt != "none":
        openings = [partial(choose_captions, texts=texts)] if settings.prompt == "caption" else []
        brief = from_local_head if settings.prompt in ("gated", "caption") else from_features
        guarded = CorrectAndSteer if settings.prompt == "gated" and settings.search else TryPrompt
        stage = guarded if settings.guarded else LearnPrompt
        optional = settings.guarded and settings.readout
        stages.append(UnlessSettled(stage(settings, reader, brief, openings, optional, seed)))
    return [*stages, teach] if has_local_head(settings) else stages
