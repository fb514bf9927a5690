import json
import re
from importlib import metadata, resources
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.version import Version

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


def test_the_autoscaler_starts_every_machine_on_premises():
    from ray.autoscaler._private.resource_demand_scheduler import _add_min_workers_nodes
    from ray.autoscaler._private.util import prepare_config

    written = yaml.safe_load((ROOT / "examples/on_premises.yaml").read_text())
    assert written["auth"]["ssh_private_key"]
    assert "RAY_enable_autoscaler_v2=0" in written["head_start_ray_commands"][-1]
    config = prepare_config(written)
    head, types = config["head_node_type"], config["available_node_types"]
    *_, added = _add_min_workers_nodes([{}], {head: 1}, types, config["max_workers"], head, [], None)
    assert added == {head: len(written["provider"]["worker_ips"])}


def test_the_image_has_the_cuda_of_the_pinned_torch_and_all_that_it_installs():
    text = (ROOT / "Dockerfile").read_text()
    needs = " ".join(metadata.requires("torch"))
    assert {*re.findall(r"nvidia-\w+-cu(\d+)", needs)} <= {*re.findall(r"FROM nvidia/cuda:(\d+)", text)}
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE) for name in line.split()}
    assert {f"!{name}" for name in copied} <= {*(ROOT / ".dockerignore").read_text().split()}
    assert copied == {
        Path(x).name for x in yaml.safe_load((ROOT / "cluster.yaml").read_text())["file_mounts"]
    }


def test_the_oldest_releases_that_are_tested_are_the_oldest_that_are_allowed():
    allowed = {x.name: x.specifier for x in map(Requirement, metadata.requires("shiftune"))}
    for name, version in re.findall(
        r"^(\w+)==(.*)$", (ROOT / "constraints-oldest.txt").read_text(), re.MULTILINE
    ):
        assert [Version(x.version) for x in allowed[name] if x.operator == ">="] == [Version(version)]
