"""GPUs that fail, or that torch cannot use. Ray's are logical, and torch's are whatever this machine has."""

import os
import re

import psutil
import pytest
import ray
import torch
from mlflow import MlflowClient

import toys
from servers import wait_for
from shiftune.ray_backend import devices
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.cluster import local_ray
from shiftune_models.nets.devices import find_gpu

without_gpu = pytest.mark.skipif(find_gpu() is not None, reason="torch can use this machine's GPU")

FAILS_ON_ONE_GPU = """
import ray

from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class OnBadGpu(Dann):
    name = "on_bad_gpu"

    def losses(self, batch, outputs, progress):
        if str(ray.get_gpu_ids()[0]) == "0":
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return super().losses(batch, outputs, progress)
"""


@pytest.mark.oldest
@without_gpu
def test_gpus_that_torch_cannot_use_are_named_and_every_core_works(vectors, caplog, home, monkeypatch):
    # As when Ray was imported first, with its defaults. The driver must not look for the LAN's address.
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr("ray._private.services.node_ip_address_from_perspective", None)
    spec = toys.spec_for(vectors, search={"concurrency": None, "baselines": 0}, resources={})
    with local_ray(num_cpus=2, num_gpus=1):
        _, records = toys.searched(spec)
    assert caplog.text.count("Ray counts a GPU on this machine that torch cannot use") == 1
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    assert [(x.state, client.get_run(x.run_id).data.tags["gpu_ids"]) for x in records] == [
        ("complete", "")
    ] * 2


def test_with_one_of_two_gpus_failing_a_search_ends_with_all_its_trials(
    cluster, own_methods, vectors, tmp_path, caplog
):
    (tmp_path / "gpu.py").write_text(FAILS_ON_ONE_GPU)
    search = {"trials": 12, "baselines": 0, "concurrency": None, "stopping": {"enabled": False}}
    spec = toys.spec_for(
        vectors, "toy", "on_bad_gpu", 400, search=search, resources={}, code=str(tmp_path / "gpu.py")
    )
    assert [record.state for record in toys.searched(spec)[1]] == ["complete"] * 12
    assert "gets no more trials. Workers keep dying on it" in caplog.text


def test_a_task_whose_gpu_fails_under_load_is_done_on_the_cpu(monkeypatch):
    def work(device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        return device.type

    monkeypatch.setattr(devices, "inspect_gpu", lambda: None)
    monkeypatch.setattr(devices, "device_of", lambda gpu: torch.device("cuda"))
    assert devices.on_own_device(work) == "cpu"


@without_gpu
def test_a_task_tests_its_gpu_and_leaves_no_process_on_it(cluster):
    def on_a_dead_card():
        devices.devices.why_no_gpu = lambda: None
        devices.devices.find_gpu = lambda: torch.device("cuda")
        gpu = devices.inspect_gpu()
        return os.getpid(), gpu.fault, devices.device_of(gpu).type, devices.batches._gpu_share

    pid, fault, device, share = ray.get(devices.as_task(on_a_dead_card, Slots(1, 0.25, 1)).remote())
    assert re.search("NVIDIA|CUDA|GPUs", fault) and (device, share) == ("cpu", 0.25)
    assert wait_for(lambda: not psutil.pid_exists(pid), 30)
