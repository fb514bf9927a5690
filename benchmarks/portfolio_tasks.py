"""The tasks that the portfolio is chosen and judged on, and the configs that it is chosen from."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay_tasks import subset
from shiftune.engine.plan import Plan
from shiftune.specs.space import BACKBONE, Dimension
from shiftune_models.configuration.settings import Choice, Start, Value

PAIRS = {
    "tables/gas_drift": ["b1 b3", "b1 b6", "b2 b8", "b6 b9"],
    "tables/electricity": ["p1 p4", "p3 p5"],
    "tables/adult": ["male female"],
    "tables/mushroom": ["enlarging tapering", "tapering enlarging"],
    "tables/weather": ["d1 d5"],
    "regression/bike": ["summer winter"],
    "regression/cmapss": ["FD001 FD002", "FD001 FD003"],
    "regression/beijing_air": ["dongsi dingling"],
    "series/har": ["s9 s18"],
    "series/wisdm": ["s7 s18", "s35 s31"],
    "series/cwru": ["load0 load3"],
    "text/spam": ["sms youtube", "youtube sms"],
    "photos/office31": ["amazon webcam", "dslr amazon", "amazon webcam_skewed", "dslr amazon_missing"],
    "photos/elpv": ["mono poly", "poly mono"],
}


@dataclass(frozen=True)
class Task:
    kind: str
    data: str
    source: str
    target: str
    backbone: str = ""  # in place of the default

    @property
    def name(self) -> str:
        name = f"{self.kind}.{self.data}.{self.source}-{self.target}"
        return f"{name}.{self.backbone}" if self.backbone else name

    def spec(self, data: Path, home: Path) -> dict[str, Any]:
        def place(domain: str) -> str:
            if self.data == "office31":
                name, _, kind = domain.partition("_")
                return str(subset(data, home, "design", name, kind or "balanced"))
            folder = data / self.data if self.kind == "photos" else data / self.kind / self.data
            return str(next(path for path in folder.iterdir() if path.stem == domain))

        spec = {"name": "portfolio", "data": {"source": place(self.source), "target": place(self.target)}}
        return spec | ({"model": {"backbone": self.backbone, "frozen": True}} if self.backbone else {})


TASKS = [Task(*name.split("/"), *pair.split()) for name, pairs in PAIRS.items() for pair in pairs]
# The default backbones and the classes' names leave little for a learner to do.
TASKS += [Task("photos", "office31", *x.split(), "resnet50.a1_in1k") for x in PAIRS["photos/office31"][:2]]

_VIEWS = ("standardised", "rebalanced", "coral")
SIMPLE: dict[str, list[Start]] = {
    "tables": [
        *(("linear", {"view": view}) for view in (*_VIEWS, "weighted", "invariant")),
        *(("trees", {"view": view, "splits": x}) for view in _VIEWS for x in ("best", "random")),
        *(("trees", {"view": view}) for view in ("weighted", "invariant")),
        *(("linear", {"view": view, "pseudo_labels": True}) for view in ("plain", *_VIEWS)),
    ],
    "regression": [
        *(
            ("trees", {"view": view, "link": link, "splits": splits, "rounds": rounds})
            for view in ("adjusted", "weighted", "standardised")
            for link in ("log", "plain")
            for splits, rounds in (("random", 400), ("best", 200))
        ),
        *(("linear", {"view": view}) for view in ("adjusted", "standardised")),
        ("trees", {"view": "invariant", "link": "log", "rounds": 200}),
    ],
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


def networks(plan: Plan, count: int, seed: int = 0) -> list[Start]:
    """Random draws, the same for every task of a kind. Each task keeps its own `sampling` and backbones."""

    def draw(number: int) -> Start:
        drawn: dict[str, Value] = {}

        def suggest(key: str, values: Dimension) -> Value:
            share = random.Random(f"{seed} {number} {key}").random()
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


# Greedy choice from all of SIMPLE suited the data sets that it saw, and did harm on those left out.
_POOLS: dict[str, list[Start]] = {
    "tables": [
        start
        for start in SIMPLE["tables"]
        if start[1]
        not in ({"view": "rebalanced", "pseudo_labels": True}, {"view": "coral", "pseudo_labels": True})
        and start != ("linear", {"view": "invariant"})
    ],
    "regression": [
        start
        for start in SIMPLE["regression"]
        if start[1].get("link") != "plain" or start[1]["view"] == "adjusted"
    ],
    "series": [
        *(
            ("linear", {"view": view, "pseudo_labels": guesses, "penalty": 1.0})
            for view, guesses in (("standardised", True), ("standardised", False), ("rebalanced", False))
        ),
        *(
            (method, {"augmentation": name})
            for method in ("dann", "cdan", "mcc")
            for name in ("jitter", "sensor", "sensor_tilt")
            if (method, name) != ("dann", "jitter")
        ),
    ],
}


def pool(kind: str, plan: Plan) -> list[Start]:
    """What a portfolio is chosen from, after the trial that every search starts with."""
    if kind == "photos":
        return [*SIMPLE[kind], *((method, {}) for method in plan.space.methods[1:]), *networks(plan, 3)]
    return _POOLS.get(kind, SIMPLE[kind])
