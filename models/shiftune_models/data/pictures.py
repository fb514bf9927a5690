"""What a method shows of itself, as arrays. The search draws them and stores them as artifacts."""

from dataclasses import dataclass

from shiftune_models.arrays import Array


@dataclass(frozen=True)
class Grid:
    rows: dict[str, Array]  # by caption; each holds a few images (N, C, H, W)


@dataclass(frozen=True)
class HeatMap:
    values: Array
    rows: list[str]
    columns: list[str]
    title: str


Picture = Grid | HeatMap
