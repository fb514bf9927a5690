"""Writes a building's use of energy in a mild year, and in a colder one."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)


def hours(count: int, warmth: float) -> pd.DataFrame:
    outside, people = random.normal(warmth, 6, count).round(1), random.poisson(40, count)
    day = random.choice(["workday", "weekend"], count, p=[5 / 7, 2 / 7])
    usual = 30 + 4 * np.maximum(16 - outside, 0) + people * np.where(day == "workday", 1.5, 0.5)
    energy = (usual * random.lognormal(0, 0.08, count)).round(1)
    return pd.DataFrame({"outside": outside, "people": people, "day": day, "kwh": energy})


hours(2000, 14).to_csv("mild_year.csv", index=False)
cold = hours(1000, 9)
cold.drop(columns="kwh").to_csv("cold_year.csv", index=False)
cold.to_csv("cold_year_answers.csv", index=False)
