"""Small data in which a sample may have several labels, or none."""

import numpy as np
import pandas as pd

NAMES = ("bent", "leaking", "worn out")


def faults(count, seed, shifted=False):
    """Return a table of readings, and its flags. Each fault raises two of them. Shifted ones read high."""
    random = np.random.default_rng(seed)
    flags = (random.random((count, len(NAMES))) < [0.45, 0.3, 0.2]).astype(int)
    values = 2 * np.tile(flags, 2) + random.normal(size=(count, 2 * len(NAMES))) + 2 * shifted
    return pd.DataFrame(values.round(3)).add_prefix("sensor_"), flags


def names_in(flags):
    return [[name for name, flag in zip(NAMES, row, strict=True) if flag] for row in flags]


def cells(flags, separator=";"):
    return [separator.join(names) for names in names_in(flags)]


def write_faults(folder, count=300):
    """Return the paths of a source, a target without labels, and that target with them."""
    (source, flags), (target, truth) = faults(count, 0), faults(count, 1, shifted=True)
    tables = {
        "source": source.assign(label=cells(flags)),
        "target": target,
        "test": target.assign(label=cells(truth)),
    }
    for role, table in tables.items():
        table.to_csv(folder / f"{role}.csv", index=False)
    return {role: str(folder / f"{role}.csv") for role in tables}
