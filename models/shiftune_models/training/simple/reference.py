"""What the source's relation says of a table's target. Trials are scored by their distance from it."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.data.domains import Labelled
from shiftune_models.methods.simple import Trees
from shiftune_models.tasks.evidence import Overlap, Reference
from shiftune_models.tasks.strata import or_ones
from shiftune_models.training.simple.extrapolation import LINE, MOST_ROWS, check_edge, fit_regressor
from shiftune_models.training.simple.heads import Rows
from shiftune_models.training.simple.views import Viewer
from shiftune_models.validation.shift import BROKEN, is_miscalibrated, strain

_TREES = Trees.Settings(rounds=100)


def with_reference(
    overlap: Overlap,
    source: Labelled,
    open_array: OpenArray,
    held_out: Array,
    target: Array,
    extrapolates: bool = True,
) -> Overlap:
    """Return the overlap with the reference's predictions for these samples.

    The shift is taken to be real, except for what the inputs alone show to be an effect on the measurements.
    """
    amounts = source.task.amounts
    if not amounts:
        return overlap
    rows = source.training_rows[:MOST_ROWS]
    viewer = Viewer(open_array(source.digest)[rows], target, are_features=False)
    weights = or_ones(source.weights, source.labels)[rows]
    known = Rows(viewer.plain(viewer.source), source.labels[rows], weights / weights.mean())
    with threadpool_limits(1):
        view = viewer.adjusted()
        is_mended = _mends_ties(known.seen, viewer.plain(target), view(target))
        if not is_mended:
            view = viewer.standardised() if is_miscalibrated(viewer.source, target) else viewer.plain
        seen = view(target)
        edge = check_edge(known, seen, amounts.origin(known.labels)) if extrapolates else None
        forms = [edge.form] if edge and edge.form else [None, LINE]
        models = [fit_regressor(known, seen, form, _TREES) for form in forms]
    ours, theirs = (np.mean([model(x) for model in models], axis=0) for x in (viewer.plain(held_out), seen))
    reference = Reference(ours, theirs, is_mended=is_mended, is_backed=view is not viewer.plain)
    if not (edge and edge.form):
        return replace(overlap, reference=reference)
    outside = float(np.mean(edge.widening.squared_distances(seen) > 0))
    reference = replace(reference, errors=edge.noise * np.exp(edge.widening(seen)), is_backed=True)
    return replace(overlap, unseen=max(overlap.unseen, outside), reference=reference)


def _mends_ties(source: Array, before: Array, after: Array) -> bool:
    """Return whether a view restores ties between the source's columns that the target had broken."""
    return not np.array_equal(before, after) and strain(source, after) <= BROKEN < strain(source, before)
