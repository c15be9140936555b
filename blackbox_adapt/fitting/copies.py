"""Finding training images that are copies of each other, as augmented exports and video frames are.

A copy vouches for its original, so an estimate that leaves out one image at a time would be far too high.
"""

import math
import re
from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ..core.pixels import to_float, to_pixels
from ..data.loading import digest

_SIDE = 16
#: Copies are this much closer than unrelated images are, by one minus the correlation of their thumbnails.
_CLOSER = 0.3
#: Which unrelated image is the yardstick: a near one of another class, and a far one of the same class. The
#: second keeps a class whose images all look alike from being taken for one image.
_OTHER_CLASS_QUANTILE, _SAME_CLASS_QUANTILE = 0.05, 0.75
#: The images of other classes that each is compared with, and the neighbours in a very large class.
_OTHERS, _BLOCK = 128, 1024
_ZOOMS, _DEGREES, _SHIFTS = (1.0, 0.85), (0, -10, 10), (0.0, -0.08, 0.08)
#: Roboflow names each augmented copy after its original, however much it was changed.
_ROBOFLOW_SUFFIX = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")


def shrink(pixels: Tensor) -> Tensor:
    """The 8-bit thumbnails that copies are found by."""
    return torch.cat(
        [to_pixels(F.adaptive_avg_pool2d(to_float(part), 2 * _SIDE)) for part in pixels.split(64)]
    )


def find_copies(small: Tensor, targets: Tensor, names: list[str]) -> Tensor:
    """A group number for each thumbnail. Copies may be mirrored, turned, cropped a little or relit."""
    if not len(small):
        return targets
    thumbnails = to_float(small)
    plain = _views(thumbnails, _poses()[:1])[:, 0]
    originals = [_ROBOFLOW_SUFFIX.sub("", name) for name in names]
    links = [_equal_pairs(keys, targets) for keys in (list(map(digest, small)), originals)]
    for target in targets.unique():
        others = (targets != target).nonzero()[:, 0]
        if not len(others):
            break
        others = plain[others[:: math.ceil(len(others) / _OTHERS)]]
        members = (targets == target).nonzero()[:, 0]
        # Copies sort together by name, so overlapping blocks find them without comparing every pair.
        for start in range(0, max(1, len(members) - _BLOCK // 2), _BLOCK // 2):
            rows = members[start : start + _BLOCK]
            links.append(rows[_near_pairs(thumbnails[rows], plain[rows], others)])
    left, right = torch.cat(links).T.numpy()
    graph = coo_array(([True] * len(left), (left, right)), shape=(len(small), len(small)))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def _equal_pairs(keys: list[str], targets: Tensor) -> Tensor:
    first: dict[tuple[str, int], int] = {}
    rows = enumerate(zip(keys, targets.tolist(), strict=True))
    return torch.tensor([[first.setdefault(key, row), row] for row, key in rows])


def _near_pairs(thumbnails: Tensor, plain: Tensor, others: Tensor) -> Tensor:
    against = torch.cat([plain, others]).T
    distances = torch.cat([1 - (_views(part, _poses()) @ against).amax(1) for part in thumbnails.split(32)])
    same, other = distances.split([len(plain), len(others)], 1)
    yardstick = torch.minimum(
        other.quantile(_OTHER_CLASS_QUANTILE, 1),
        same.quantile(_SAME_CLASS_QUANTILE, 1, interpolation="higher"),
    )
    # A flat image has no pattern to compare.
    patterned = plain.norm(dim=1) > 0.9
    near = same < _CLOSER * torch.minimum(yardstick[:, None], yardstick)
    return (near & patterned[:, None] & patterned).nonzero()


def _views(thumbnails: Tensor, poses: Tensor) -> Tensor:
    """N x poses x D unit vectors of each thumbnail's detail, without its colour, lighting and contrast."""
    grids = F.affine_grid(poses, [len(poses), 1, _SIDE, _SIDE], align_corners=False).flatten(0, 1)
    soft = F.avg_pool2d(F.pad(thumbnails, [1] * 4, "replicate"), 3, 1)
    detail = (soft - F.avg_pool2d(F.pad(soft, [6] * 4, "replicate"), 13, 1)).flatten(0, 1)
    seen = F.grid_sample(detail[None], grids[None], padding_mode="border", align_corners=False)
    seen = seen.view(len(thumbnails), 3, len(poses), -1).transpose(1, 2).flatten(2)
    return F.normalize(seen, dim=2, eps=1e-3)


@cache
def _poses() -> Tensor:
    """Affine maps of the middle of an image: mirrors, quarter turns, and small zooms, tilts and shifts."""
    poses = []
    for turn, mirror, zoom, tilt, x, y in product(range(4), (1, -1), _ZOOMS, _DEGREES, _SHIFTS, _SHIFTS):
        # Small changes are only combined with the commonest large one, the mirror.
        if turn == 0 or (zoom, tilt, x, y) == (1, 0, 0, 0):
            angle = math.radians(90 * turn + tilt)
            cos, sin = 0.8 * zoom * math.cos(angle), 0.8 * zoom * math.sin(angle)
            poses.append([[mirror * cos, -sin, x], [mirror * sin, cos, y]])
    return torch.tensor(poses)
