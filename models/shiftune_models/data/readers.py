"""Choosing the reader for a path."""

import os
from pathlib import Path

from shiftune_models.data.arrays import ArrayFile
from shiftune_models.data.folders import ImageFolder
from shiftune_models.data.samples import Samples
from shiftune_models.errors import InputError
from shiftune_models.files import PathLike
from shiftune_models.remote import downloaded, is_uri


def open_samples(place: PathLike, role: str) -> Samples:
    """`role` names the data in messages: source, target, audit."""
    path = downloaded(str(place), role) if is_uri(place) else Path(os.path.expanduser(place))
    if path.is_dir():
        return ImageFolder(path)
    if not path.exists():
        raise InputError(f"The {role} data {path} does not exist. Give a folder of images or an .npz file.")
    if path.suffix.lower() != ".npz":
        raise InputError(f"Cannot read the {role} data {path}. Give a folder of images or an .npz file.")
    return ArrayFile(path)
