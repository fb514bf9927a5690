"""A search over several backbones, from the ranking to the shipped models."""

import numpy as np
import pandas as pd
import pytest

import shiftune
import toys
from homes import searched_here


def check_ships(number, photos, folder):
    """Pulled, trained again and exported, a trial gives the same answers."""
    chosen = shiftune.best("toy", trial=number)
    pulled = shiftune.Predictor.load(shiftune.pull("toy", folder / str(number), trial=number), "cpu")
    expected = pulled.predict(photos["test"])
    again = shiftune.train(chosen.config, device="cpu")
    pd.testing.assert_frame_equal(again.predict(photos["test"]), expected, atol=1e-4)
    assert again.config.data.hashes.items() <= chosen.config.data.hashes.items()
    assert shiftune.evaluate(pulled, photos["test"]).accuracy == pytest.approx(chosen.trial.audit_accuracy)
    return pulled


def test_a_list_is_ranked_joined_searched_and_shipped(photos, tiny_resnet, tiny_siglip, tmp_path):
    listed = [toys.write_blind_model(tmp_path / "blind"), tiny_resnet, tiny_siglip]
    spec = toys.spec_for(photos, method=None, model={"backbone": listed}, search={"trials": 11})
    _, records = toys.searched(spec)
    assert {x.params["backbone"] for x in records if x.params} == {"tiny+reader", "tiny", "reader"}
    assert "names" in {x.method for x in records if x.state == "complete"}

    alone = next(x for x in records if x.params.get("backbone") == "reader" and x.state == "complete")
    assert check_ships(alone.number, photos, tmp_path).config.model.backbone == tiny_siglip
    mixed = check_ships(next(x.number for x in records if x.method == "ensemble"), photos, tmp_path)
    assert mixed.config.model.joined == (tiny_resnet, tiny_siglip)
    assert {None, "reader"} <= {member.backbone for member in mixed.config.members}
    assert shiftune.export(mixed, tmp_path / "mixed.onnx").exists()  # which checks it against the model

    spec["search"]["trials"] += 1
    assert len(searched_here(spec)[1]) > len(records)
    with pytest.raises(shiftune.InputError, match=r"model\.backbone has changed"):
        searched_here(spec | {"model": {"backbone": tiny_resnet}})


def test_the_last_blocks_are_fine_tuned_on_stored_activations(photos, tiny_siglip, tmp_path):
    best, _ = searched_here(toys.spec_for(photos, model={"backbone": tiny_siglip, "last_blocks": 1}))
    pulled = check_ships(best.trial.number, photos, tmp_path)
    assert best.trial.audit_accuracy > 0.9
    assert shiftune.export(pulled, tmp_path / "model.onnx").exists()
    (block,) = pulled.model.network.backbone.body.blocks
    before = pulled.encoder.body.network.get_submodule(*pulled.config.model.architecture["blocks"])
    assert not np.allclose(block.mlp.fc1.weight.detach(), before.mlp.fc1.weight)
