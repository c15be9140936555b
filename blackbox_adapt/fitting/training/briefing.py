"""What a new prompt is told about each training image."""

from torch import Tensor

from ...prompts import GatedPrompt, Prompt
from ..candidate import TrainingSet


def from_features(prompt: Prompt, training: TrainingSet) -> Tensor:
    prompt.prepare(training.features)
    return prompt.context(training.features)


def from_local_head(prompt: GatedPrompt, training: TrainingSet) -> Tensor:
    """Make the local head the prompt's gate. Its left-out probabilities are as unsure as those in use."""
    if not prompt.reads_features or (head := training.local_head) is None:
        return prompt.context(training.features)
    prompt.gate_weight.copy_(head.readout.feature_weight)
    prompt.gate_bias.copy_(head.readout.bias)
    if head.cross_validated is None:
        return prompt.context(training.features)
    return head.cross_validated.softmax(1)
