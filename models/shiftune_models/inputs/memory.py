"""Data that a Python program holds. It is saved, so that a config can name it and a search can go on."""

import csv
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, DataConfig, Places
from shiftune_models.data.draws import MARK, hold
from shiftune_models.data.rows import ROW_COLUMN
from shiftune_models.data.store import write_array
from shiftune_models.errors import InputError, first_words, warn_once
from shiftune_models.inputs import KINDS, kind_of
from shiftune_models.inputs.datasets import each_item, fixed_draw, is_random, named_labels
from shiftune_models.inputs.records import as_frame, is_row, label_names, parts_of, with_names
from shiftune_models.io.array_files import WEIGHTS
from shiftune_models.io.files import staged
from shiftune_models.io.label_sets import as_cells, is_flat_list
from shiftune_models.io.other_labels import refuse_other_label, refuse_other_labels
from shiftune_models.io.sheets import typed_sheet

MANIFEST = "images.csv"


def kept_places(data: Any, role: str, folder: Path, config: Config) -> Places:
    """Return paths to the data. Paths stay as they are, and other data is saved in `folder`."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, list | tuple) and data and all(isinstance(x, str | os.PathLike) for x in data):
        places = tuple(map(os.fspath, data))
        if not config.data.text_column or all(map(_is_like_a_place, places)):
            return places
    return str(save_data(data, role, folder, config))


def _is_like_a_place(text: str) -> bool:
    """Return whether it looks like a path, and not like a text to read."""
    exists = os.path.exists(text)  # noqa: PTH110  # no error for a long name
    return exists or bool(re.fullmatch(r"\S*[/\\]\S*|.*\w\.[a-z]{2,7}", text))


def save_data(data: Any, role: str, folder: Path, config: Config | None = None) -> Path:
    """Save a data frame, an array, a pair (x, y), or a Dataset or list, under the hash of its content."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        scratch = Path(temporary, role)
        scratch.mkdir()
        name = write_data(data, role, scratch, config).relative_to(scratch)
        digest = hashlib.sha256()
        for file in sorted(scratch.iterdir()):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        kept = folder / f"{role}-{digest.hexdigest()[:16]}"
        if not kept.exists():
            with staged(kept) as place:
                scratch.rename(place)
    hold(kept, data[0] if isinstance(data, tuple) else data)
    return kept / name


def write_data(data: Any, role: str, scratch: Path, config: Config | None) -> Path:
    """Write data into an empty folder that need not outlast a crash, and return what to open."""
    keys = config.data if config else DataConfig()
    given = data
    try:
        for kind in [kind_of(config.model)] if config else KINDS.values():
            name = kind.memory.save(given, role, scratch, keys if config else None)
            if name:
                return scratch / name
            given = kind.memory.from_memory(given, keys)
        label_column = "label" if keys.flag_columns() else keys.first_label or "label"
        return scratch / _write(given, scratch, role, label_column)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise InputError(
            f"Cannot read the {role} data, a {type(data).__name__} ({first_words(error)}). Give a path, "
            "a data frame, an array, a pair (x, y), or a Dataset of samples or of (sample, label) pairs."
        ) from error


def _write(data: Any, folder: Path, role: str, label_column: str) -> str:
    """Return the name to open within the folder."""
    x, y, *weights = data if isinstance(data, tuple) else (data, None)
    if weights and (len(weights) > 1 or not isinstance(x, np.ndarray | torch.Tensor)):
        raise TypeError("only an array may come with weights, as (x, y, weights)")
    with_labels = role not in ("target", "input")
    if with_labels and y is not None:
        y = as_cells(y)
        refuse_other_labels(y, f"The {role} data")
    if not isinstance(x, np.ndarray | torch.Tensor | pd.DataFrame):
        x, paired = _items(x, folder, role, with_labels)
        y = paired if y is None else y
    if isinstance(x, pd.DataFrame):
        frame = x.assign(**{label_column: as_array(y)}) if with_labels and y is not None else x
        typed_sheet(frame, Path("The data frame")).cells.to_parquet(folder / "table.parquet", index=False)
        return "table.parquet"
    labels = as_array(y) if with_labels and y is not None else None
    if labels is not None and labels.dtype == object:
        labels = np.where(pd.isna(labels), "", labels)
    if isinstance(x, list) and isinstance(x[0], str):
        with (folder / MANIFEST).open("w", encoding="utf-8", newline="") as stream:
            names = [""] * len(x) if labels is None else labels.tolist()
            rows = zip(x, range(len(x)), names, strict=True)
            csv.writer(stream).writerows([("path", ROW_COLUMN, "label"), *rows])
        return MANIFEST
    write_array(folder / "x.npy", as_array(x))
    if labels is not None:
        write_array(folder / "y.npy", labels.astype(str) if labels.dtype == object else labels)
    if with_labels and weights:
        write_array(folder / f"{WEIGHTS}.npy", as_array(weights[0]))
    return ""


def _items(dataset: Any, folder: Path, role: str, with_labels: bool) -> tuple[Any, list[Any] | None]:
    """Return the samples and any labels. A sample that no array can hold is saved, and its name returned."""
    samples: list[Any] = []
    labels: list[Array] = []
    is_drawn = is_random(dataset, role)
    for item in fixed_draw(dataset, role, with_labels) if is_drawn else each_item(dataset, role):
        if isinstance(item, Mapping) and not is_row(item):
            refuse_other_label(item, f"The {role} data")
        sample, *rest = parts_of(item, dataset)
        for label in rest[:with_labels]:
            if not is_flat_list(label):
                refuse_other_label(label, f"The {role} data")
        if not samples and isinstance(sample, str | os.PathLike) and _is_like_a_place(os.fspath(sample)):
            raise TypeError("paths go in a list file")
        samples.append(_kept(sample, folder / str(len(samples))))
        labels += (as_array(sorted(x) if isinstance(x, Set) else x) for x in rest[:with_labels])
    named = _named(dataset, labels, role) if labels else None
    if samples and isinstance(samples[0], Mapping):
        if is_drawn:
            warn_once(f"The {role} data is a table or texts, so one fixed draw of its transforms is used.")
        return as_frame(dataset, samples), named
    if is_drawn:
        (folder / MARK).touch()
    return samples, named


def _named(dataset: Any, labels: list[Array], role: str) -> list[Any]:
    """Return the items' labels, by their names where the data set has those."""
    cells = as_cells(labels, label_names(dataset))
    if cells is not labels:
        return list(cells)
    refuse_other_labels(labels, f"The {role} data")
    return with_names(dataset, named_labels(dataset, labels))


def _kept(sample: Any, stem: Path) -> Any:
    """Return a table's row, the name of a file, or an array."""
    if isinstance(sample, str):
        return {"text": sample}
    if isinstance(sample, Mapping):
        return sample
    files = (kind.memory.save_sample(sample, stem) for kind in KINDS.values())
    return next(filter(None, files), None) or as_array(sample)


def as_array(values: Any) -> Array:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
