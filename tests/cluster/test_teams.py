"""A trial on several workers, one of which fails."""

import workers_loop
from shiftune.ray_backend.cluster import local_ray


def test_an_error_fails_the_trial_and_a_death_starts_it_again(tmp_path):
    with local_ray(num_cpus=2):
        failed, *others = workers_loop.search("fail_once_each_way", tmp_path, trials=2)
    assert failed.state == "failed" and "The second worker has failed." in failed.reason
    assert (tmp_path / "died").exists() and {trial.state for trial in others} == {"complete"}
