"""Running a fit's stages in turn, each within its share of the plan."""

from collections.abc import Sequence

from ..query.layer import QueryLayer
from .candidate import Candidate
from .plan import Plan
from .stages.base import Allowance, Journal, Stage


def run_stages(
    stages: Sequence[Stage], plan: Plan, start: Candidate, layer: QueryLayer, journal: Journal
) -> tuple[Candidate, int]:
    """The last candidate, and the images that the stages asked about. What one leaves, the next may use."""
    funded = [(stage, share) for stage, share in zip(stages, plan.shares, strict=True) if share is not None]
    candidate, used, unspent, later = start, 0, 0, plan.training
    for stage, share in funded:
        later -= share
        cost = stage.cost(start.training.labels)
        own_pass = cost.passes * len(start.training)
        if candidate.cut_short and own_pass:
            continue
        allowance = Allowance(
            layer,
            images=0 if candidate.cut_short else share + unspent,
            keep=own_pass and own_pass + later + plan.final_reserve,
            set_aside=own_pass + later + plan.reserve,
        )
        candidate = stage.run(candidate, allowance, journal)
        used += allowance.used + allowance.used_in_passes
        unspent = max(0, allowance.left + own_pass - allowance.used_in_passes)
    return candidate, used
