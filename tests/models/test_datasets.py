"""A torch data set's labels are the names that the user means, or else the numbers as given."""

import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, random_split
from torchvision.datasets import ImageFolder

from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.opening import open_samples
from toys import save_folders, shapes

NAMES = ["dash"] * 2 + ["pipe"] * 2 + ["ring"] * 2


def rotated(y):
    return (y + 2) % 3


class Wrapper(Dataset):
    def __init__(self, inner, change=int, classes=None):
        self.inner, self.change, self.classes = inner, change, classes

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        sample, label = self.inner[index]
        return sample, self.change(label)


class Recorded(Dataset):
    """Like torchvision's CIFAR10."""

    classes, targets = ("dash", "pipe", "ring"), torch.tensor([0, 0, 1, 1, 2, 2])

    def __init__(self, change=int):
        self.target_transform = change

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.zeros(1, 8, 8), self.target_transform(int(self.targets[index]))


def edited(dataset):
    dataset.samples = [(file, rotated(y)) for file, y in dataset.samples]
    return dataset


def reordered(dataset):
    dataset.classes = ["pipe", "ring", "dash"]
    return dataset


CASES = {
    "plain": (lambda folder: folder(), NAMES),
    "transformed": (lambda folder: folder(rotated), NAMES),
    "from one": (lambda folder: folder(lambda y: y + 1), NAMES),
    "signed": (lambda folder: folder(lambda y: y - 1), NAMES),
    "tensors": (lambda folder: folder(torch.tensor), NAMES),
    "samples edited": (lambda folder: edited(folder()), NAMES),
    "classes edited to match": (lambda folder: reordered(folder(rotated)), NAMES),
    "merged": (lambda folder: folder(lambda y: int(y > 0)), "001111"),
    "named": (lambda folder: folder("xyz".__getitem__), "xxyyzz"),
    "subset": (lambda folder: Subset(Subset(folder(rotated), [5, 0, 2]), [0, 2]), ["ring", "pipe"]),
    "joined": (
        lambda folder: ConcatDataset([folder(), folder(names=("pipe", "ring", "star"))]),
        [*NAMES, *NAMES[2:], "star", "star"],
    ),
    "joined by number": (
        lambda folder: folder() + folder(rotated, names=("p", "q", "r")),
        "001122220011",
    ),
    "wrapped": (lambda folder: Wrapper(Subset(folder(), [4, 0])), ["ring", "dash"]),
    "wrapped and changed": (lambda folder: Wrapper(folder(), rotated, folder().classes), "220011"),
    "wrapped and renamed": (lambda folder: Wrapper(folder(), lambda y: y // 2, ["a", "b"]), "aaaabb"),
    "recorded": (lambda folder: Recorded(), NAMES),
    "recorded and changed": (lambda folder: Recorded(rotated), "220011"),
}


@pytest.fixture
def folder(tmp_path):
    def make(change=None, names=("dash", "pipe", "ring")):
        return ImageFolder(save_folders(tmp_path / names[0], *shapes(6, 0), names), target_transform=change)

    return make


def labels_of(dataset, tmp_path):
    return open_samples(save_data(dataset, "source", tmp_path / "kept"), "source").labels()


@pytest.mark.parametrize("case", CASES)
def test_no_class_gets_anothers_name(case, folder, tmp_path):
    make, expected = CASES[case]
    assert labels_of(make(folder), tmp_path) == list(expected)


def test_each_part_of_a_random_split_keeps_its_names(folder, tmp_path):
    for part in random_split(folder(rotated), [4, 2], torch.Generator().manual_seed(0)):
        assert labels_of(part, tmp_path) == [NAMES[index] for index in part.indices]
