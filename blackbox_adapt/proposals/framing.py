"""Where in the frame the subject may be, judged from what changes between images and what does not."""

import math
from itertools import combinations, product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..corrections import Crop, Follow, Mask, Step, Turn
from ..corrections.geometry import standing_out
from ..corrections.step import blur, positions
from .light import LEAST_FOR_A_MEAN


def border(images: Tensor) -> Step | None:
    """Crop away a margin in which nothing ever happens."""
    if len(images) < LEAST_FOR_A_MEAN:
        return None
    spread = images.std(0).mean(0)
    live = spread > 0.25 * spread.flatten().quantile(0.99)
    if not live.any():
        return None
    rows, columns = (live.any(axis).nonzero()[:, 0] for axis in (1, 0))
    box = torch.stack([rows[0], columns[0], rows[-1] + 1, columns[-1] + 1]) / len(live)
    area = (box[2:] - box[:2]).prod()
    return Crop(box) if 0.01 < area < 0.7 else None


def overlay(images: Tensor) -> Step | None:
    """Hide what is drawn at the same place on every image, such as a camera's name."""
    if len(images) < LEAST_FOR_A_MEAN:
        return None
    spread = images.std(0).mean(0)
    fixed = spread < 0.3 * blur(spread, 0.04)
    if not 0.005 < fixed.float().mean() < 0.5:
        return None
    # The empty corners around a centred subject are fixed too, but have no sharp edge.
    mean = images.mean(0)
    if (mean - blur(mean, 0.012))[:, fixed].abs().mean() < 0.15 * spread.mean():
        return None
    return Mask(1 - F.max_pool2d(fixed[None].float(), 3, 1, 1)[0])


def tilt(images: Tensor) -> Step | None:
    """Most scenes have more level and upright edges than slanted ones."""
    grey = blur(images.mean(1), 0.006)
    down, across = torch.gradient(grey, dim=(1, 2))
    line = positions(images) - 0.5
    # Four times the angle makes level and upright edges agree. A disc favours no direction.
    strength = down.hypot(across) * (line[:, None].hypot(line) < 0.48)
    votes = torch.polar(strength, 4 * down.atan2(across)).sum((1, 2)) / (strength.sum((1, 2)) + 1e-6)
    vote = votes.mean()
    degrees = math.degrees(vote.angle()) / 4
    clear = len(images) >= LEAST_FOR_A_MEAN and vote.abs() > 3 * votes.std() / len(votes) ** 0.5
    return Turn((-round(degrees), 0)) if clear and abs(degrees) > 8 else None


def outline(images: Tensor) -> Step | None:
    """The box with the clearest outline in all images, as a window, a screen or a tray has."""
    size = images.shape[-1]
    if len(images) < LEAST_FOR_A_MEAN:
        return None
    # For rows and then for columns: how clearly each place on each line between pixels is an edge.
    edges = [_fixed_edges(images), _fixed_edges(images.transpose(2, 3))]
    lines = [sorted({0, size, *each.mean(1).topk(4).indices.tolist()}) for each in edges]
    best, box = 0.25, None
    for (top, bottom), (left, right) in product(*(combinations(each, 2) for each in lines)):
        sides = [edges[0][row, left:right] for row in (top, bottom) if 0 < row < size]
        sides += [edges[1][column, top:bottom] for column in (left, right) if 0 < column < size]
        if sides and size / 8 < min(bottom - top, right - left) < 0.85 * size:
            clarity = sum(float(side.mean()) - 0.5 for side in sides)
            if clarity > best:
                best, box = clarity, (top, left, bottom, right)
    return Crop(torch.tensor(box) / size) if box else None


def _fixed_edges(images: Tensor) -> Tensor:
    jumps = images.diff(dim=2).abs().mean((0, 1))
    usual = F.avg_pool2d(jumps[None], (9, 1), 1, (4, 0), count_include_pad=False)[0]
    return F.pad((jumps / (usual + 1e-3) - 1).clamp(0, 1), (0, 0, 1, 1))


def followers(images: Tensor) -> list[Step]:
    """Crops that follow a small subject, if the images show mostly one empty scene."""
    if len(images) < LEAST_FOR_A_MEAN:
        return []
    scene = images[:32].median(0).values
    novelty = standing_out(images[:32], scene)
    if not 0 < novelty.mean() < 0.25:
        return []
    outer = (positions(images) - 0.5).abs() > 0.27
    steps: list[Step] = []
    for allowed in (torch.ones_like(scene[0]), (outer[:, None] | outer).float()):
        extent = _extent(novelty * allowed)
        # A shape reads best with a margin around it, and a picture without one.
        for side in (extent, 1.6 * extent) if extent < 0.5 else ():
            steps.append(Follow(torch.cat([scene, allowed[None], torch.full_like(scene[:1], side)])))
    return steps


def _extent(novelty: Tensor) -> float:
    """The side of the smallest square that holds nearly all that stands out in a typical image."""
    line, total = positions(novelty), novelty.sum((1, 2))
    for side in torch.logspace(-1.2, -0.3, 16).tolist():
        near = ((line[:, None] - line).abs() < side / 2).float()
        if ((near @ novelty @ near).amax((1, 2)) / (total + 1e-6)).median() > 0.95:
            return side
    return 1.0


def windows() -> list[Step]:
    """Overlapping crops, one of which holds most of any subject."""
    halves = [Crop((top, left, top + 0.5, left + 0.5)) for top, left in product((0, 0.25, 0.5), repeat=2)]
    return [*halves, Crop((0.15, 0.15, 0.85, 0.85))]


def blinkers(images: Tensor) -> list[Step]:
    """Masks for the sides, for the top and bottom, and for the centre."""
    middle = ((0.32 - (positions(images) - 0.5).abs()) / 0.12).clamp(0, 1).expand(images.shape[-1], -1)
    return [Mask(middle), Mask(middle.T), Mask(1 - middle * middle.T)]


def nudged(crop: Step, distance: float) -> list[Step]:
    """The crop with each side in turn moved in and out."""
    boxes = (crop.values + distance * torch.cat([torch.eye(4), -torch.eye(4)])).clamp(0, 1)
    return [Crop(box) for box in boxes if (box[2:] - box[:2]).min() > 0.15 and not box.equal(crop.values)]
