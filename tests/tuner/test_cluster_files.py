import json
import re
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
import yaml

from shiftune.ray_backend.capacity import Growth, find_slots
from shiftune.specs.spec import ResourcesSpec, load_spec

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/on_premises.yaml"])
def test_a_cluster_file_passes_rays_schema_and_opens_no_port(name):
    config = yaml.safe_load((ROOT / name).read_text())
    jsonschema.validate(
        config, json.loads((resources.files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    hosts = re.findall(r"host[= ](\S+)", " ".join(config["head_start_ray_commands"]))
    assert (config["auth_mode"], hosts) == ("token", ["127.0.0.1"] * 2)
    assert all((ROOT / place).exists() for place in config["file_mounts"].values())


def test_the_aws_cluster_runs_trials_only_on_workers_that_scale_from_zero():
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    head, worker = config["available_node_types"].values()
    found = find_slots(ResourcesSpec(), None, [head["resources"]], Growth.of(config))
    assert (found.gpus, found.count, found.on(head["resources"]), worker["min_workers"]) == (1, 8, 0, 0)


def test_the_rayjob_holds_a_valid_spec_for_the_pinned_ray():
    config_map, job = yaml.safe_load_all((ROOT / "examples/rayjob.yaml").read_text())
    spec, cluster = load_spec(yaml.safe_load(config_map["data"]["spec.yaml"])), job["spec"]["rayClusterSpec"]
    assert spec.search.concurrency == cluster["workerGroupSpecs"][0]["maxReplicas"]
    assert cluster["rayVersion"] == metadata.version("ray")
