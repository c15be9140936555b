"""The start of a fit that has class names and no labelled image."""

from dataclasses import dataclass

from torch import Tensor

from ...errors import ProviderError
from ...readouts.labels import Labels
from ...readouts.mappings import by_name
from ..candidate import Candidate, ScoredPass
from ..classifiers import Classifier
from ..plan import Cost
from ..readers import LabelMapper
from .base import Allowance, Journal, adopt
from .clean_pass import OPENING, check_reaction


@dataclass(frozen=True)
class NamesOnly:
    """Takes the provider's own answer, and its own confidence, for the readout."""

    mapper: LabelMapper
    #: A few unlabelled images, whose replies show that the provider works and what its labels are.
    examples: Tensor

    def cost(self, labels: Labels) -> Cost:
        return Cost("the provider's answer", passes=1, least=min(OPENING, len(self.examples)))

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        replies, _, refused = allowance.ask(self.examples[:OPENING])
        if not len(replies):
            raise ProviderError(f"The provider refused the first unlabelled images: {refused[0]}")
        check_reaction(allowance.layer, replies, self.examples.shape[1])
        space = self.mapper.space(replies)
        columns = self.mapper.class_columns(space, replies)
        self.mapper.name(columns)
        assert columns is not None
        own = Classifier(by_name(columns, len(space.labels)), {"zero-shot": 1.0}, None)
        return adopt(candidate, ScoredPass(space, space(replies)[:0], own, own, own))
