"""A socket's path is short, and Ray keeps its sockets in the temporary folder."""

import os

import numpy as np
import yaml

import shiftune
import toys


def test_a_search_on_12_bit_images_runs_with_a_long_tmpdir(images, tmp_path):
    (long := tmp_path / ("x" * 120)).mkdir()
    target = toys.save(tmp_path / "deep.npz", np.load(images["target"])["x"].astype(np.uint16) * 16)
    spec = toys.spec_for(images | {"target": target}, "deep", "dann", search={"trials": 1, "baselines": 0})
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    done = toys.shiftune("search", tmp_path / "spec.yaml", env=os.environ | {"TMPDIR": str(long)})
    assert done.returncode == 0, done.stderr
    assert not list(long.glob("shiftune-*"))
    assert shiftune.best("deep").config.model.pixel_ranges[0].white == 4095
