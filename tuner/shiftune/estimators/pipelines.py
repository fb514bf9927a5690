"""Bringing `X_target` through the steps of a pipeline that `X` has passed.

scikit-learn hands it over as it was given, unless the pipeline has `transform_input`. A model would then
adapt to unscaled columns, and say nothing.
"""

import inspect
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline


def _enclosing(estimator: Any) -> list[Pipeline]:
    """The pipelines that are fitting it as their last step, the outermost first."""
    found, frame = list[Pipeline](), inspect.currentframe()
    while frame := frame and frame.f_back:
        owner = frame.f_locals.get("self") if frame.f_code.co_name in ("fit", "fit_predict") else None
        if isinstance(owner, Pipeline) and owner.steps[-1][1] is (found[0] if found else estimator):
            found.insert(0, owner)
    return found


def through_pipeline(estimator: Any, source: Any, target: Any) -> Any:
    """A caller may have transformed it already, so it is kept in whichever form is more like `source`."""
    moved = target
    try:
        for pipeline in _enclosing(estimator):
            if "X_target" not in (pipeline.transform_input or ()):
                for _, step in pipeline.steps[:-1]:
                    moved = step.transform(moved) if hasattr(step, "transform") else moved
    except (ValueError, TypeError, KeyError):
        if np.shape(target)[1:] == np.shape(source)[1:]:
            return target
        raise
    return target if moved is target or _distance(source, target) < _distance(source, moved) else moved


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
