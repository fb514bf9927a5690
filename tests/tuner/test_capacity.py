import os

import pytest

from shiftune import InputError
from shiftune.engine.backbones import Machine
from shiftune.ray_backend.capacity import Growth, find_slots
from shiftune.ray_backend.cluster import growth
from shiftune.ray_backend.local_head import head_command
from shiftune.specs.spec import ResourcesSpec, load_spec

HEAD, ONE_GPU, TWO_GPUS = {}, {"CPU": 4, "GPU": 1}, {"CPU": 8, "GPU": 2}
SPOT = Growth([(ONE_GPU, 5), (TWO_GPUS, 1)], most_workers=3)


def slots(nodes, can_add=Growth(), concurrency=None, **resources):  # noqa: B008
    return find_slots(ResourcesSpec(**resources), concurrency, nodes, can_add)


@pytest.mark.parametrize(
    ("nodes", "resources", "count"),
    [
        ([{"CPU": 6}], {}, 6),
        ([HEAD, ONE_GPU, TWO_GPUS], {}, 3),
        ([ONE_GPU, ONE_GPU, TWO_GPUS], {"cpus_per_trial": 5}, 1),
        ([TWO_GPUS], {"gpus_per_trial": 0.4}, 4),
        ([ONE_GPU], {"gpus_per_trial": 0.1}, 4),
        ([ONE_GPU], {"gpus_per_trial": 0.1, "cpus_per_trial": 0.2}, 10),
    ],
)
def test_slots_are_counted_node_by_node(nodes, resources, count):
    assert slots(nodes, **resources).count == count


def test_a_cluster_scaled_to_zero_has_the_gpus_that_it_can_add():
    found = slots([HEAD], SPOT)
    assert (found.gpus, found.count, slots([HEAD], SPOT, concurrency=2).count) == (1, 4, 2)


def test_nodes_that_join_are_used():
    assert slots([ONE_GPU]).wanted([ONE_GPU, TWO_GPUS]) == 3


def test_an_unseen_autoscaler_is_asked_for_more_step_by_step():
    unseen = growth({"RAY_CLUSTER_NAME": "a", "KUBERNETES_SERVICE_HOST": "b"})
    found = slots([HEAD], unseen, gpus_per_trial=1)
    assert [found.wanted([ONE_GPU] * count) for count in (0, 1, 3)] == [1, 3, 7]


@pytest.mark.parametrize(
    ("nodes", "can_add", "resources", "message"),
    [
        ([{"CPU": 4}], Growth(), {"gpus_per_trial": 1}, "no node has more than 0 GPUs"),
        ([HEAD], SPOT, {"cpus_per_trial": 9}, "more than 8 CPUs, or can be added"),
        ([ONE_GPU, {"CPU": 16}], Growth(), {"cpus_per_trial": 8}, "No node has both"),
        ([HEAD], Growth(), {}, "no node that runs trials"),
        ([HEAD], Growth(is_unknown=True), {}, "Set resources.gpus_per_trial"),
    ],
)
def test_what_no_node_can_give_is_refused(nodes, can_add, resources, message):
    with pytest.raises(InputError, match=message):
        slots(nodes, can_add, **resources)


def test_a_second_gpu_for_one_trial_is_refused_by_name():
    with pytest.raises(InputError, match=r"gpus_per_trial.*one GPU"):
        load_spec({"name": "a", "data": {"source": "a"}, "resources": {"gpus_per_trial": 2}})


def test_gpus_that_torch_cannot_use_give_way_to_every_core_unless_the_spec_asks_for_them():
    for resources, expected in (({}, (0, 4)), ({"gpus_per_trial": 1}, (1, 1))):
        found = slots([ONE_GPU], **resources).without_gpus([ONE_GPU])
        assert (found.gpus, found.count) == expected


def test_a_worker_on_a_retired_gpu_does_not_count_toward_the_concurrency():
    assert [slots([TWO_GPUS], concurrency=1).wanted([TWO_GPUS], idle) for idle in (0, 1, 2)] == [1, 2, 2]


@pytest.mark.parametrize(
    ("nodes", "options", "workers", "spare"),
    [
        ([{"CPU": 16, "GPU": 1}], {}, 1, 15),
        ([{"CPU": 16, "GPU": 1}], {}, 0, 16),
        ([{"CPU": 16, "GPU": 1}], {"concurrency": 4}, 1, 3),
        ([{"CPU": 16, "GPU": 1}], {"gpus_per_trial": 0.5, "cpus_per_trial": 4}, 2, 2),
        ([ONE_GPU, {"CPU": 6}], {}, 1, 9),
        ([{"CPU": 2, "GPU": 2}], {}, 2, 0),
        ([{"CPU": 16}], {}, 3, 0),
    ],
)
def test_the_cores_that_the_gpus_workers_leave_are_spare(nodes, options, workers, spare):
    assert slots(nodes, **options).spare(nodes, workers) == spare


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_this_machine_has_only_the_cores_that_this_process_may_use(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert Machine().cores == 1
        assert "--num-cpus=1" in head_command(tmp_path, {})
        assert [x for x in head_command(tmp_path, {"num_cpus": 3}) if "num-cpus" in x] == ["--num-cpus=3"]
    finally:
        os.sched_setaffinity(0, allowed)
