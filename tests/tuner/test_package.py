import json
import os
import zipfile
from pathlib import Path

import pytest
from cryptography.fernet import InvalidToken
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from PIL import Image

import shiftune
from shiftune.cli.job_start import problem
from shiftune.jobs import credentials, package
from shiftune.specs.spec import load_spec
from shiftune_models.inputs.opening import open_samples


@pytest.fixture(autouse=True)
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/猫.png").write_bytes(b"pixels")


def packed(environment=None, **keys):
    local = set()
    spec = load_spec({"name": "a", "data": {"source": "photos", "target": "/head/new"}} | keys, local=local)
    request = package.request_of(spec, None, environment or {})
    package.write_package(path := Path("job.zip"), spec, package.uploads_of(spec, local), "a-1", request)
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()), json.loads(archive.read(package.JOB_FILE))


def test_what_the_spec_names_is_shipped_and_nothing_else(tmp_path):
    for name, content in {".gitignore": "*", "photos/.env": "KEY=hush", "photos/.gitignore": "*.png"}.items():
        (tmp_path / name).write_text(content)
    names, job = packed({"AWS_SECRET_ACCESS_KEY": "mine"})
    assert {"uploads/0/photos/cat/猫.png", "shiftune/__init__.pyi", "shiftune_models/serving.py"} <= names
    assert not any(name.endswith((".env", ".pyc")) for name in names)
    assert (job["request"]["credentials"], job["request"]["spec"]["data"]["target"]) == ({}, "/head/new")


@pytest.mark.parametrize(
    "given",
    [
        {"environment": {"MLFLOW_TRACKING_TOKEN": "hush"}},
        {"study": "postgresql://ada:hush@db/studies"},
        {"study": "postgresql://db/studies?password=hush"},
        {"tracking": {"cluster_uri": 'http://ada:"hush@mlflow'}},
    ],
)
def test_no_secret_lies_in_the_package(given):
    assert "hush" not in str(packed(**given)[1])


def test_only_the_drivers_own_key_opens_the_credentials():
    driver, request = X25519PrivateKey.generate(), {"credentials": {"PGPASSWORD": "hush"}}
    message = credentials.seal(request, driver.public_key().public_bytes_raw().hex())
    assert "hush" not in str(message) and credentials.unseal(message, driver) == request
    with pytest.raises(InvalidToken):
        credentials.unseal(message, X25519PrivateKey.generate())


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
        (
            {"requirements": ["lab @ https://hush@example.org/lab.whl"]},
            "https://example.org/lab.whl has a password",
        ),
        ({"requirements": ["lab @ https://${TOKEN}@example.org/lab.whl"]}, "Give the cluster's --address"),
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


@pytest.mark.parametrize(
    ("name", "text"),
    [("m.csv", "path,label\nphotos/cat/猫.png,a\n"), ("lists/a/m.txt", "..\\..\\photos\\cat\\猫.png a\n")],
)
def test_a_manifests_images_travel_with_it(name, text, tmp_path):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path("photos/cat/unlisted.png").touch()
    Image.new("L", (4, 4)).save("photos/cat/猫.png")
    names, job = packed(data={"source": name, "target": "/head/new"})
    assert not any("unlisted" in name for name in names)
    with zipfile.ZipFile("job.zip") as archive:
        archive.extractall("head", [name for name in names if name.startswith("uploads/0/")])
    Path("photos").rename("gone")
    (upload,) = job["uploads"].values()
    assert open_samples(Path("head", upload), "source").labels() == ["a"]


def test_a_function_travels_with_the_modules_that_it_imports_and_with_its_files(tmp_path):
    written = {
        "loop.py": "import json, photos\ndef train(run):\n    from parts import net",
        "parts/net.py": "from helpers import scale",
        "helpers.py": "import loop",
        "unused.py": "",
        "elsewhere/old.npz": "",
    }
    for name, content in written.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    Path("data").symlink_to(tmp_path / "elsewhere")
    names, _ = packed(data={}, function="loop:train", files=["./data/", "data/old.npz"])
    own = {name for name in names if not name.startswith("shiftune")}
    assert own == {"loop.py", "parts/net.py", "helpers.py", "data/old.npz"}
    for typed, message in (("../data", "inside the spec's folder"), ("gone.npz", "does not exist")):
        with pytest.raises(shiftune.InputError, match=message):
            packed(data={}, function="loop:train", files=typed)


def test_a_manifest_whose_images_cannot_travel_is_refused_before_the_upload(tmp_path):
    data = {"source": "m.txt", "target": "/head/new"}
    for file, message in (
        (tmp_path / "photos/cat/猫.png", "by its absolute path"),
        ("gone.png", "is not in"),
    ):
        Path("m.txt").write_text(f"{file} a\n")
        with pytest.raises(shiftune.InputError, match=message):
            shiftune.submit({"name": "a", "data": data})
    Path("m.txt").write_text("/head/photos/1.png a\n")
    assert "uploads/0/m.txt" in packed(data=data)[0]
