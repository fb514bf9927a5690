"""torchvision's public data sets, named like torchvision://mnist or torchvision://usps/test."""

from pathlib import Path

import numpy as np

from shiftune_models.errors import InputError, first_words, unknown_name
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.remote import download_folder

SCHEME = "torchvision://"
PUBLIC = {"mnist": "MNIST", "usps": "USPS", "svhn": "SVHN", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}


def open_public(place: str) -> ArrayFile:
    from torchvision import datasets

    name, _, split = place.lower().removeprefix(SCHEME).partition("/")
    name = name.replace("-", "")
    split = split or "train"
    folder = download_folder() / "torchvision"
    if name not in PUBLIC:
        raise unknown_name("torchvision data set", name, PUBLIC)
    if split not in ("train", "test"):
        raise unknown_name(f"part of {name}:", split, ("train", "test"))
    part = {"split": split} if name == "svhn" else {"train": split == "train"}
    try:
        found = getattr(datasets, PUBLIC[name])(folder, download=True, **part)
    except Exception as error:  # of the network, of an archive or of a checksum
        cure = f"Check the network, or put torchvision's files in {folder}."
        raise InputError(f"Cannot get {place} ({first_words(error)}). {cure}") from error
    labels = np.asarray(found.labels if name == "svhn" else found.targets)
    # Digits are named by value, so that the three sets of them match.
    names = np.array(found.classes)[labels] if name.startswith("cifar") else labels
    return ArrayFile(Path(f"{name}/{split}"), {"x": np.asarray(found.data), "y": names})
