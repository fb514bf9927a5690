"""Writes pump readings from two plants. One pump in 51 is failing, and the new plant's sensors read high."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)


def readings(count: int, drift: float) -> pd.DataFrame:
    is_failing = random.permutation(count) % 51 == 0
    wear = random.normal(size=(3, count)) + 2.5 * is_failing + drift
    return pd.DataFrame(
        {
            "pump_id": [f"P{number:04}" for number in range(count)],
            "temperature": (60 + 4 * wear[0]).round(1),
            "vibration": (2 + 0.3 * wear[1]).round(2),
            "current": np.where(random.random(count) < 0.05, np.nan, 12 + wear[2]).round(1),
            "maker": random.choice(["A", "B", "C"], count),
            "state": np.where(is_failing, "failing", "sound"),
        }
    )


readings(5100, 0).to_csv("old_plant.csv", index=False)
new = readings(2550, 0.8)
new.drop(columns="state").to_csv("new_plant.csv", index=False)
new.to_csv("new_plant_answers.csv", index=False)
