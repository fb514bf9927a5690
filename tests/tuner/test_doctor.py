import json

import numpy as np
import pytest
from PIL import Image

import shiftune
from toys import save, shapes

WRONG_SIGN = """
from shiftune_models import register, reverse_gradient
from shiftune_models.methods.dann import Dann

@register
class WrongSign(Dann):
    name = "wrong_sign"

    def reverse(self, features, alpha):
        return reverse_gradient(features, -alpha)
"""


def examine(data, **changes):
    places = {role: changes.pop(role, data[role]) for role in ("source", "target")}
    spec = {"name": "a", "data": places, "method": "dann", "model": {"image_size": 16}}
    return shiftune.doctor(spec | {"train": {"steps": 150, "batch_size": 16, "precision": "fp32"}} | changes)


def test_healthy_data_passes_and_gets_a_range_of_alpha(images):
    # Batch norm for each domain would remove this shift by itself, and leave alpha nothing to do.
    diagnosis = examine(
        images, model={"backbone": "digits", "image_size": 16}, search={"space": {"batch_norm": "joint"}}
    )
    assert {check.name: check.result for check in diagnosis.checks} == dict.fromkeys(
        ("classifier", "shift", "reversal"), "ok"
    )
    assert diagnosis.class_counts == {"0": 80, "1": 80, "2": 80}
    assert [run.alpha_max for run in diagnosis.sweep] == [0.001, 0.01, 0.1, 1, 10]
    assert diagnosis.sweep[0].last_domain_loss + 0.2 < diagnosis.sweep[3].last_domain_loss
    low, high = diagnosis.alpha_range
    assert 1e-5 <= low < high <= 10
    assert f"alpha_max: {{low: {low:g}, high: {high:g}, log: true}}" in str(diagnosis)
    assert json.loads(json.dumps(diagnosis.to_dict(), allow_nan=False))["healthy"]
    with Image.open(diagnosis.contact_sheet) as sheet:
        assert np.asarray(sheet).std() > 10


def only_fault(diagnosis):
    (fault,) = diagnosis.faults
    return fault.message


def test_shuffled_labels_are_named(images, tmp_path):
    x, y = shapes(240, 0)
    source = save(tmp_path / "shuffled.npz", x, np.random.default_rng(0).permutation(y))
    assert "labels may be shuffled" in only_fault(examine(images, source=source))


@pytest.mark.usefixtures("own_methods")
def test_a_reversal_layer_with_the_wrong_sign_is_named(images, tmp_path):
    (tmp_path / "wrong.py").write_text(WRONG_SIGN)
    diagnosis = examine(images, method="wrong_sign", code=[tmp_path / "wrong.py"])
    assert "wrong_sign has the wrong sign" in only_fault(diagnosis)


def test_a_target_that_is_the_source_is_named(images, tmp_path):
    copy = save(tmp_path / "copy.npz", shapes(240, 0)[0][::-1])
    assert "The target is the source" in only_fault(examine(images, target=copy))
