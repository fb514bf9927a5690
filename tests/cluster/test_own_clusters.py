"""Each of these starts a cluster of its own, and takes it down."""

import json
import os
import shutil
from contextlib import ExitStack

import pytest
import requests
import yaml

import shiftune
import toys
from bookkeeping import placements, problems, study_rows
from nodes import TOKEN, Nodes
from servers import Mlflow, wait_for
from stores import open_folder


@pytest.fixture
def folder():
    with ExitStack() as stack:
        yield open_folder(stack)


def output(*arguments, **options):
    done = toys.shiftune(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def launch(stores, folder):
    """Gives what cluster.yaml starts on a new head."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Mlflow(folder / "head", stores.s3.environment))


def test_a_search_outlives_the_cluster_of_cluster_yaml(stores, folder, launch, spec_on, tmp_path):
    head = launch()
    defaults = {name: head.variables[name] for name in ("SHIFTUNE_STUDY", "SHIFTUNE_STORAGE")}
    with Nodes(folder, stores.s3.environment | defaults) as nodes:
        nodes.add_worker()
        nodes.add_worker()
        spec = spec_on(nodes.laptop, steps=400, trials=6) | {"study": None, "tracking": {"uri": head.uri}}
        kept, spec["data"] = (
            spec["data"],
            {"source": "source.npz", "target": "target.npz", "audit": "target.npz"},
        )
        (nodes.laptop / "spec.yaml").write_text(yaml.safe_dump(spec))
        said = output("submit", "spec.yaml", "--address", nodes.address, "--wait", cwd=nodes.laptop)
        assert f"{head.uri}/#/experiments/" in said
        assert json.loads(output("status", spec["name"], "--json"))["state"] == "succeeded"
        assert "Winner:" in output("logs", spec["name"])
        assert set(placements(spec["name"], head.uri, "node")) == {n.node_id for n in nodes.workers}
    head.kill()  # as `ray down` does, with the disk
    shutil.rmtree(head.folder)
    head = launch()
    assert stores.s3.keys(f"shiftune/searches/{spec['name']}")
    assert problems(spec["name"], 6, defaults["SHIFTUNE_STUDY"], head.uri, []) == []

    (empty := tmp_path / "empty").mkdir()
    environment = os.environ | {
        "SHIFTUNE_HOME": str(empty / "home"),
        "MLFLOW_TRACKING_URI": head.uri,
    }
    there = {"cwd": empty, "env": environment}
    best = json.loads(output("best", spec["name"], "--json", "-o", "best.yaml", **there))
    output("pull", spec["name"], "-o", "pulled", **there)
    output("train", "best.yaml", "-o", "trained", **there)
    for model in ("pulled", "trained"):
        assert shiftune.evaluate(empty / model, kept["target"]).accuracy == best["trial"]["audit_accuracy"]


def test_workers_are_demanded_before_they_exist_and_share_a_gpu(stores, folder, spec_on):
    with Nodes(folder, stores.s3.environment) as nodes:
        worker = {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 2}
        (nodes.home / "ray_bootstrap_config.yaml").write_text(
            json.dumps({"available_node_types": {"a": worker}})
        )
        spec = spec_on(nodes.home, steps=400, trials=8) | {"resources": {"gpus_per_trial": 0.5}}
        shiftune.submit(spec, address=nodes.address)

        def demand():
            address, headers = (
                f"{nodes.address}/api/v0/placement_groups",
                {"Authorization": f"Bearer {TOKEN}"},
            )
            groups = requests.get(address, {"detail": 1}, headers=headers, timeout=30).json()["data"][
                "result"
            ]
            return [
                each["bundles"][0]["unit_resources"]
                for each in groups["result"]
                if each["state"] == "PENDING"
            ]

        wait_for(lambda: len(demand()) >= 4)
        assert (demand(), study_rows(stores.study, spec["name"])) == ([{"CPU": 1, "GPU": 0.5}] * 4, [])
        nodes.add_worker(cpus=2)
        running = set()

        def has_ended():
            running.add(sum(row["optuna"] == "RUNNING" for row in study_rows(stores.study, spec["name"])))
            return "Winner:" in shiftune.logs(spec["name"])

        wait_for(has_ended)
    assert (max(running), set(placements(spec["name"], stores.mlflow.uri, "gpu_ids"))) == (2, {"0"})
    assert problems(spec["name"], 8, stores.study, stores.mlflow.uri, []) == []
