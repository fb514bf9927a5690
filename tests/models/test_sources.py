"""Several sources stay several domains."""

from dataclasses import replace

import numpy as np
import pytest

import toys
from shiftune_models import InputError, evaluate, train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_domains
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.sources import drawn_rows, row_weights


def domain(path, count, seed, place, flipped=False):
    """The first column tells the class, and the second where the domain lies."""
    labels = np.arange(count) % 2
    x = np.random.default_rng(seed).normal(size=(count, 2)) + np.column_stack(
        [4 * labels, place + 0 * labels]
    )
    return toys.save(path, x.astype(np.float32), labels ^ flipped)


@pytest.fixture
def config(tmp_path):
    """The large source lies far from the target, and its labels mean the opposite."""
    sources = domain(tmp_path / "far.npz", 900, 0, 6, True), domain(tmp_path / "near.npz", 100, 1, 0)
    data = DataConfig(sources, domain(tmp_path / "target.npz", 200, 2, 0))
    return Config(
        "linear", data, ModelConfig("mlp", (2,)), TrainConfig(100, batch_size=32), {"view": "plain"}
    )


def weighted(config, *weights):
    return replace(config, data=replace(config.data, source_weights=weights))


def accuracy(config):
    return evaluate(train(config, device="cpu"), config.data.target).accuracy


def prepared(config, folder):
    store = ArrayStore(folder / "store")
    return prepare_data(open_domains(config.data), config.data, config.model, store)[0].domains, store.open


def test_a_source_can_be_weighted_dropped_or_found_to_be_nearest(config):
    assert accuracy(config) < 0.3
    assert accuracy(weighted(config, 0.001, 1)) > 0.9
    assert accuracy(replace(config, params={"view": "plain", "sources": "nearest"})) > 0.9
    alone = replace(config, data=replace(config.data, source=config.data.source[1]))
    gone = replace(config, data=replace(config.data, source=("gone.npz", config.data.source[1])))
    assert train(weighted(gone, 0, 1)).model.weights() == train(alone).model.weights()


def test_a_network_follows_the_weights_too(config):
    far = domain(config.data.source[0], 900, 0, 0, True)
    network = replace(
        config,
        method="source_only",
        params={},
        data=replace(config.data, source=(far, config.data.source[1])),
    )
    assert accuracy(network) < 0.3 < 0.9 < accuracy(weighted(network, 0.001, 1))


@pytest.mark.parametrize(("weights", "sources", "share"), [((1, 3), "pooled", 0.25), ((), "equal", 0.5)])
def test_each_source_is_drawn_as_often_as_its_weight_asks(weights, sources, share, config, tmp_path):
    domains, open_array = prepared(weighted(config, *weights), tmp_path)
    source = domains.source
    rows = drawn_rows(source.training_rows, row_weights(config.model, domains, open_array, sources))
    assert source.origins[rows].mean() == pytest.approx(share, abs=0.03)
    assert source.labels[rows].mean() == pytest.approx(0.5, abs=0.02)


def test_a_source_of_little_weight_counts_little_in_the_score(config, tmp_path):
    source = prepared(weighted(config, 0.01, 1), tmp_path)[0].source
    rows = source.validation_rows
    assert np.average(source.origins[rows], weights=source.weights_of(rows)) > 0.7


@pytest.mark.parametrize("weights", [(1,), (0, 0), (1, -1)])
def test_weights_that_do_not_fit_are_refused(weights, config):
    with pytest.raises(InputError, match="one weight for each of the 2 sources"):
        weighted(config, *weights)
