"""Learns which faults a pump has at one plant, and adapts to another whose sensors are set otherwise."""

import numpy as np
import pandas as pd

from shiftune import ShiftClassifier, evaluate

FAULTS = ["bearing", "leak", "overheating"]
random = np.random.default_rng(0)


def plant(count: int, gain: float, offset: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the readings, and a column of 0 and 1 for each fault. A fault raises two of the sensors."""
    faults = (random.random((count, 3)) < [0.3, 0.2, 0.1]).astype(int)
    readings = gain * (2.5 * np.tile(faults, 2) + random.normal(size=(count, 6))) + offset
    return pd.DataFrame(readings.round(2)).add_prefix("sensor_"), pd.DataFrame(faults, columns=FAULTS)


(old, old_faults), (new, new_faults) = plant(600, 1, 0), plant(400, 1.5, 2)
new.to_csv("new_plant.csv", index=False)

# Leave out `trials` and `steps` for a full search.
classifier = ShiftClassifier(trials=6, steps=100).fit(old, old_faults, X_target=new)
classifier.model_.save("model")
print(evaluate("model", (new, new_faults)))
