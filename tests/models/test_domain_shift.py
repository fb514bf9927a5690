import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs import find_descriptors
from shiftune_models.inputs.images.views import edges
from shiftune_models.validation.shift import measure_shift
from toys import blobs, shapes

SHARES = np.full(3, 1 / 3)


def shift_of(source, target, are_features=False):
    model = ModelConfig("mlp", source.shape[1:], pretrained=are_features)
    return measure_shift(*find_descriptors(model, source, target), SHARES, None)


def test_the_neighbours_of_features_are_the_nearest_by_centred_cosine():
    source, target = np.random.default_rng(0).normal(3, 1, (2, 60, 10))
    centred = target - target.mean(0)
    expected = cdist(centred, centred, "cosine").argsort(axis=1)[:, 1:4]
    assert np.array_equal(shift_of(source, target, are_features=True).neighbours, expected)


def test_the_unit_of_a_column_does_not_count():
    source, target, units = blobs(90, 0)[0], blobs(90, 1, shifted=True)[0], 4.0 ** np.arange(8)
    plain, scaled = shift_of(source, target), shift_of(source * units, target * units)
    assert np.array_equal(plain.neighbours, scaled.neighbours)


def test_edges_ignore_polarity_contrast_and_colour():
    images = shapes(6, 0)[0][:, None].astype(np.float32)
    tinted = images * np.array([0.5, -1, 0.1], dtype=np.float32)[:, None, None]
    for changed in (255 - images, images / 3 + 40, tinted):
        assert edges(changed) == pytest.approx(edges(images), abs=1e-4)


def test_a_shift_is_found_only_where_there_is_one():
    source = blobs(300, 0)[0]
    assert shift_of(source, blobs(300, 1)[0]).domain_auc < 0.6
    assert shift_of(source, blobs(300, 1, shifted=True)[0]).domain_auc > 0.95


@pytest.mark.parametrize("count", [1, 2])
def test_a_tiny_target_has_what_neighbours_it_can(count):
    domain_shift = shift_of(blobs(30, 0)[0], blobs(count, 1)[0])
    assert domain_shift.neighbours.shape == (count, max(count - 1, 1))
    assert domain_shift.domain_auc == 0.5
