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

_COMPARED_PICTURES, _MOST_VOTERS = 32, 12
_MISSING = 0.2  # Finding half as much costs as much as 14 points of agreement.
_NOTHING = 1e-9
_SHARPNESS = 10  # A merit that is lower by 7 points gives half the weight.


class DenseDefaults(SearchDefaults):
    methods = ("dann", "matched")
    portfolio = (
        ("matched", {"input_norm": "per_domain"}),
        ("matched", {"style": "colour"}),
        ("dann", {}),
        ("matched", {"style": "fourier"}),
        ("dann", {"input_norm": "per_domain", "alpha_max": 0.3}),
        ("matched", {"style": "colour", "input_norm": "fixed"}),
        ("matched", {"style": "colour", "input_norm": "per_domain"}),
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
        most_scored=100,
        most_predicted=200,
        held_out=16,
        labels=5,
        label_worth=4,
    )


class DenseSelector(Selector, ABC):
    score_note = (
        "The score is measured on held-out source pictures, and says little about the target. So the "
        "trials are ranked and mixed by how far their predictions for the target agree with each other."
    )

    compared_by: ClassVar[str]  # the metric, with another trial's predictions in place of labels
    agreement_name: ClassVar[str]  # of `agreement`, in one picture

    @abstractmethod
    def amounts(self, outputs: Array) -> Array:
        """Return how much was found in each picture, which is 0 for an empty one."""

    def curves(self, source: Array, target: Array) -> dict[str, float]:
        """Compare the fullest target picture with a usual source one, since most may rightly be empty."""
        usual = self.amounts(source).mean()
        return {"found": float(self.amounts(target).max() / usual)} if usual else {}

    def merits(self, trials: Sequence[Candidate]) -> Array:
        """Return each one's mean agreement with the others, less a penalty for finding less than they do.

        A shift makes models miss things more often than invent them, and those that miss the same things
        agree. The second fullest sets the standard, so that one that invents things cannot.
        """
        outputs = [trial.outputs()[:_COMPARED_PICTURES] for trial in trials]
        if len(outputs) < 2:
            return np.ones(len(outputs))
        voters = [self.outputs.predict(own) for own in outputs[:_MOST_VOTERS]]
        agreements = [
            np.mean([self.metrics.score(self.compared_by, own, x) for k, x in enumerate(voters) if k != n])
            for n, own in enumerate(outputs)
        ]
        amounts = np.array([self.amounts(own).mean() for own in outputs]) + _NOTHING
        return np.array(agreements) + _MISSING * np.log(amounts / np.sort(amounts)[-2]).clip(max=0)

    def consensus(self, predictions: Sequence[Array], neighbours: Array) -> Array:
        """Return nothing more, since their merits hold their agreement already."""
        return np.zeros(len(predictions))

    def mixing(self, are_features: bool) -> Mixing:
        """A fine-tuned member brings a whole backbone, and has had a teacher already."""
        if not are_features:
            return Mixing(_SHARPNESS, mixes_baselines=True, most_networks=3)
        return Mixing(_SHARPNESS, student_on_pixels=0.5, mixes_baselines=True, most_networks=10)

    def _change(self, changed: float) -> str:
        return f"agrees with the baseline on the target at a mean {self.agreement_name} of {1 - changed:.1%}"
