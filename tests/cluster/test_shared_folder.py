"""Nodes that share Ray's temporary folder, so that each deletes the job's folder to unpack it again."""

from contextlib import ExitStack

from ray.cluster_utils import Cluster

import shiftune
from common import tiny_domains
from nodes import TOKEN
from servers import PATH, free_port
from shiftune.system.environment import exported, head_environment, ray_environment
from shiftune.tracking.reader import StoredSearch
from stores import open_folder

NEEDS_A_WORKING_DIRECTORY = """
import os

from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class Looking(Dann):
    name = "looking"

    def after_step(self, batch, optimizer, step):
        os.getcwd()  # as torch's compiler does when it is imported
        assert os.path.getsize("looking/__init__.py")  # A relative path starts at the top of the upload.
"""


def test_a_job_ends_well_where_nodes_share_a_temporary_folder(own_network, tmp_path, monkeypatch):
    (tmp_path / "looking").mkdir()
    (tmp_path / "looking" / "__init__.py").write_text(NEEDS_A_WORKING_DIRECTORY)
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    spec = {
        "name": "shared",
        "data": tiny_domains(tmp_path),
        "method": "looking",
        "code": "looking",
        "train": {"steps": 20, "batch_size": 16},
        "search": {"trials": 3, "baselines": 1, "baseline_seeds": 1, "stopping": {"enabled": False}},
        "tracking": {"uri": uri},
    }
    with ExitStack() as stack:
        folder, port = open_folder(stack), free_port()
        environment = ray_environment({"RAY_AUTH_TOKEN": TOKEN}) | head_environment(folder / "home")
        with exported(environment | {"RAY_TMPDIR": str(folder), "PATH": PATH, "RAY_worker_niceness": "0"}):
            head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port}
            cluster = Cluster(True, head_node_args=head, shutdown_at_exit=False)
            stack.callback(cluster.shutdown)
            for _ in range(2):
                cluster.add_node(num_cpus=1)
        status = shiftune.submit(spec, address=f"http://127.0.0.1:{port}", wait=True)
    assert (status.state, status.message) == ("succeeded", None)
    assert [record.state for record in StoredSearch("shared", uri).trials()] == ["complete"] * 4
