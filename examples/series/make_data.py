"""Writes two machines' vibration, a row every millisecond. The new one's sensor is offset and louder."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
PITCHES = {"sound": 0.3, "loose": 0.7, "worn": 1.4}


def recording(number: int, gain: float, offset: float) -> pd.DataFrame:
    state, steps = list(PITCHES)[number % 3], np.arange(640)
    wave = np.sin(PITCHES[state] * steps + random.uniform(0, 7, (2, 1))) + random.normal(0, 0.4, (2, 640))
    x, y = (gain * wave + offset).round(3)
    return pd.DataFrame({"run": f"R{number}", "ms": steps, "x": x, "y": y, "state": state})


pd.concat(recording(number, 1, 0) for number in range(24)).to_csv("old_machine.csv", index=False)
new = pd.concat(recording(number, 1.6, 0.8) for number in range(12))
new.drop(columns="state").to_csv("new_machine.csv", index=False)
new.to_csv("new_machine_answers.csv", index=False)
