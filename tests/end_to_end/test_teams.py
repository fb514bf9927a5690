"""Trials of a function on two workers each, under Ray Train."""

import time
from pathlib import Path

import pytest
import ray
import safetensors.torch

import shiftune
import workers_loop
from shiftune.ray_backend.capacity import Growth, find_slots
from shiftune.specs.spec import ResourcesSpec


def test_a_trial_takes_room_for_all_its_workers():
    nodes = [{"CPU": 8, "GPU": 1}] * 5
    slots = find_slots(ResourcesSpec(workers_per_trial=2), None, nodes, Growth())
    assert (slots.count, slots.spare(nodes, 2), slots.lack(nodes)) == (2, 0, None)
    assert "room for the 2 workers" in slots.lack(nodes[:1])
    with pytest.raises(shiftune.InputError, match="workers_per_trial is 6, but only 5 fit"):
        find_slots(ResourcesSpec(workers_per_trial=6), None, nodes, Growth())


def test_the_workers_stop_together_and_go_on_with_the_next_trial(cluster, tmp_path):
    diverged, *others = workers_loop.search("diverge_once", tmp_path, trials=2)
    assert diverged.state == "diverged" and {trial.state for trial in others} == {"complete"}
    assert {ip.removeprefix("::ffff:") for ip in (tmp_path / "listening").read_text().split()} == {
        "127.0.0.1"
    }
    model = workers_loop.network()
    weights = Path(shiftune.pull("teams", tmp_path / "model"), "weights.safetensors")
    model.load_state_dict(safetensors.torch.load_file(weights))
    assert workers_loop.accuracy(model) > 0.9
    deadline = time.monotonic() + 30
    while ray.available_resources().get("CPU") != 2:  # The workers end with the search.
        assert time.monotonic() < deadline
        time.sleep(0.2)
