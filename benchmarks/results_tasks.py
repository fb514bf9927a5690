"""The rows of the results: one spec for each kind of data, and what has been published for each task."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import digits
from replay_tasks import OFFICE, subset

RESNET = "resnet50.a1_in1k"
DEVELOPED_ON = {("amazon", "webcam"), ("dslr", "amazon"), ("usps", "mnist"), ("mnist", "mnist_m")}
SEEN_BY_PROTOTYPES = {("mnist", "usps"), ("amazon", "dslr"), ("webcam", "amazon")}

# CDAN on a fine-tuned ResNet-50, as TLlib ran it: the best epoch, by target labels.
_CDAN_ON_OFFICE = {"a-w": 93.8, "d-w": 98.5, "w-d": 100, "a-d": 89.9, "d-a": 73.4, "w-a": 70.4}


@dataclass(frozen=True)
class Row:
    table: str
    source: str
    target: str
    published: str = ""
    backbone: str | None = None  # a frozen one, for photos
    method: str = ""  # none, for the default search

    def search_name(self, seed: int) -> str:
        return ".".join(filter(None, (self.table, f"{self.source}-{self.target}", self.method, str(seed))))

    @property
    def seeds(self) -> tuple[int, ...]:
        return (0, 1, 2) if self.backbone else (0,)

    @property
    def use(self) -> str:
        pair = self.source, self.target
        return "developed on" if pair in DEVELOPED_ON else "seen" if pair in SEEN_BY_PROTOTYPES else "new"

    def spec(self, data: Path, home: Path, seed: int) -> dict[str, Any]:
        spec: dict[str, Any] = {"name": self.search_name(seed), "search": {"seed": seed}}
        if self.method:
            spec["method"], spec["search"]["recipe"] = self.method, "published"
        if not self.backbone:
            return spec | {"data": digits(data, self.source, self.target)}
        part = "held_out" if self.table == "caltech" else "design"
        source, target = (str(subset(data, home, part, x, "balanced")) for x in (self.source, self.target))
        places = {"source": source, "target": target, "audit": target}
        return spec | {"data": places, "model": {"backbone": self.backbone, "frozen": True}}


def rows() -> list[Row]:
    """Those that the defaults were developed on come first."""
    coloured = "digits", "mnist", "mnist_m"
    found = [
        Row("digits", "usps", "mnist", "DANN 95.2; SHOT 98.4"),
        Row("digits", "mnist", "usps", "DANN 91.7; SHOT 98.0"),
        Row(*coloured, "DANN 76.7; DSN 83.2"),
        Row(*coloured, "76.7", method="dann"),
        Row(*coloured, "83.2", method="dsn"),
    ]
    for source, target in itertools.permutations(OFFICE, 2):
        published = f"CDAN {_CDAN_ON_OFFICE[f'{source[0]}-{target[0]}']}"
        found += [Row("office-resnet", source, target, published, RESNET)]
    pairs = itertools.permutations((*OFFICE, "caltech"), 2)
    found += [Row("caltech", source, target, backbone=RESNET) for source, target in pairs]
    return sorted(found, key=lambda row: row.use != "developed on")
