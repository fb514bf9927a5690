"""No sample is encoded twice."""

import re

import numpy as np
import pandas as pd
import pytest

import toys
from shiftune_models import drift, evaluate, predict, train
from shiftune_models.inference import predictor
from shiftune_models.nets.pretrained import NetworkEncoder


@pytest.fixture
def encoded(monkeypatch):
    """How many samples each call has encoded."""
    counts, encode = [], NetworkEncoder.encode
    monkeypatch.setattr(NetworkEncoder, "encode", lambda self, x: counts.append(len(x)) or encode(self, x))
    return counts


def trained(photos, backbone, cache):
    config = toys.drafted("linear", photos, choices={"backbone": backbone, "frozen": True})
    return train(config, device="cpu", cache=cache)


def test_commands_share_the_features_of_each_sample(photos, tiny_resnet, encoded, tmp_path):
    model, cache = trained(photos, tiny_resnet, tmp_path / "cache"), tmp_path / "cache"
    assert sum(encoded) == 180
    seen, new = toys.patches(90, 1, True)[0], toys.patches(10, 9)[0]
    mixed = np.concatenate([seen[:20], new, seen[50:40:-1]])
    encoded.clear()
    evaluate(model, photos["target"], cache=cache)
    cached = predict(model, mixed, tmp_path / "a.parquet", probabilities=True, cache=cache)
    drift(model, mixed, cache=cache)
    assert encoded == [10]
    assert np.allclose(pd.read_parquet(cached).iloc[:, 3:], model.probabilities(mixed), atol=1e-4)


def test_another_backbone_gets_none_of_them(photos, tiny_resnet, encoded, tmp_path):
    trained(photos, tiny_resnet, tmp_path / "cache")
    trained(photos, toys.write_timm_model(tmp_path / "tiny", seed=1), tmp_path / "cache")
    assert sum(encoded) == 360


def test_a_cache_that_has_lost_its_arrays_only_costs_time(photos, tiny_resnet, tmp_path):
    model, cache = trained(photos, tiny_resnet, tmp_path / "cache"), tmp_path / "cache"
    for file in cache.glob("*.npy"):
        file.unlink()
    assert (
        evaluate(model, photos["target"], cache=cache).accuracy == evaluate(model, photos["target"]).accuracy
    )


def test_a_long_pass_shows_its_progress(photos, tiny_resnet, monkeypatch, capsys):
    model = trained(photos, tiny_resnet, None)
    evaluate(model, photos["target"], show_progress=True)
    assert "Read" not in capsys.readouterr().err
    monkeypatch.setitem(predictor._QUIET_SECONDS, False, 0)
    evaluate(model, photos["target"], show_progress=True)
    assert re.match(r"Read: 100%.* 90/90 ", capsys.readouterr().err.splitlines()[-1])
