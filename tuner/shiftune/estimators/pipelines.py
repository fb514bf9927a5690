"""Bringing `X_target` through the steps of a pipeline that `X` has passed.

scikit-learn hands it over as it was given, unless the pipeline has `transform_input`. A model would then
adapt to unscaled columns, and say nothing.
"""

import inspect
import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline

_FAR = 1.5  # about 3.5 deviations, or 4.5 times the spread


def _enclosing() -> list[Pipeline]:
    """The pipelines whose last step is being fitted, the outermost first. It may wrap the estimator."""
    owners, frame = {"fit": list[Pipeline](), "_fit": list[Pipeline]()}, inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in owners and isinstance(owner := frame.f_locals.get("self"), Pipeline):
            owners[frame.f_code.co_name].insert(0, owner)
    return [owner for owner in owners["fit"] if not any(owner is early for early in owners["_fit"])]


def through_pipeline(source: Any, target: Any) -> Any:
    """Unless it has plainly passed those steps already, as scikit-learn's own rule would have it."""
    moved = target
    try:
        for pipeline in _enclosing():
            if "X_target" not in (pipeline.transform_input or ()):
                for _, step in pipeline.steps[:-1]:
                    moved = step.transform(moved) if hasattr(step, "transform") else moved
    except (ValueError, TypeError, KeyError):
        if np.shape(target)[1:] != np.shape(source)[1:]:
            raise
    else:
        if moved is target or not _distance(source, target) + _FAR < _distance(source, moved):
            return moved
    warnings.warn(
        "X_target seems to have passed the pipeline's steps already, and is used as it is. To say that it "
        "has not, give the pipeline transform_input=['X_target'].",
        stacklevel=3,
    )
    return target


def _distance(source: Any, other: Any) -> float:
    """Between the columns' means and spreads."""
    try:
        ours, theirs = (np.asarray(x.toarray() if issparse(x) else x, float) for x in (source, other))
    except (ValueError, TypeError):
        return np.inf
    if ours.shape[1:] != theirs.shape[1:]:
        return np.inf
    spread, other_spread = (np.nanstd(x, axis=0) + 1e-9 for x in (ours, theirs))
    gaps = np.abs(np.nanmean(ours, axis=0) - np.nanmean(theirs, axis=0)) / spread
    return float(np.nanmean(np.log1p(gaps) + np.abs(np.log(other_spread / spread))))
