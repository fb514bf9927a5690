"""Bringing `X_target` through the steps of a pipeline that `X` has passed.

scikit-learn hands it over as it was given, unless the pipeline has `transform_input`. A model would then
adapt to unscaled columns, and say nothing.
"""

import inspect
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline


class PipelineStep(BaseEstimator):
    """This estimator finds the pipelines that it ends."""

    def __sklearn_clone__(self) -> Self:
        """A grid search may fit the clone in another process, where the pipelines are not to be seen."""
        clone = super().__sklearn_clone__()
        pipelines = self._pipelines()
        if pipelines:
            clone._cloned_within = pipelines
        return clone

    def _pipelines(self) -> list[Pipeline]:
        """Return those whose last step is being fitted, the outermost first."""
        fitting: list[Pipeline] = []
        early: list[Pipeline] = []  # These are still fitting their earlier steps.
        frame = inspect.currentframe()
        while frame:
            found = {"fit": fitting, "_fit": early}.get(frame.f_code.co_name)
            if found is not None and isinstance(frame.f_locals.get("self"), Pipeline):
                found.insert(0, frame.f_locals["self"])
            frame = frame.f_back
        every = dict.fromkeys([*getattr(self, "_cloned_within", ()), *fitting])
        return [pipeline for pipeline in every if pipeline not in early]

    def _through_pipelines(self, target: Any) -> Any:
        pipelines = self._pipelines()
        self.__dict__.pop("_cloned_within", None)  # they have nothing to do with a later fit
        steps = list[Any]()
        for pipeline in pipelines:
            own = [step for _, step in pipeline.steps[:-1] if hasattr(step, "transform")]
            if not self._is_transformed_by(pipeline):
                steps += own
            elif steps and own:
                raise ValueError(
                    "An inner pipeline has transformed X_target before the pipeline around it. Give both "
                    "transform_input=['X_target'], or neither."
                )
        for step in steps:
            target = step.transform(target)
        return target

    def _is_transformed_by(self, pipeline: Pipeline) -> bool:
        """scikit-learn goes by the name under which the last step takes it. A wrapper takes its alias."""
        alias = self.get_metadata_routing().fit.requests["X_target"]
        is_wrapped = not isinstance(pipeline.steps[-1][1], PipelineStep)
        name = alias if is_wrapped and isinstance(alias, str) else "X_target"
        return name in (pipeline.transform_input or ())
