import json
import os
import zipfile
from pathlib import Path

import pytest

import shiftune
from shiftune.cli.job_start import problem
from shiftune.jobs import package
from shiftune.specs.spec import load_spec


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/猫.png").write_bytes(b"pixels")


def packed(environment=None, **keys):
    local = set()
    spec = load_spec({"name": "a", "data": {"source": "photos", "target": "/head/new"}} | keys, local=local)
    package.write_package(
        path := Path("job.zip"), spec, package.uploads_of(spec, local), None, environment or {}
    )
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()), json.loads(archive.read(package.JOB_FILE))


def test_what_the_spec_names_is_shipped_and_nothing_else(tmp_path):
    for name, content in {".gitignore": "*", ".env": "KEY=hush", "photos/.gitignore": "*.png"}.items():
        (tmp_path / name).write_text(content)
    names, job = packed({"MLFLOW_TRACKING_TOKEN": "hush", "AWS_SECRET_ACCESS_KEY": "mine"})
    assert {"uploads/0/photos/cat/猫.png", "shiftune/__init__.pyi", "shiftune_models/serving.py"} <= names
    assert not any(name.endswith((".env", ".pyc")) for name in names)
    assert job["credentials"] == {"MLFLOW_TRACKING_TOKEN": "hush"}
    assert job["spec"]["data"]["target"] == "/head/new"


def test_an_upload_past_the_limit_is_refused_with_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(package, "MOST_BYTES", 2**21)
    (tmp_path / "photos/large.png").write_bytes(os.urandom(2**22))
    with pytest.raises(shiftune.InputError, match=r"data\.source.*absolute path.*s3://"):
        packed()


def test_the_limit_is_rays():
    from ray._private.ray_constants import DASHBOARD_CLIENT_MAX_SIZE

    assert 0 < DASHBOARD_CLIENT_MAX_SIZE - package.MOST_BYTES < 2**20


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": {"source": "fotos"}}, "data.source: .*fotos does not exist"),
        ({"storage": "here"}, "has to outlive the job"),
        ({"requirements": "absent.txt"}, "cannot read .*absent.txt"),
        ({}, "Give the cluster's --address"),
    ],
)
def test_submit_checks_the_spec_before_it_looks_for_a_cluster(keys, message):
    with pytest.raises(shiftune.InputError, match=message):
        shiftune.submit({"name": "a", "data": {"source": "photos", "target": "photos"}} | keys)


def test_a_job_names_what_the_clusters_python_lacks():
    assert problem("3.12.1", ">=3.11", ["numpy>=2", 'absent; extra == "hf"']) is None
    assert "runs Python 3.10.4, and shiftune needs >=3.11" in problem("3.10.4", ">=3.11", [])
    lacks = problem("3.12.1", ">=3.11", ["numpy<1", "absent"])
    assert "numpy<1 (it has 2." in lacks
    assert "absent (it has none)" in lacks
