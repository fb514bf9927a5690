"""Items that are mappings, as Hugging Face's are. Each holds a sample and its label, or is a table's row."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from shiftune_models.errors import InputError

_LABEL_KEYS = ("label", "labels", "class", "target", "y")
_TRANSFORMED = "pixel_values"  # what a transform usually adds beside the picture


def parts_of(item: Any, dataset: Any) -> tuple[Any, ...]:
    """Return an item's sample, and then any label. A table's row is a sample as a whole."""
    if isinstance(item, pd.DataFrame):  # from with_format("pandas")
        (item,) = item.to_dict("records")
    if not isinstance(item, Mapping):
        return item if isinstance(item, tuple) else (item,)
    if is_row(item):
        return (item,)
    if "input_ids" in item:
        raise InputError("The data set holds tokens. Give its texts: each backbone has its own tokenizer.")
    label = _label_key(item, dataset)
    others = {key: _dimensions(value) for key, value in item.items() if key != label}
    keys = [key for key, count in others.items() if count > 1 or (count and len(others) == 1)]
    if not keys:
        return (item,)
    if len(keys) > 1 and _TRANSFORMED not in keys:
        raise InputError(f"The data set has several inputs: {', '.join(keys)}. Keep one, and its label.")
    sample = item[_TRANSFORMED if _TRANSFORMED in keys else keys[0]]
    return (sample,) if label is None else (sample, item[label])


def is_row(item: Mapping[str, Any]) -> bool:
    """Return whether it holds nothing but plain cells."""
    return not any(isinstance(value, Mapping) or _dimensions(value) for value in item.values())


def _dimensions(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + _dimensions(value[0]) if value else 1
    return 2 if hasattr(value, "getbands") else np.ndim(value)  # A picture need not be decoded for this.


def _label_key(keys: Collection[str], dataset: Any) -> str | None:
    usual = next((key for key in _LABEL_KEYS if key in keys), None)
    named = [] if usual else [key for key in _class_names(dataset) if key in keys]
    return named[0] if len(named) == 1 else usual


def _class_names(dataset: Any) -> dict[str, list[str]]:
    """Return the names by number, for each column of classes."""
    features = getattr(dataset, "features", None)
    columns = features.items() if isinstance(features, Mapping) else ()
    return {key: feature.names for key, feature in columns if hasattr(feature, "names")}


def label_names(dataset: Any) -> list[str]:
    """Return the names by number, for a data set whose items have several labels each."""
    features = getattr(dataset, "features", None)
    columns = features if isinstance(features, Mapping) else {}
    listing = columns.get(_label_key(columns, dataset))
    names = getattr(getattr(listing, "feature", None), "names", None) or getattr(dataset, "classes", ())
    return [*map(str, names)] if isinstance(names, list | tuple | np.ndarray) else []


def with_names(dataset: Any, values: list[Any], key: str | None = None) -> list[Any]:
    """Return a column of classes, by default the label, as names. One that a transform changes stays."""
    names = _class_names(dataset)
    key = key or _label_key(names, dataset)
    if key not in names:
        return values
    numbers = [_plain(value) for value in values]
    is_transformed = getattr(dataset, "format", {}).get("type") == "custom"
    if is_transformed and list(dataset.with_format(None)[key]) != numbers:
        return values
    by_number = dict(enumerate(names[key]))
    return [by_number.get(number) for number in numbers]  # -1 marks a gap.


def as_frame(dataset: Any, rows: list[Mapping[str, Any]]) -> pd.DataFrame:
    columns = {key: [_plain(row[key]) for row in rows] for key in rows[0]}
    return pd.DataFrame({key: with_names(dataset, values, key) for key, values in columns.items()})


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor | np.ndarray | np.generic) else value
