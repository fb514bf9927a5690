"""The reversal coefficient and the learning rate, as functions of progress in [0, 1]."""

import math
from collections.abc import Callable

from shiftune_models.errors import unknown_name

ALPHA_CURVE = "alpha"  # the name under which reports log it

ALPHA_SCHEDULES: dict[str, Callable[[float], float]] = {
    "sigmoid": lambda t: 2 / (1 + math.exp(-10 * t)) - 1,  # Ganin et al.
    "linear": lambda t: t,
    "cosine": lambda t: (1 - math.cos(math.pi * t)) / 2,
    "constant": lambda t: 1.0,
}

LR_SCHEDULES: dict[str, Callable[[float], float]] = {
    "inverse": lambda t: (1 + 10 * t) ** -0.75,  # Ganin et al.
    "cosine": lambda t: (1 + math.cos(math.pi * t)) / 2,
    "constant": lambda t: 1.0,
}


def alpha_at(progress: float, ceiling: float = 1.0, schedule: str = "sigmoid", warmup: float = 0.0) -> float:
    """Return alpha, which is 0 for the first `warmup` share of the run, and then rises to `ceiling`.

    >>> alpha_at(0.5, 2.0, "linear", 0.0)
    1.0
    """
    if schedule not in ALPHA_SCHEDULES:
        raise unknown_name("alpha_schedule", schedule, ALPHA_SCHEDULES)
    if progress < warmup or warmup >= 1:
        return 0.0
    return ceiling * ALPHA_SCHEDULES[schedule](min((progress - warmup) / (1 - warmup), 1.0))


def lr_at(progress: float, initial: float, schedule: str = "inverse") -> float:
    """Return the learning rate at a `progress` from 0 to 1.

    >>> lr_at(0.5, 0.01, "cosine")
    0.005
    """
    if schedule not in LR_SCHEDULES:
        raise unknown_name("lr_schedule", schedule, LR_SCHEDULES)
    return initial * LR_SCHEDULES[schedule](progress)
