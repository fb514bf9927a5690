"""The vectors by which the samples of a user's function are each other's neighbours."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import toys
from shiftune_models.configuration.config import DataConfig
from shiftune_models.functions.descriptors import choose_descriptors, describe_inputs
from shiftune_models.functions.feeds import open_feeds
from shiftune_models.nets.calling import call_model

ROWS = np.arange(90)


class Reader(torch.nn.Module):
    def forward(self, input_ids):
        return input_ids


MODEL = Reader()


def tensors(make):
    x, y = make(90, 0)
    return [*zip(torch.tensor(x), y, strict=True)], y


def tokens():
    random, y = np.random.default_rng(0), ROWS % 3
    words = [
        [*random.integers(10 * label + 1, 10 * label + 9, 6), *random.integers(50, 99, 3), 0] for label in y
    ]
    return [{"input_ids": torch.tensor(ids), "label": label} for ids, label in zip(words, y, strict=True)], y


def texts():
    samples, y = tokens()
    return [(" ".join(map(str, sample["input_ids"].tolist())), sample["label"]) for sample in samples], y


@pytest.mark.parametrize(
    "make",
    [lambda: tensors(toys.blobs), lambda: tensors(toys.shapes), lambda: tensors(toys.waves), tokens, texts],
    ids=["vectors", "images", "series", "tokens", "texts"],
)
def test_a_samples_nearest_input_is_of_its_own_class(make):
    samples, labels = make()
    target, source = open_feeds(DataLoader(samples, 16), DataLoader(samples, 16), DataConfig())
    ours, theirs = describe_inputs(
        MODEL, partial(call_model, MODEL), source.fixed(ROWS[:60]), target.fixed(ROWS[60:])
    )
    nearest = np.square(theirs[:, None] - ours).sum(axis=2).argmin(axis=1)
    assert (
        labels[nearest] == labels[60:]
    ).mean() > 2 / 3  # This is twice chance, since the vectors' classes overlap.


def test_what_the_model_does_not_read_describes_nothing():
    samples, labels = tokens()

    def described(order):
        with_hints = [{"hint": torch.eye(3)[y], **sample} for sample, y in zip(samples, order, strict=True)]
        target, source = open_feeds(with_hints, with_hints, DataConfig())
        return describe_inputs(MODEL, partial(call_model, MODEL), source.fixed(), target.fixed())[1]

    assert np.array_equal(described(labels), described(np.sort(labels)))


def test_the_layer_is_taken_only_where_it_knows_more_than_the_inputs():
    random, labels = np.random.default_rng(0), ROWS % 3
    noise, clear = random.normal(size=(90, 3)), np.eye(3)[labels] + random.normal(0, 0.1, (90, 3))
    assert choose_descriptors((clear, clear), [(clear, clear)], labels)[0] is clear
    assert choose_descriptors((clear, clear), [(noise, noise)], labels)[0] is clear
    for inputs in ((noise, noise), None):
        found, _ = choose_descriptors(inputs, [(noise, noise), (clear, clear)], labels)
        assert (found.argmax(axis=1) == labels).all()
