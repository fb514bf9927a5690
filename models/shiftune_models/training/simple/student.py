"""An ensemble's student: a discriminant that learns the target from the members' guesses.

The members know only the source's classes. The student finds what parts those classes in the target, and so
mends the rows on which the members are divided.
"""

from dataclasses import replace
from functools import cached_property

from shiftune_models.arrays import Array
from shiftune_models.data.domains import distinct_rows
from shiftune_models.inference.model import Model
from shiftune_models.inference.simple_model import Head, View
from shiftune_models.training.simple.guesses import Guesser
from shiftune_models.training.simple.learner import Fitter, SimpleLearner
from shiftune_models.training.simple.views import Viewer

_MOST_ROWS = 3000  # of the target, each of which every member has to predict


class Student(SimpleLearner):
    def taught_by(self, teacher: Model) -> Model:
        self._teacher = teacher
        list(self.run())
        return self.model

    @cached_property
    def _lesson(self) -> Array:
        target = self.prepared.domains.target
        assert target is not None
        rows = distinct_rows(target, _MOST_ROWS, self.open_array)
        return self._teacher.infer(self.open_array(target.digest)[rows]).outputs

    def _rebalanced(self, viewer: Viewer, head: Head, natural: Array, labels: Array) -> View:
        return self._at_shares(viewer, self._lesson.mean(axis=0), natural, labels)

    def _with_guesses(self, fitter: Fitter, head: Head, guesser: Guesser) -> Head:
        seen = guesser.seen[:_MOST_ROWS]
        return replace(guesser, seen=seen).taught(self._lesson[: len(seen)])
