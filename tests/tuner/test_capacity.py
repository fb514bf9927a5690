import pytest

from shiftune import InputError
from shiftune.ray_backend.capacity import Growth, find_slots
from shiftune.ray_backend.cluster import growth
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
