"""Jobs on one cluster of a head and two workers."""

import os
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import yaml

import own_loop
import shiftune
import toys
from bookkeeping import placements, problems, study_rows
from nodes import TOKEN
from servers import free_port, wait_for
from shiftune.state import locations
from shiftune.state.own_search import own_id
from shiftune.tracking.reader import StoredSearch


def ended(stores, name):
    return [row for row in study_rows(stores.study, name) if row["optuna"] != "RUNNING"]


def test_submit_stop_and_extend_are_one_search(stores, nodes, spec_on, monkeypatch, tmp_path):
    spec = spec_on(nodes.home, steps=1000, trials=5, stopping={"enabled": False})
    name = spec["name"]
    shiftune.submit(spec, address=nodes.address)
    with pytest.raises(shiftune.ShiftuneError, match="is running as the job"):
        shiftune.submit(spec, address=nodes.address)
    wait_for(lambda: ended(stores, name))
    assert shiftune.stop(name).state == "stopped"
    before = shiftune.trials(name)
    search_id = own_id(name)
    assert search_id == StoredSearch(name).id
    locations.remember_search(name, stores.mlflow.uri, None)  # as if `submit` had returned before the checks
    assert shiftune.trials(name) == before
    assert {record.state for record in before} == {"complete", "interrupted"}
    rows, spec["search"]["trials"] = ended(stores, name), 6
    monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / "another user"))
    with pytest.raises(shiftune.InputError, match=f"from another folder.* --join {search_id[:8]}"):
        shiftune.submit(spec, address=nodes.address)
    with pytest.raises(shiftune.InputError, match=r"This home's search .* is not in"):
        shiftune.best(name)
    assert shiftune.submit(spec, address=nodes.address, wait=True, join=search_id[:8]).exit_status == 0
    assert shiftune.trials(name)[: len(before)] == before
    assert problems(name, 6, stores.study, stores.mlflow.uri, rows) == []


@pytest.mark.parametrize("storage", [None, "s3://bucket/searches"])
def test_a_lost_node_costs_no_trial(stores, nodes, spec_on, storage):
    spec = spec_on(nodes.home, steps=4000, trials=2, baselines=0, checkpoint_every="0s")
    name, spec["search"]["stopping"] = spec["name"], {"enabled": False}
    shiftune.submit(spec | {"storage": storage}, address=nodes.address)
    wait_for(lambda: len(set(placements(name, stores.mlflow.uri, "node"))) == 2)
    nodes.kill_worker(nodes.workers[0])
    nodes.add_worker()
    assert "died. The trial goes on" in shiftune.logs(name, on_line=lambda line: None)
    assert len(placements(name, stores.mlflow.uri, "resumed_from_step")) == 1
    assert problems(name, 2, stores.study, stores.mlflow.uri, []) == []


@contextmanager
def guarded(uri, token, host=None):
    """MLflow behind a proxy that may want a token, and may go by another name."""

    class Guard(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content = 401, b"Who are you?"
            if not token or self.headers.get("Authorization") == f"Bearer {token}":
                headers = dict(self.headers) | ({"Host": host} if host else {})
                answer = requests.request(self.command, uri + self.path, data=body, headers=headers)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = relay

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Guard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.oldest
def test_code_data_on_s3_and_credentials_reach_the_job(stores, nodes, spec_on, monkeypatch):
    spec, secret = spec_on(nodes.laptop, trials=2), os.urandom(8).hex()
    for role, path in spec["data"].items():
        stores.s3.client.upload_file(path, "bucket", f"data/{role}.npz")
        spec["data"][role] = f"s3://bucket/data/{role}.npz"
    (nodes.laptop / "lab").mkdir()
    (nodes.laptop / "lab/__init__.py").write_text(toys.own_method(weight_from="lab.weights"))
    (nodes.laptop / "lab/weights.py").write_text("WEIGHT = 0.5")
    (nodes.laptop / "own_net.py").write_text(toys.OWN_NETWORK)
    spec["model"] = {
        "factory": "own_net:for_vectors",
        "pretrained": True,
    }  # so that features are computed too
    with guarded(stores.mlflow.uri, secret) as uri:
        spec |= {"method": "own", "code": "lab", "storage": "s3://bucket/searches", "tracking": {"uri": uri}}
        (path := nodes.laptop / "spec.yaml").write_text(yaml.safe_dump(spec))
        with pytest.raises(shiftune.ShiftuneError, match="MLFLOW_TRACKING_TOKEN"):
            shiftune.submit(path, address=nodes.address)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", secret)
        job = shiftune.submit(path, address=nodes.address, wait=True)
    assert job.state == "succeeded", shiftune.logs(spec["name"])
    assert problems(spec["name"], 2, stores.study, stores.mlflow.uri, []) == []
    places = (nodes.folder / "ray", nodes.home)  # the head's logs, packages and home
    logs = [file for place in places for file in place.rglob("*") if file.is_file()]

    stored = [stores.s3.read(key) for prefix in ("searches/", "mlflow/") for key in stores.s3.keys(prefix)]
    assert logs and stores.s3.keys(f"searches/{spec['name']}")
    record = requests.get(f"{nodes.address}/api/jobs/", headers={"Authorization": f"Bearer {TOKEN}"}).content
    assert job.job_id.encode() in record
    for content in (record, *stored, *map(Path.read_bytes, logs)):
        assert secret.encode() not in content
        assert stores.database.password.encode() not in content


def test_a_function_finds_its_modules_and_its_relative_files_on_every_node(
    stores, nodes, tmp_path, monkeypatch
):
    spec = own_loop.write_project(tmp_path / "laptop") | {"tracking": {"uri": stores.mlflow.uri}}
    monkeypatch.chdir(tmp_path / "laptop")
    with pytest.raises(shiftune.InputError, match=r"(?s)data/target\.npz.*list it under `files`"):
        shiftune.submit(spec | {"files": []}, address=nodes.address)
    found = shiftune.submit(spec, address=nodes.address, wait=True)
    assert found.exit_status == 0, found.message
    assert "failed" not in {record.state for record in shiftune.trials(spec["name"])}
    assert shiftune.best(spec["name"]).config.function == spec["function"]
    assert (shiftune.pull(spec["name"], "model") / "weights.safetensors").is_file()


def test_requirements_are_installed_for_the_job(stores, nodes, spec_on):
    with zipfile.ZipFile(nodes.folder / "weights-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("weights.py", "WEIGHT = 0.5")
        wheel.writestr("weights-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: weights\nVersion: 1\n")
        wheel.writestr("weights-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("weights-1.dist-info/RECORD", "")
    (nodes.laptop / "own.py").write_text(toys.own_method(weight_from="weights"))
    (nodes.laptop / "requirements.txt").write_text(f"--no-index\n--find-links {nodes.folder}\nweights\n")
    spec = spec_on(nodes.home, trials=1, concurrency=1) | {"method": "own", "code": "own.py"}
    (nodes.laptop / "spec.yaml").write_text(yaml.safe_dump(spec | {"requirements": "requirements.txt"}))
    assert shiftune.submit(nodes.laptop / "spec.yaml", address=nodes.address, wait=True).exit_status == 0
    assert problems(spec["name"], 1, stores.study, stores.mlflow.uri, []) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tracking": {"uri": "CLOSED"}}, "^Cannot use MLflow at"),
        ({"tracking": {"cluster_uri": "CLOSED"}}, "^On the cluster: Cannot use MLflow at"),
        ({"resources": {"cpus_per_trial": 2}}, "^On the cluster: .* no node has more than 1 CPUs"),
        ({"data": {"source": "/absent", "target": "/absent"}}, "/absent does not exist on the head"),
        ({"study": "postgresql://ada@127.0.0.1:PORT/studies"}, "Cannot use the study's database"),
        ({"tracking": {"uri": "sqlite:///mlflow.db"}}, "would go with the job"),
        ({"storage": "/proc/searches"}, "Cannot use the storage"),
    ],
)
def test_a_job_that_cannot_run_says_why_before_any_trial(stores, nodes, spec_on, change, message):
    text = yaml.safe_dump(change).replace("CLOSED", "http://127.0.0.1:PORT").replace("PORT", str(free_port()))
    spec = spec_on(nodes.home) | yaml.safe_load(text)
    with pytest.raises(shiftune.ShiftuneError, match=message):
        shiftune.submit(spec, address=nodes.address)
    assert study_rows(stores.study, spec["name"]) == []


def test_a_host_that_mlflow_does_not_allow_is_named(stores):
    with (
        guarded(stores.mlflow.uri, None, host="mlflow.example:5000") as uri,
        pytest.raises(shiftune.ShiftuneError, match=r"Add 127.0.0.1:\d+ to the server's --allowed-hosts"),
    ):
        shiftune.trials("any", tracking_uri=uri)


def test_a_wrong_address_is_named(stores, nodes, spec_on):
    for address, message in (
        (f"127.0.0.1:{free_port()}", "No Ray dashboard answers"),
        (nodes.gcs_address, "No Ray dashboard answers"),
        (stores.mlflow.uri, "is no Ray dashboard"),
        ("ray://127.0.0.1:10001", "not a Ray dashboard's address"),
    ):
        with pytest.raises(shiftune.ShiftuneError, match=message):
            shiftune.submit(spec_on(nodes.home), address=address)


@pytest.mark.parametrize("given", [{}, {"RAY_AUTH_TOKEN": "0" * 64}])
def test_a_missing_or_wrong_token_is_named(nodes, tmp_path, given):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    done = toys.shiftune(
        "status", "a", "--address", nodes.address, env=environment | given | {"HOME": str(tmp_path)}
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: The cluster at {nodes.address} wants its token.")


def test_another_ray_or_python_is_named(nodes, spec_on, monkeypatch, caplog):
    with monkeypatch.context() as older, pytest.raises(shiftune.ShiftuneError, match=r"needs ray>=3\."):
        older.setattr("shiftune.jobs.client.metadata.requires", lambda name: ["ray>=3"])
        shiftune.submit(spec_on(nodes.home), address=nodes.address)
    monkeypatch.setattr("shiftune.jobs.package.PYTHON", [3, 99])
    name = shiftune.submit(spec_on(nodes.home), address=nodes.address).search
    assert f"runs Python 3.{sys.version_info.minor}, not the submitter's 3.99" in caplog.text
    assert shiftune.stop(name).has_ended
