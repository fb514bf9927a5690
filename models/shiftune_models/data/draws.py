"""Data sets with random transforms. One draw of them is saved, and the data set stays with the program."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError

MARK = "has_random_transforms"  # an empty file beside the saved draw
_held = weakref.WeakValueDictionary[str, Any]()  # by the name of the draw's folder, which is its hash


@dataclass(frozen=True)
class Draws:
    dataset: Any  # None unless this program was given it
    items: Array  # its index for each stored row


def hold(folder: Path, dataset: Any) -> None:
    """Note the data set that a folder was saved from, for as long as the program keeps it."""
    if (folder / MARK).exists():
        _held[folder.name] = dataset


def draws_of(samples: Samples, order: Array, model: ModelConfig) -> Draws | None:
    """Return what gives further draws of these samples, as stored in this order, if they are a draw."""
    if model.has_encoder:  # Its features are computed once.
        return None
    folder = _marked_folder(samples.path)
    return Draws(_held.get(folder.name), np.array(samples.ids, int)[order]) if folder else None


def refuse_draw(place: Path, cure: str) -> None:
    """Refuse a saved draw, where training on it would leave the transforms out."""
    if _marked_folder(place):
        raise InputError(f"The data set has random transforms, which would be left out. {cure}")


def _marked_folder(place: Path) -> Path | None:
    found = (folder for folder in (place, place.parent) if os.path.exists(folder / MARK))  # noqa: PTH110
    return next(found, None)  # Unlike Path.exists, this gives no error for a long name.
