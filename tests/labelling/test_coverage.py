import pytest
import torch
import torch.nn.functional as F

from blackbox_adapt.labelling.coverage import cover


@pytest.mark.parametrize("seed", range(5))
def test_the_lazy_search_picks_what_the_plain_one_does(seed):
    points = torch.randn(60, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    unit = F.normalize(points - points.mean(0))
    similarity, taken = (-torch.cdist(unit[:57], unit).square()).exp(), [57, 58, 59]
    for _ in range(6):
        taken.append(max(range(57), key=lambda row: similarity[:, [*taken, row]].amax(1).sum()))
    assert cover(points[:57], points[57:], 6) == taken[3:]
