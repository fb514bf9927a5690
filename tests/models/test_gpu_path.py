"""What a GPU needs of a step. Without one, a recording of its operations stands in for a CUDA graph."""

import contextlib
import gc
import os
import re
import subprocess
import sys
import weakref
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from homes import search_here
from shiftune_models import ShiftuneError
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data import batches
from shiftune_models.data.batches import BatchStream
from shiftune_models.inputs import KINDS
from shiftune_models.inputs.networks import build_encoder, fetch_backbone
from shiftune_models.methods import METHODS
from shiftune_models.methods.dann import Dann
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import placed
from shiftune_models.tasks import TASKS
from shiftune_models.training import resolution
from shiftune_models.training.features import encode_here
from shiftune_models.training.gradient import cuda_graphs
from synthetic import Synthetic
from toys import GRADIENT_METHODS, config_for, same_weights, spec_for, trained, trainer_for

TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0}
VARIANTS = [
    *((name, {}) for name, method in METHODS.items() if vars(method).get("replayable")),
    ("dann", TERMS),
    ("dann", {"optimizer": "adamw", "lr": 0.001, "batch_norm": "joint", "alpha_warmup": 0.2}),
    ("dsn", {"similarity": "mmd"}),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Recording(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations on the same memory, with the same Python numbers."""

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "it waits for the device"
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten" and not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # recording has done this step
            return
        for operation, args, kwargs, result in self.operations:
            for held, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(held, torch.Tensor) and held is not new:
                    held.copy_(new)


@pytest.fixture
def recordings(monkeypatch):
    made = []

    def capture(work):
        with Recording() as recording:
            made.append(recording)
            return work(), recording.replay

    monkeypatch.setattr(cuda_graphs, "capture", capture)
    monkeypatch.setattr(cuda_graphs.GraphedStep, "_aside", lambda self: contextlib.nullcontext())
    return made


@pytest.fixture(params=VARIANTS, ids=lambda variant: "-".join([variant[0], *list(variant[1])[:1]]))
def config(request, images):
    method, params = request.param
    return config_for(method, images, steps=12, **params)


def assert_same_run(found, expected, tolerance=1e-3):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.curves == pytest.approx(theirs.curves, rel=tolerance, abs=tolerance)


def test_replayed_steps_are_the_eager_ones(config, recordings, monkeypatch, tmp_path):
    eager, uncaptured, replayed = (trainer_for(config, tmp_path) for _ in range(3))
    expected = list(eager.run())
    monkeypatch.setattr(cuda_graphs, "are_on", lambda device: True)
    found = list(replayed.run())
    assert_same_run(found, expected)  # a learning rate in a tensor is rounded to float32
    monkeypatch.setattr(cuda_graphs, "_REHEARSALS", config.train.steps)
    assert list(uncaptured.run()) == found
    assert same_weights(replayed.method, uncaptured.method)
    assert [recording.replays >= 6 for recording in recordings] == [True]


def test_a_checkpoint_is_restored_into_a_new_graph(images, recordings, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_graphs, "are_on", lambda device: True)
    config = config_for("dann", images, steps=12)
    trainer = trainer_for(config, tmp_path)
    expected = list(trainer.run())
    trainer.restore(trained(config.ending_at(5), tmp_path).checkpoint())
    assert_same_run(list(trainer.run()), expected[5:])


def test_a_subclass_is_not_replayed_unless_it_says_so(images, recordings, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_graphs, "are_on", lambda device: True)
    monkeypatch.setitem(METHODS, "dann", type("Own", (Dann,), {}))
    assert trained(config_for("dann", images, steps=6), tmp_path).steps_done == 6
    assert not recordings


@pytest.fixture
def failing_capture(recordings, monkeypatch):
    def refuse(work):
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    monkeypatch.setattr(cuda_graphs, "are_on", lambda device: True)
    monkeypatch.setattr(cuda_graphs, "capture", refuse)


def test_no_step_follows_a_failed_capture(images, failing_capture, tmp_path):
    trainer = trainer_for(config_for("dann", images, steps=8), tmp_path)
    with pytest.raises(ShiftuneError, match=r"not permitted.*Unset SHIFTUNE_CUDA_GRAPHS"):
        list(trainer.run())
    assert trainer.steps_done == cuda_graphs._REHEARSALS


def test_a_failed_capture_ends_a_search_and_not_only_its_trial(vectors, failing_capture):
    with pytest.raises(ShiftuneError, match="Unset SHIFTUNE_CUDA_GRAPHS"):
        search_here(spec_for(vectors))


def test_nothing_called_float32_runs_in_tf32(images, tiny_resnet, tmp_path):
    cudnn, seen = torch.backends.cudnn, []

    def look(*unused):
        seen.append((cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision, cudnn.allow_tf32))

    trainer = trainer_for(config_for("dann", images, steps=2), tmp_path)
    model, weights = fetch_backbone(ModelConfig(tiny_resnet, (3, 32, 32), True, True))
    encoder = build_encoder(model, weights)
    trainer.network.register_forward_hook(look)
    encoder.register_forward_hook(look)
    list(trainer.run())
    trainer.model.infer(np.zeros((1, 1, 16, 16), np.uint8))
    Encoder.encode(encoder, np.zeros((1, 3, 32, 32), np.uint8))  # the way that it takes on a GPU
    assert seen == [("ieee", "ieee", False)] * 4
    assert (cudnn.conv.fp32_precision, cudnn.allow_tf32) == ("tf32", True)


def test_no_operator_of_a_network_on_cuda_needs_triton_and_its_compiler(monkeypatch):
    native = pytest.importorskip("torch.backends.python_native")
    overridden = native.get_dsl_operations("triton")
    if not overridden:
        pytest.skip("this build of torch sends nothing to Triton")

    def in_python():
        tables = {name: torch._C._dispatch_dump(f"aten::{name}").splitlines() for name in overridden}
        return [name for name, rows in tables.items() if any(re.match("CUDA: .*_native", x) for x in rows)]

    native.triton.enabled = True
    assert "bmm" in in_python()
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    placed(torch.nn.Identity(), torch.device("cuda"))
    assert in_python() == []


@pytest.mark.parametrize("method", ["dann", "cdan", "mada"])
def test_losses_on_activations_stored_in_float16_are_float32(method, tmp_path):
    data = Synthetic(tmp_path, ModelConfig("torchvision/shufflenet_v2_x0_5", (3, 32, 32), last_blocks=1), 20)
    encoder = build_encoder(data.model, data.store.open(data.weights).tobytes())
    prepared = encode_here(data.prepared(), encoder, data.store)
    assert data.store.open(prepared.domains.source.digest).dtype == np.float16
    values = data.trainer(method, TrainConfig(2, batch_size=4, precision="fp32"), "cpu", {}, prepared).step()
    assert "domain_loss" in values and {value.dtype for value in values.values()} == {torch.float32}


COUNTS_THREADS = """
import os, sys, numpy, psutil, torch, lightgbm
from shiftune_models.nets.boosting import load_lightgbm

for system in sys.argv[1:]:
    if os.fork():  # Each system gets a fresh process, and they share the slow imports.
        os.wait()
        continue
    sys.platform, real = system, sys.platform
    load_lightgbm()
    sys.platform, before = real, psutil.Process().num_threads()
    x = numpy.random.default_rng(0).random((2000, 8))
    trees = lightgbm.train({"num_threads": 3, "verbose": -1}, lightgbm.Dataset(x, x[:, 0]), 3)
    lightgbm.Booster(model_str=trees.model_to_string()).predict(x, num_threads=3)
    print(psutil.Process().num_threads() - before, flush=True)
    os._exit(0)
"""


def test_lightgbm_starts_no_thread_beside_torchs_on_macos():
    command = [sys.executable, "-c", COUNTS_THREADS, "darwin", "linux"]
    started = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}).split()
    assert [int(count) > 0 for count in started] == [False, True]


@needs_gpu
def test_a_cuda_graph_trains_as_eager_steps_do(config, monkeypatch, tmp_path):
    config = replace(config, params=config.params | {"dropout": 0, "augmentation": "none"})
    monkeypatch.setenv("SHIFTUNE_CUDA_GRAPHS", "1")
    graphed = list(trainer_for(config, tmp_path, "cuda").run())
    monkeypatch.setenv("SHIFTUNE_CUDA_GRAPHS", "0")
    assert_same_run(graphed, list(trainer_for(config, tmp_path, "cuda").run()), tolerance=0.02)


@needs_gpu
@pytest.mark.parametrize("resident_share", [0, 0.25])
def test_a_step_never_waits_for_the_gpu(images, resident_share, monkeypatch, tmp_path):
    monkeypatch.setattr("shiftune_models.data.batches._RESIDENT_SHARE", resident_share)
    trainer = trainer_for(config_for("dann", images, steps=400), tmp_path, "cuda")
    next(trainer.run())
    torch.cuda.set_sync_debug_mode("error")
    try:
        values = [trainer.step() for _ in range(300)][-1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values["label_loss"].isfinite()


def link_with_requirements(name, folder):
    """Make `folder` hold this package, and those that pip installs with it."""
    for top in {file.parts[0] for file in metadata.files(name)} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(metadata.distribution(name).locate_file(top))
    for needed in map(Requirement, metadata.requires(name) or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            link_with_requirements(needed.name, folder)


def test_the_gpu_check_needs_only_torch_torchvision_and_safetensors(tmp_path):
    for name in ("torch", "torchvision", "safetensors"):
        link_with_requirements(name, tmp_path)
    assert not {"pandas", "yaml", "timm", "scipy", "shiftune_models"} & {x.name for x in tmp_path.iterdir()}
    script = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"
    done = subprocess.run(
        [sys.executable, "-S", script, "--tiny", "--device", "cpu"],  # -S hides all that is installed
        env=os.environ | {"PYTHONPATH": str(tmp_path), "OMP_NUM_THREADS": "1"},
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"ok     {method}, checkpoint" in done.stdout for method in GRADIENT_METHODS)
    assert done.stdout.count("times as fast as plain") == 4


def test_the_gpu_check_covers_every_kind_and_task(tmp_path):
    import gpu_check
    import gpu_files

    assert {kind for kind, _ in gpu_files.variants(tmp_path).values()} == set(KINDS) - {"tensors"}
    shipped = []
    for name, check in gpu_check.file_checks(tmp_path, torch.device("cpu"), is_tiny=True):
        check()
        shipped += [name.split(", ")[1]] * name.endswith("ships")
    assert set(shipped) == set(TASKS)
    assert len(shipped) == sum(
        len(gpu_files.tasks_of(kind)) for kind, _ in gpu_files.variants(tmp_path).values()
    )


def test_the_gpu_check_tells_a_sound_graph_from_a_stale_or_missing_one(recordings, monkeypatch, tmp_path):
    import gpu_check

    monkeypatch.setattr(cuda_graphs, "are_on", lambda device: os.environ.get("SHIFTUNE_CUDA_GRAPHS") == "1")
    data = gpu_check.Synthetic(tmp_path, ModelConfig("digits", (1, 16, 16)), 40)
    case = gpu_check.Case(data, "dann", {}, torch.device("cpu"), is_tiny=True)
    with pytest.raises(AssertionError, match="No graph was captured"):
        case.replays()  # in two steps
    case.short = replace(case.short, steps=12)
    case.replays()
    monkeypatch.setattr(Recording, "replay", lambda self: None)
    with pytest.raises(AssertionError, match="Not equal"):
        case.replays()


def test_cuda_graphs_are_off_unless_asked_for(monkeypatch):
    monkeypatch.delenv("SHIFTUNE_CUDA_GRAPHS", raising=False)
    assert not cuda_graphs.are_on(torch.device("cuda"))
    monkeypatch.setenv("SHIFTUNE_CUDA_GRAPHS", "1")
    assert [cuda_graphs.are_on(torch.device(x)) for x in ("cuda", "mps", "cpu")] == [True, False, False]


@pytest.mark.parametrize(("share", "kept"), [(1, 9), (0.5, 4), (0.25, 2), (2, 9)])
def test_resident_arrays_have_one_budget_by_the_trials_share(share, kept, monkeypatch):
    def stream():  # its array is gone at once, as one from a store is
        return BatchStream(np.zeros((10, 10), np.uint8), np.arange(10), 2, (0,), torch.device("meta"))

    monkeypatch.setattr(batches, "_copies", weakref.WeakValueDictionary())
    monkeypatch.setattr(batches, "_free_bytes", lambda device: 3999 - 100 * len(batches._copies))
    monkeypatch.setattr(batches, "_gpu_share", 1.0)
    batches.set_gpu_share(share)
    streams = [stream() for _ in range(12)]
    assert sum(isinstance(each._samples, torch.Tensor) for each in streams) == kept
    streams.clear()
    assert isinstance(stream()._samples, torch.Tensor)


def test_trials_share_the_copy_of_their_data_on_the_device():
    samples = np.zeros((4, 3), np.float32)
    streams = [BatchStream(samples, np.arange(4), 2, (seed,), torch.device("meta")) for seed in range(2)]
    assert streams[0]._samples is streams[1]._samples
    copy = weakref.ref(streams[0]._samples)
    del samples, streams
    gc.collect()
    assert copy() is None


@pytest.mark.parametrize(
    ("data", "has_bf16", "asked", "settled"),
    [
        ("images", True, "auto", "bf16"),
        ("images", False, "auto", "fp32"),
        ("vectors", True, "auto", "fp32"),
        ("images", True, "fp32", "fp32"),
        ("vectors", False, "bf16", "bf16"),
    ],
)
def test_auto_is_bf16_for_images_on_hardware_that_has_it(
    data, has_bf16, asked, settled, request, monkeypatch, tmp_path
):
    monkeypatch.setattr(resolution, "has_bf16", lambda device: has_bf16)
    config = config_for("dann", request.getfixturevalue(data), train={"precision": asked})
    assert trainer_for(config, tmp_path).config.train.precision == settled
