"""The tasks on which the pick, the verdict and the estimate are judged."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay_tasks import PHOTO_PAIRS, subset

TABLES = {
    "design": {
        "gas_drift": [("b1", "b3"), ("b1", "b6"), ("b2", "b8"), ("b6", "b9")],
        "electricity": [("p1", "p4"), ("p3", "p5")],
        "adult": [("male", "female"), ("us", "non_us")],
    },
    "held_out": {
        "mushroom": [("enlarging", "tapering"), ("tapering", "enlarging")],
        "weather": [("d1", "d5")],
        "bank": [("early", "late")],
    },
}


@dataclass(frozen=True)
class Task:
    part: str  # design or held_out
    data: str  # office, elpv, or a folder of tables
    source: str
    target: str
    kind: str  # table, cells, balanced, skewed, missing or unknown

    @property
    def name(self) -> str:
        return f"{self.part}.{self.kind}.{self.data}.{self.source}-{self.target}"

    def spec(self, data: Path, home: Path) -> dict[str, Any]:
        backbone = "resnet18.a1_in1k" if self.data == "elpv" else "facebook/dinov2-small"
        if self.kind == "table":
            paths = [data / "tables" / self.data / f"{name}.csv" for name in (self.source, self.target)]
        elif self.kind == "cells":
            paths = [data / "elpv" / name for name in (self.source, self.target)]
        else:
            kinds = ("missing", "balanced") if self.kind == "unknown" else ("balanced", self.kind)
            domains = zip((self.source, self.target), kinds, strict=True)
            paths = [subset(data, home, self.part, domain, kind) for domain, kind in domains]
        model = {} if self.kind == "table" else {"backbone": backbone, "frozen": True}
        return {
            "name": "picks",
            "data": {
                "source": str(paths[0]),
                "target": str(paths[1]),
                "unknown_classes": self.kind == "unknown",
            },
            "model": model,
        }


def tasks() -> list[Task]:
    tables = [
        (part, name, *pair) for part, sets in TABLES.items() for name, own in sets.items() for pair in own
    ]
    photos = [(part, "office", *pair) for part, pairs in PHOTO_PAIRS.items() for pair in pairs]
    return [
        *(Task(*each, "table") for each in tables),
        Task("held_out", "elpv", "mono", "poly", "cells"),
        Task("held_out", "elpv", "poly", "mono", "cells"),
        *(Task(*each, kind) for kind in ("balanced", "skewed", "missing", "unknown") for each in photos),
    ]
