"""The configs that a portfolio is chosen from, for each kind of input."""

import random
from itertools import product

from shiftune.engine.plan import Plan
from shiftune.specs.space import BACKBONE, Dimension
from shiftune_models.configuration.settings import Choice, Start, Value

SIMPLE: dict[str, list[Start]] = {
    "series": [
        ("linear", {"view": view, "pseudo_labels": guesses, "penalty": penalty})
        for view in ("plain", "standardised", "rebalanced")
        for guesses in (True, False)
        for penalty in (1.0, 30.0)
        if guesses or view != "plain"
    ]
    + [("propagation", {"view": view}) for view in ("standardised", "rebalanced")],
    "text": [
        *(("tfidf", {"pseudo_labels": True, "penalty": penalty}) for penalty in (0.1, 0.02)),
        *(
            (method, {"view": view, "penalty": penalty, **own})
            for view in ("rebalanced", "standardised")
            for penalty in (100.0, 10.0, 1.0)
            for method, own in (("linear", {"pseudo_labels": True}), ("propagation", {"neighbours": 8}))
        ),
    ],
    "photos": [
        (method, {"view": view, **own})
        for view in ("rebalanced", "standardised")
        for method, own in (
            ("propagation", {"neighbours": 3}),
            ("propagation", {"neighbours": 8}),
            ("discriminant", {}),
            ("centroid", {"pseudo_labels": True}),
            ("linear", {"pseudo_labels": True}),
            ("linear", {"pseudo_labels": True, "penalty": 30.0}),
            ("linear", {"penalty": 30.0}),
        )
    ],
}


def networks(plan: Plan, count: int) -> list[Start]:
    """Return random draws, the same for every task of a kind. Each keeps its own `sampling` and backbones."""

    def draw(number: int) -> Start:
        drawn: dict[str, Value] = {}

        def suggest(key: str, values: Dimension) -> Value:
            share = random.Random(f"0 {number} {key}").random()
            if isinstance(values, Choice):
                value = values.options[int(share * len(values.options))]
            elif values.log:
                value = float(f"{values.low * (values.high / values.low) ** share:.2g}")
            else:
                value = float(f"{values.low + (values.high - values.low) * share:.2g}")
            return drawn.setdefault(key.rpartition(".")[2], value)

        method = plan.space.sample(suggest).method
        return method, {x: drawn[x] for x in drawn if x not in ("method", "sampling", BACKBONE)}

    return [*map(draw, range(count))]


def pool(kind: str, plan: Plan) -> list[Start]:
    """Return what a portfolio is chosen from, after the trial that every search starts with.

    Greedy choice from all of SIMPLE suited the data sets that it saw, and did harm on those left out.
    """
    if kind == "photos":
        return [*SIMPLE[kind], *((method, {}) for method in plan.space.methods[1:]), *networks(plan, 3)]
    views = ("standardised", True), ("standardised", False), ("rebalanced", False)
    simple = [("linear", {"view": view, "pseudo_labels": x, "penalty": 1.0}) for view, x in views]
    _, *augmented = product(("dann", "cdan", "mcc"), ("jitter", "sensor", "sensor_tilt"))
    return simple + [(method, {"augmentation": name}) for method, name in augmented]
