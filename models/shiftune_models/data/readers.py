"""Choosing the reader for a place."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftune_models.config import Column, DataConfig, each_place
from shiftune_models.data.arrays import open_arrays
from shiftune_models.data.columns import fit_columns
from shiftune_models.data.folders import IMAGE_SUFFIXES, ImageFolder
from shiftune_models.data.lists import LIST_SUFFIXES, read_list
from shiftune_models.data.public import PUBLIC, SCHEME, open_public
from shiftune_models.data.samples import Joined, Samples
from shiftune_models.data.sheets import SHEET_SUFFIXES, Sheet, read_pages, read_sheet
from shiftune_models.data.tables import Manifest, Table, image_column, label_name
from shiftune_models.errors import InputError
from shiftune_models.files import PathLike
from shiftune_models.remote import downloaded, is_uri

_PLAIN = DataConfig()
_KINDS = "Give a folder of images, a list of them, a .csv, .tsv, .xlsx or .parquet table, or an .npz or .npy."


def _locate(place: PathLike, role: str) -> Path:
    path = downloaded(str(place), role) if is_uri(place) else Path(os.path.expanduser(place))
    if not path.exists():
        name = path.name.lower()
        cure = f"For torchvision's, give {SCHEME}{name}." if name in PUBLIC else _KINDS
        raise InputError(f"The {role} data {path} does not exist. {cure}")
    return path


def read_place(place: PathLike, role: str, data: DataConfig) -> Samples | Sheet:
    """A sheet of measurements is not samples until it is known how its columns are encoded."""
    if str(place).lower().startswith(SCHEME):
        return open_public(str(place))
    path = _locate(place, role)
    suffix = path.suffix.lower()
    if (path / "x.npy").is_file() or (path.is_file() and suffix in (".npz", ".npy")):
        return open_arrays(path)
    if path.is_dir() or suffix in IMAGE_SUFFIXES:
        return ImageFolder(path, data.skip_corrupt)
    if suffix in LIST_SUFFIXES:
        return Manifest(read_list(path), data, "path")
    if suffix in SHEET_SUFFIXES:
        return _manifest_or_sheet(read_sheet(path), data)
    raise InputError(f"Cannot read the {role} data {path}. {_KINDS}")


def _manifest_or_sheet(sheet: Sheet, data: DataConfig) -> Manifest | Sheet:
    return Manifest(sheet, data, name) if (name := image_column(sheet, data)) else sheet


def as_samples(part: Samples | Sheet, data: DataConfig, columns: Sequence[Column]) -> Samples:
    if isinstance(part, Sheet) and columns:
        return Table(part, data, columns)
    if isinstance(part, Sheet):
        raise InputError(
            f"{part.path} is a table with no column of image paths, and the model does not read tables. "
            "Give the same kind of data everywhere, with no title above a header."
        )
    if columns:
        raise InputError(
            f"{part.path} is not a table of measurements, and the model reads columns by name. Give the same "
            "kind of data everywhere."
        )
    return part


def _joined(parts: Sequence[Samples | Sheet], data: DataConfig, columns: Sequence[Column]) -> Samples:
    opened = [as_samples(part, data, columns) for part in parts]
    return opened[0] if len(opened) == 1 else Joined(opened)


def open_samples(
    places: PathLike | Sequence[str], role: str, data: DataConfig = _PLAIN, columns: Sequence[Column] = ()
) -> Samples:
    """`role` names the data in messages: source, target, audit."""
    return _joined([read_place(place, role, data) for place in each_place(places)], data, columns)


def open_pages(place: PathLike, data: DataConfig, columns: Sequence[Column]) -> Iterator[Samples]:
    """For one pass. A long table is not held whole."""
    if columns and (path := _locate(place, "input")).is_file() and path.suffix.lower() in SHEET_SUFFIXES:
        yield from (Table(page, data, columns) for page in read_pages(path))
    else:
        yield open_samples(place, "input", data, columns)


def open_domains(data: DataConfig, like: Sequence[Column] = ()) -> dict[str, Samples]:
    """By role. Tables are encoded as the labelled one is, with the columns of `like` if it has any."""
    parts = {
        role: [read_place(place, role, data) for place in each_place(places)]
        for role, places in data.places().items()
    }
    columns: Sequence[Column] = ()
    leading = parts.get("source") or parts["target_train"]
    if sheets := [part for part in leading if isinstance(part, Sheet)]:
        label = label_name(sheets[0], data)
        every = [part for own in parts.values() for part in own if isinstance(part, Sheet)]
        for name in () if like else (*data.unread_columns(), *data.category_columns):
            next((sheet for sheet in every if sheet.find(name)), sheets[0]).column(name, "The spec names it.")
        columns = fit_columns(sheets, data, label, like)
    opened = {role: _joined(own, data, columns) for role, own in parts.items()}
    if data.id_column and "target" in opened:
        ((name, count),) = Counter(opened["target"].ids).most_common(1)
        if count > 1:
            raise InputError(
                f"{opened['target'].path}, column {data.id_column!r}: {count} rows have the id {name!r}. For "
                "a column that rows share, use data.group_column."
            )
    return opened
