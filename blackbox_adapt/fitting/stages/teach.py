"""Spending on the unlabelled images that teach the local head most, and choosing the route."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor

from ...data.listing import counted, some
from ...errors import CapReached
from ...readouts.labels import Labels, rank_in_class
from ..candidate import Candidate, Student
from ..plan import DEFAULT_TRAINING, Cost
from ..run_folder import POOL_TAUGHT
from ..teaching.lessons import MOST_TAUGHT, Lessons
from ..teaching.pool import Pool
from ..teaching.student import study
from .base import Allowance, Journal

#: In points of accuracy.
DEFAULT_TOLERANCE = 0.5
#: The images in the first round. Each later one adds half as many as have been taught.
_FIRST_ROUND = 64
#: Teaching stops after this many rounds that each save less than this share of the calls.
_PATIENCE, _LEAST_SAVING = 2, 0.01
#: Less familiar images are not bought: the head is unsure of them because they belong to no class.
_FOREIGN = 0.5


@dataclass(frozen=True)
class Teach:
    """Without unlabelled images it costs nothing, and teaches with the training images' replies alone."""

    pool: Pool
    #: The accuracy that the route may give up, as a fraction.
    tolerance: float

    def cost(self, labels: Labels) -> Cost:
        most = min(len(self.pool), MOST_TAUGHT)
        return Cost("teaching", wanted=min(most, DEFAULT_TRAINING), most=most)

    def run(self, candidate: Candidate, allowance: Allowance, journal: Journal) -> Candidate:
        lessons = Lessons(self.pool, candidate, allowance, journal)
        student, stale = study(candidate, lessons, self.tolerance), 0
        # Going on from where the earlier fit stopped would pay for images that are not new.
        settled = lessons.free and journal.remember(POOL_TAUGHT, bool)
        lowest = _share_sent(student)
        while not settled and lowest > _LEAST_SAVING and stale < _PATIENCE:
            count = min(max(_FIRST_ROUND, len(lessons.taught) // 2), allowance.left)
            rows = _most_instructive(lessons, student)[: min(count, MOST_TAUGHT - len(lessons.taught))]
            if count <= 0 or not len(rows):
                break
            try:
                lessons.buy(rows)
            except CapReached:
                stale = _PATIENCE
            student = study(candidate, lessons, self.tolerance)
            stale += 1 if _share_sent(student) > lowest - _LEAST_SAVING else -stale
            lowest = min(lowest, _share_sent(student))
        if len(lessons.taught):
            free = f", of which {lessons.free:,} needed no further request" if lessons.free else ""
            candidate = candidate.noting(
                f"The local classifier was taught with {counted(len(lessons.taught), 'unlabelled image')}"
                f"{free}."
            )
        if lessons.problems:
            candidate = candidate.noting(
                f"Unlabelled images that could not be used: {some(lessons.problems)}"
            )
        return replace(candidate, student=student)


def _share_sent(student: Student | None) -> float:
    return student.trade_off.share_sent if student and student.trade_off else 1.0


def _most_instructive(lessons: Lessons, student: Student | None) -> Tensor:
    """The familiar images that have not been asked about: the least sure of each class in turn."""
    rows = (~lessons.asked).nonzero()[:, 0]
    if student is None:
        return rows
    features = lessons.features[rows]
    confidence, guesses = student.head(features[:, :0], features).softmax(1).max(1)
    order = confidence.argsort(stable=True)
    order = order[student.familiarity(features)[order] > _FOREIGN]
    return rows[order[rank_in_class(guesses[order]).argsort(stable=True)]]
