"""The search of a task whose labels have a place in a picture: its defaults, and its way of choosing.

A score on the source says little about the target, and pictures have no neighbours that share their label.
So the finished trials are compared with each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.budget import Budget
from shiftune_models.tasks.evidence import Candidate
from shiftune_models.tasks.parts import SearchDefaults
from shiftune_models.tasks.selector import Mixing, Selector

_STUDENT = 0.5  # A backbone that is fine-tuned has a teacher already, and gets no student.


class DenseDefaults(SearchDefaults):
    methods = ("dann", "matched")
    portfolio = (
        ("matched", {"input_norm": "per_domain"}),
        ("matched", {"style": "colour"}),
        ("dann", {}),
        ("matched", {"style": "fourier", "input_norm": "per_domain"}),
        ("dann", {"input_norm": "per_domain", "alpha_max": 0.3}),
        ("matched", {"style": "colour", "input_norm": "fixed"}),
        ("dann", {"style": "fourier"}),
        ("source_only", {"lr": 0.03}),
        ("source_only", {"lr": 0.03, "input_norm": "fixed"}),
        ("source_only", {"lr": 0.05}),
    )
    budget = Budget(
        counts={"trials": 8, "baselines": 3, "baseline_seeds": 1},
        varies_seeds=True,
        rungs=(),  # Trials are ranked by their agreement, which needs them all to finish.
        scorings=2,
        scorings_on_labels=2,
        row_cost=6,
        fewest_scored=32,
        fewest_of_function=32,
        most_scored=200,
        most_predicted=200,
        held_out=16,
        labels=5,
        label_worth=4,
    )


class DenseSelector(Selector, ABC):
    score_note = (
        "The score is measured on held-out source pictures, and says little about the target. So the "
        "finalists are chosen by how far their predictions for the target agree with the other trials'."
    )

    agreement_name: ClassVar[str]  # of `agreement`, in one picture

    @abstractmethod
    def amounts(self, outputs: Array) -> Array:
        """Return how much was found in each picture, which is 0 for an empty one."""

    def curves(self, source: Array, target: Array) -> dict[str, float]:
        """Compare the fullest target picture with a usual source one, since most may rightly be empty."""
        usual = self.amounts(source).mean()
        return {"found": float(self.amounts(target).max() / usual)} if usual else {}

    def merits(self, trials: Sequence[Candidate]) -> Array:
        outputs = [trial.outputs() for trial in trials]
        voters = [own for own, trial in zip(outputs, trials, strict=True) if not trial.members]
        vote = self.outputs.predict(self.outputs.average(voters))
        return np.array([self.metrics.score(self.metrics.primary_name, own, vote) for own in outputs])

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        """Return nothing more, since their merits hold their agreement already."""
        return np.zeros(len(predictions))

    def mixing(self, are_features: bool) -> Mixing:
        return Mixing(student_on_pixels=_STUDENT * are_features, mixes_baselines=True, most_networks=10)

    def _change(self, changed: float) -> str:
        return f"agrees with the baseline on the target at a mean {self.agreement_name} of {1 - changed:.1%}"
