"""Numbers that were labelled for being high, or for being low. They look like a shift of the label."""

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.intervals import placements

_LEAST_SHARE = 0.3
_FLUKE = 3  # So many standard errors from a random sample are taken as no fluke.


def one_sided_share(labels: Array, answers: Array, all_answers: Array, sizes: Array) -> float:
    """Return the share of the target that such labels miss, or 0 if they may come from all of its range.

    A model's `answers` for their rows lie at one end of all of its answers, which a shift would not cause,
    and every label lies on that side of the middle answer.
    """
    lean = 2 * float(placements(answers, all_answers, sizes).mean()) - 1
    is_aside = (np.sign(placements(labels, all_answers, sizes) - 0.5) == np.sign(lean)).all()
    return abs(lean) if is_aside and abs(lean) > max(_LEAST_SHARE, _FLUKE / np.sqrt(3 * len(labels))) else 0.0
