"""The workers of a private Ray."""

import os
from pathlib import Path

import psutil
import ray
import torch
from ray.tune.execution.class_cache import _ActorClassCache
from threadpoolctl import threadpool_info

from servers import wait_for
from shiftune.ray_backend.cluster import local_ray
from shiftune.ray_backend.transfer import Driver


def started(word):
    return [x.pid for x in psutil.Process().children(recursive=True) if word in " ".join(x.cmdline())]


def test_tune_gets_the_worker_that_started_ahead_with_the_real_home_and_its_own_share_of_threads():
    class Worker:
        def describe(self):
            Driver(None, "", {}, {}, {}, [], {}, None, None).prepare_worker()
            threads = {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}
            return os.getpid(), os.environ["HOME"], os.environ["RAY_CHDIR_TO_TRIAL_DIR"], threads

    with local_ray(num_cpus=2):
        assert wait_for(lambda: started("ray::IDLE"), 120)
        (ahead,) = started("ray::IDLE")
        worker = _ActorClassCache().get(Worker).options(num_cpus=1).remote()
        assert ray.get(worker.describe.remote()) == (ahead, str(Path.home()), "0", {1})
        assert not started("dashboard.py")
