"""A trial as Ray Tune sees it. The worker is reused, and keeps its imports and its mapped data."""

import functools
import traceback
from typing import Any

import ray
import torch
from ray import tune

from shiftune.searching.messages import Update, Workload
from shiftune.searching.transfer import DriverArrays
from shiftune.searching.trial_run import TrialRun
from shiftune.stopping import Stop
from shiftune_models.config import Config


def assigned_device() -> torch.device:
    """A worker that was given no GPU can still see every GPU, so Ray's assignment decides."""
    return torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")


class ShiftuneTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], workload: Workload, arrays: DriverArrays) -> None:  # type: ignore[override]
        self._workload, self._open_array = workload, functools.cache(arrays.open)
        self._run: TrialRun | None = None
        workload.register_methods()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._run = None
        torch.cuda.empty_cache()  # or the next trial would count the cache as taken
        return True

    def step(self) -> dict[str, Any]:
        device = assigned_device()
        try:
            if self._run is None:
                config = Config.from_dict(self.config["config"])
                self._run = TrialRun(
                    config, self.config["is_baseline"], self._workload, self._open_array, device
                )
            update = self._run.advance()
        except torch.AcceleratorError:
            raise  # this process can no longer use its GPU, and Tune replaces a worker that raises
        except Exception as error:  # reported, not raised, so that the worker serves the next trial
            stop = Stop("failed", f"{type(error).__name__}: {error}")
            update = Update(0, 0.0, stop=stop, last=True, traceback=traceback.format_exc())
        if self.iteration == 0:
            gpus = ",".join(map(str, ray.get_gpu_ids()))
            update.placement = {
                "device": device.type,
                "gpu_ids": gpus,
                "node": ray.get_runtime_context().get_node_id(),
            }
        return {"update": update}
