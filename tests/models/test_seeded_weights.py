"""A seed gives the weights that it gave in version 1."""

import json
from pathlib import Path

import pytest

from stored import seeded

STORED = json.loads(Path(seeded.__file__).with_name("seeded_weights.json").read_text())


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeded")
    return seeded.write_data(folder), folder


@pytest.mark.parametrize("run", STORED)
def test_a_method_learns_what_it_did(run, written):
    # Another processor rounds otherwise. Another seed, batch or loss moves these by far more.
    assert seeded.learn(run, *written) == pytest.approx(STORED[run], rel=5e-3, abs=5e-3)
