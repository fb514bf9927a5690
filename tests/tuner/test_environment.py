"""What shiftune builds for Ray and MLflow. Nothing here starts either."""

import os
import re
from pathlib import Path

import shiftune
from shiftune.commands.submit import runtime_environment
from shiftune.commands.ui import server_command
from shiftune.ray_backend.local_head import head_command
from shiftune.system.environment import (
    exported,
    head_environment,
    import_environment,
    mlflow_environment,
    node_environment,
    ray_environment,
    ray_folder,
    worker_environment,
)


def test_from_an_empty_environment_ray_is_private_and_silent(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    built, command = node_environment({}), head_command(Path("/own"), {})
    assert built["RAY_USAGE_STATS_ENABLED"] == built["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert built["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert len(built["RAY_AUTH_TOKEN"]) == 64
    assert {"--include-dashboard=false", "--temp-dir=/own"} <= {*command}
    assert import_environment({})["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] == "0"


def test_the_head_gets_the_file_that_prevents_metadata_requests_and_workers_the_real_home(tmp_path):
    assert head_environment(tmp_path / "head") == {"HOME": str(tmp_path / "head")}
    assert (tmp_path / "head" / "ray_bootstrap_config.yaml").is_file()
    assert worker_environment({"HOME": "/home/ada"})["HOME"] == "/home/ada"


def test_from_an_empty_environment_mlflow_is_private_and_silent():
    assert mlflow_environment({})["MLFLOW_DISABLE_TELEMETRY"] == "true"
    command = server_command("sqlite:///a.db", 5000)
    assert command[command.index("--host") + 1] == "127.0.0.1"


def test_what_the_user_has_set_wins(tmp_path):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray" / "auth_token").write_text("theirs")
    built = ray_environment({"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "1"})
    assert built["RAY_USAGE_STATS_ENABLED"] == "1"
    assert built["RAY_AUTH_TOKEN_PATH"] == str(tmp_path / ".ray" / "auth_token")


def test_ray_reaches_a_long_temporary_folder_by_a_short_path(tmp_path):
    long = tmp_path / ("x" * 73)
    for name in ("TMPDIR", "RAY_TMPDIR"):
        with ray_folder({name: str(long)}) as short:
            assert short.resolve().parent == long
            assert len(f"{short}/session_2026-01-01_00-00-00_000000_4194304/sockets/plasma_store") <= 103
        assert not any(long.iterdir()) and not short.parent.exists()


def test_only_public_names_of_ray_mlflow_and_optuna_are_imported():
    private = re.compile(r"\b(?:ray|mlflow|optuna)(?:\.\w+)*(?:\.| import )_[a-z]")
    assert [
        x.name for x in Path(shiftune.__file__).parent.rglob("*.py") if private.search(x.read_text())
    ] == []


def test_the_environment_is_given_back():
    before = dict(os.environ)
    with exported({"HOME": "/elsewhere", "SHIFTUNE_TEST": "1"}):
        assert os.environ["HOME"] == "/elsewhere"
    assert dict(os.environ) == before


def test_a_job_is_silent_and_its_record_holds_nothing_of_this_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hush")
    built = runtime_environment(Path("job.zip"), ["einops"])
    assert built["env_vars"]["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert built["pip"] == ["einops"]
    assert "hush" not in str(built)
