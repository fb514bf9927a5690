import fsspec
import numpy as np
import pytest

import toys
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_samples


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_uri_gives_what_the_path_gives_and_follows_changes(tmp_path):
    store, folder = ArrayStore(tmp_path / "store"), tmp_path / "photos"

    def digest(place):
        return store.prepare(open_samples(str(place), "source"), ModelConfig("digits", (1, 16, 16))).digest

    for count in (6, 9):
        toys.save_folders(folder, *toys.shapes(count, 0))
        assert digest(folder.as_uri()) == digest(folder)


def test_fsspec_serves_the_schemes_that_pyarrow_lacks():
    with fsspec.open("memory://bucket/rows.npz", "wb") as stream:
        np.savez(stream, x=toys.blobs(6, 0)[0])
    assert open_samples("memory://bucket/rows.npz", "target").natural_shape() == (8,)


@pytest.mark.parametrize(
    ("uri", "message"), [("memory://absent", "does not exist"), ("s4://a", "Cannot open")]
)
def test_a_wrong_uri_is_named(uri, message):
    with pytest.raises(InputError, match=message):
        open_samples(uri, "target")
