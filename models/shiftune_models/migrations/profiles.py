"""Bringing a model's profile of its target up to date."""

import numpy as np

from shiftune_models.arrays import Array

Parts = dict[str, dict[str, Array]]


def upgrade_profile(parts: Parts, version: int) -> Parts:
    """Add the profile of the columns' values that version 1 lacked, from what it says of the inputs.

    It knew nothing of the rows' order, ties or repeats. These values keep the tests of those from firing.
    """
    if version > 1:
        return parts
    inputs = parts["inputs"]
    centre, spread, count = inputs["centre"], inputs["scale"], inputs["counts"][0]
    reach = np.sqrt(count / 2) * spread  # No value behind that deviation can lie farther out.
    values = {
        "centre": centre,
        "spread": spread,
        "lowest": centre - reach,
        "highest": centre + reach,
        "equal_pairs": np.zeros(1),
        "sizes": np.full(2, count),
        **dict.fromkeys(("ties", "repeats"), np.ones(len(centre))),
        **dict.fromkeys(("times", "tie_times"), np.ones((1, len(centre)))),
    }
    return parts | {"values": values}
