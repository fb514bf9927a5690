"""Exports whose weights do not fit into ONNX's one file. The limit is lowered, so that small ones do not."""

import errno
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from shiftune_models import export, train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inference import onnx_files
from shiftune_models.io.onnx_nodes import Nodes
from toys import config_for


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(onnx_files, "_MOST_BYTES", 2000)


def save(path, factor, width=32):
    nodes = Nodes("test")
    nodes.add("MatMul", "x", nodes.constant(factor * np.eye(width), np.float32), output="probabilities")
    onnx_files.save_onnx(nodes.as_model("x", width), {}, path, factor_of)


def factor_of(path):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {"x": np.ones((1, session.get_inputs()[0].shape[1]), np.float32)})[0].mean()


def test_a_large_backbone_goes_into_a_second_file_that_moves_with_the_first(images, tiny_resnet, tmp_path):
    model = train(
        config_for("dann", images, model=ModelConfig(tiny_resnet, (3, 32, 32), True, True)), device="cpu"
    )
    export(model, tmp_path / "out" / "model.onnx")
    graph, weights = sorted(Path(shutil.move(tmp_path / "out", tmp_path / "moved")).iterdir())
    assert graph.stat().st_size < weights.stat().st_size / 4
    pixels = np.random.default_rng(0).integers(256, size=(5, 3, 32, 32), dtype=np.uint8)
    found = onnxruntime.InferenceSession(graph).run(["probabilities"], {"images": np.float32(pixels / 255)})[
        0
    ]
    assert np.allclose(found, model.infer(pixels), atol=1e-4)


def test_an_export_removes_only_the_weights_of_the_one_that_it_replaces(tmp_path):
    path = tmp_path / "model.onnx"
    save(path, 1)
    path.rename(tmp_path / "kept.onnx")
    for factor in (2, 2, 3):
        save(path, factor)
        assert (factor_of(path), len(list(tmp_path.iterdir()))) == (factor, 4)
    save(path, 4, width=2)
    assert (factor_of(path), factor_of(tmp_path / "kept.onnx"), len(list(tmp_path.iterdir()))) == (4, 1, 3)


@pytest.mark.parametrize("suffix", [".data", ".onnx"])
def test_a_failure_at_either_file_leaves_the_earlier_export_whole(suffix, tmp_path, monkeypatch):
    path, replace = tmp_path / "model.onnx", Path.replace
    save(path, 1)
    before = set(tmp_path.iterdir())

    def full(scratch, destination):
        if destination.suffix == suffix:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(scratch, destination)

    monkeypatch.setattr(Path, "replace", full)
    with pytest.raises(OSError, match="No space"):
        save(path, 2)
    assert (factor_of(path), set(tmp_path.iterdir())) == (1, before)
