"""What to expect of a model on the target. These estimates suit any task whose scores run from 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass

from shiftune_models.arrays import Array
from shiftune_models.estimate import Estimate
from shiftune_models.tasks.evidence import Candidate, TargetSample, Validation
from shiftune_models.tasks.intervals import wilson
from shiftune_models.tasks.parts import Labels, Metrics, OutputFormat


@dataclass(frozen=True)
class Estimates:
    """These general estimates need target labels, and give None without them."""

    labels: Labels
    outputs: OutputFormat
    metrics: Metrics

    def from_validation(self, score: float, validation: Validation) -> Estimate:
        """Return Wilson's interval. The winner was chosen on these labels, so it flatters a little."""
        value = min(max(score, 0), 1)
        low, high = wilson(value, validation.worth)
        return rounded(validation.metric, value, low, high, validation.count)

    def on_target(
        self, outputs: Array, predictions: Array, finalists: Sequence[Candidate], sample: TargetSample
    ) -> Estimate | None:
        """Return the estimate of a model that gives these outputs, and these predictions under its rule."""
        if not sample.labels:
            return None
        score = self.metrics.primary(predictions[sample.rows], sample.truth)
        return self.from_validation(score, Validation(self.metrics.primary_name, len(sample.labels)))

    def after_drift(
        self, before: Estimate | None, certainty_before: float, certainty: Array, moved: float
    ) -> Estimate | None:
        """Return what to expect on new data, of which the share `moved` is unlike the target."""
        return None if moved else before

    def of_constant(self, metric: str, shares: Sequence[float]) -> float:
        """Return the figure of a model that always gives one answer, if the strata have these shares."""
        return 0.0

    def constant_warning(
        self, predictions: Array, estimate: Estimate, finalists: Sequence[Candidate], sample: TargetSample
    ) -> str | None:
        """Return a sentence if the labels show that these predictions are no better than a constant."""
        return None


def rounded(metric: str, value: float, low: float, high: float, labels: int) -> Estimate:
    return Estimate(metric, round(float(value), 4), round(float(low), 4), round(float(high), 4), labels)
