"""GPUs that fail, or that torch cannot use. Ray's are logical, and torch's are whatever this machine has."""

import os
import re
import time
from contextlib import closing

import psutil
import pytest
import ray
import torch
from mlflow import MlflowClient

import toys
from servers import wait_for
from shiftune import ShiftuneError
from shiftune.engine.dispatch import Dispatcher
from shiftune.ray_backend import devices
from shiftune.ray_backend.capacity import Slots
from shiftune.ray_backend.cluster import local_ray
from shiftune.ray_backend.pool import WorkerPool
from shiftune_models.methods import METHODS
from shiftune_models.methods.dann import Dann
from shiftune_models.nets.devices import find_gpu

without_gpu = pytest.mark.skipif(find_gpu() is not None, reason="torch can use this machine's GPU")

FAILS_ON_ONE_GPU = """
import os
import time
from pathlib import Path

import ray

from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class OnBadGpu(Dann):
    name = "on_bad_gpu"

    def losses(self, batch, outputs, progress):
        folder, deadline = Path(__file__).parent, time.monotonic() + 180
        if str(ray.get_gpu_ids()[0]) == "0":
            (folder / f"{os.getpid()}.died").touch()
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        # The good GPU waits, or it could run every trial before the bad one has failed twice.
        while len(list(folder.glob("*.died"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        return super().losses(batch, outputs, progress)
"""


def test_simple_learners_run_on_the_cores_while_a_network_holds_the_gpu(tables, home, tmp_path, monkeypatch):
    released = tmp_path / "released"

    class Holding(Dann):
        """Its first step lasts until the trials that use no GPU have ended, or for three minutes."""

        def after_step(self, batch, optimizer, step):
            deadline = time.monotonic() + 180
            while not step and not released.exists() and time.monotonic() < deadline:
                time.sleep(0.1)

    monkeypatch.setitem(METHODS, "dann", Holding)
    search = {"trials": 12, "concurrency": None}
    spec = toys.spec_for(tables, search=search, resources={"gpus_per_trial": 1})
    del spec["method"]
    at_once, report = [], Dispatcher.report

    def watched(dispatcher, *arguments):
        at_once.append(len(dispatcher._running))
        goes_on = report(dispatcher, *arguments)
        if not dispatcher._spare_work():
            released.touch()
        return goes_on

    monkeypatch.setattr(Dispatcher, "report", watched)
    with local_ray(num_cpus=3, num_gpus=1):
        records = [x for x in toys.searched(spec)[1] if x.method != "ensemble"]
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    networks, simple = [], []
    for record in records:
        (networks if METHODS[record.method].learner == "gradient" else simple).append(
            client.get_run(record.run_id)
        )
    assert all(record.state != "failed" for record in records) and len(simple) >= 6
    assert {run.data.tags["gpu_ids"] for run in networks} == {"0"}
    assert {run.data.tags["gpu_ids"] for run in simple} == {""}
    first_end = min(run.info.end_time for run in networks)
    beside = sum(run.info.end_time <= first_end for run in simple)
    print(f"{beside} of {len(simple)} simple trials ran beside the first network, {max(at_once)} at a time.")
    assert (beside, max(at_once)) == (len(simple), 3)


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
    search = {"trials": 4, "baselines": 0, "concurrency": None, "stopping": {"enabled": False}}
    spec = toys.spec_for(
        vectors, "toy", "on_bad_gpu", search=search, resources={}, code=str(tmp_path / "gpu.py")
    )
    assert [record.state for record in toys.searched(spec)[1]] == ["complete"] * 4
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

    with closing(WorkerPool(Slots(1, 0.25, 1))) as pool:
        ((pid, fault, device, share),) = pool.map("Testing", on_a_dead_card, [()])
    assert re.search("NVIDIA|CUDA|GPUs", fault) and (device, float(share)) == ("cpu", 0.25)
    assert wait_for(lambda: not psutil.pid_exists(int(pid)), 30)


def test_chunks_share_one_process_a_gpu_and_outlive_its_death(cluster, tmp_path):
    def chunk(number):
        if number == "dies" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        if number == "fails":
            raise ValueError("no such layer")
        return number, os.getpid(), ray.get_gpu_ids()[0]

    # Three of these workers wait for a node that never comes.
    with closing(WorkerPool(Slots(1, 1, 5))) as pool:
        found = [row for _ in range(2) for row in pool.map("Encoding", chunk, [(n,) for n in range(20)])]
        assert [int(number) for number, _, _ in found] == [*range(20)] * 2
        assert len({pid for _, pid, _ in found}) == len({gpu for _, _, gpu in found}) <= 2
        assert pool.map("Encoding", chunk, [("dies",)])[0][0] == "dies"
        with pytest.raises(ShiftuneError, match="Encoding failed: no such layer"):
            pool.map("Encoding", chunk, [("fails",)])
