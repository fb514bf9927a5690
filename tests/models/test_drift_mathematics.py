"""Drift does without scikit-learn, which is slow to import. Its sums must still be the same."""

import numpy as np
import pytest
from sklearn.covariance import oas
from sklearn.tree import DecisionTreeRegressor

from shiftune_models.validation.dependence import _blocks
from shiftune_models.validation.profile import _shrunk_covariance


@pytest.mark.parametrize(("rows", "width"), [(200, 5), (12, 30), (50, 1)])
def test_the_shrunk_covariance_is_scikit_learns(rows, width):
    values = np.random.default_rng(0).normal(size=(rows, width)) * np.arange(1, width + 1)
    np.testing.assert_allclose(_shrunk_covariance(values), oas(values)[0])


@pytest.mark.parametrize("count", [2, 5, 12])
def test_the_blocks_are_the_leaves_of_a_tree_on_the_rows_order(count):
    values = np.random.default_rng(count).normal(size=(300, 4)).cumsum(axis=0)
    order = np.arange(len(values))[:, None]
    leaves = DecisionTreeRegressor(max_leaf_nodes=count).fit(order, values).apply(order)
    ends = np.cumsum([len(block) for block in _blocks(values, count)])
    assert ends.tolist() == [*(np.flatnonzero(np.diff(leaves)) + 1), len(values)]
