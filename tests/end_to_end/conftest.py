import pytest

from shiftune.ray_backend.cluster import local_ray


@pytest.fixture(scope="module")
def cluster():
    """One Ray for a module's searches. Its GPUs are only logical."""
    with local_ray(num_cpus=2, num_gpus=2):
        yield
