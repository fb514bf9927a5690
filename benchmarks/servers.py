"""PostgreSQL, an S3 server and MLflow on loopback, for the cluster tests and the fault benchmark."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
import pandas as pd
import psutil
import psycopg
import requests
import yaml
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

REPOSITORY = Path(__file__).resolve().parents[1]
PATH = os.pathsep.join([str(Path(sys.executable).parent), str(REPOSITORY / ".tools/bin"), os.environ["PATH"]])
_STARTING = (OSError, psycopg.OperationalError, BotoCoreError, ClientError)


def free_port() -> int:
    """Above Ray's workers' ports, and below those that the kernel may give away before this one is used."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as probe,
        ):
            return probe.getsockname()[1]


def wait_for(found: Callable[[], Any], seconds: float = 240) -> Any:
    deadline = time.monotonic() + seconds
    while not (answer := found()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s in vain.")
        time.sleep(0.2)
    return answer


class Server:
    """A session of processes of our own, which can be killed and started again."""

    def __init__(
        self, folder: Path, command: Sequence[Any], answers: Callable[[], Any], **options: Any
    ) -> None:
        self.folder, self._command, self._answers, self._options = folder, command, answers, options
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with (self.folder / "output.log").open("ab") as log:
            self._process = subprocess.Popen(
                list(map(str, self._command)),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
                **self._options,
            )

        def is_up() -> bool:
            with suppress(*_STARTING):
                self._answers()
                return True
            if not self.processes():
                raise RuntimeError("The server ended.")
            return False

        try:
            wait_for(is_up)
        except (RuntimeError, TimeoutError) as error:
            for path in self.folder.glob("*.log"):  # the folder is about to go
                error.add_note(f"{path.name}: {path.read_text(errors='replace')[-3000:]}")
            raise

    def processes(self) -> list[psutil.Process]:
        if self._process is None:
            return []
        # Its first process is reaped only in `kill`, so until then no stranger can be given this id.
        found, session = set(), self._process.pid
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                    found |= {process, *process.children(recursive=True)}
        return list(found)

    def send(self, number: signal.Signals) -> list[psutil.Process]:
        for process in (processes := self.processes()):
            with suppress(psutil.Error):
                process.send_signal(number)
        return processes

    def kill(self) -> None:
        if self._process is not None:
            psutil.wait_procs(self.send(signal.SIGKILL), timeout=10)
            self._process.wait()
            self._process = None

    def __enter__(self) -> Any:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *details: object) -> None:
        self.kill()


class Postgres(Server):
    def __init__(self, folder: Path) -> None:
        self.port, self.password = free_port(), secrets.token_hex(8)
        folder.mkdir()
        (folder / "password").write_text(self.password)
        # It refuses to run as root.
        user: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(folder, **user)
        initdb, postgres = (shutil.which(name, path=PATH) or name for name in ("initdb", "postgres"))
        options = [
            "--no-sync",
            "--username=shiftune",
            "--auth=scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
        ]
        subprocess.run([initdb, *options, "data"], cwd=folder, check=True, capture_output=True, **user)
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__(folder, command, lambda: psycopg.connect(self.url("postgres")).close(), **user)

    def url(self, database: str) -> str:
        return f"postgresql://shiftune:{self.password}@127.0.0.1:{self.port}/{database}"

    def create(self, database: str) -> str:
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {database}")
        return self.url(database)


class S3(Server):
    """SeaweedFS, with the bucket `bucket`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        port = free_port()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "shiftune",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id="shiftune",
            aws_secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
            config=Config(retries={"max_attempts": 0}, read_timeout=20),
        )
        ports = [f"-{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        command = [
            *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.port={port}"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=40", "-master.telemetry=false"),
            "-s3.port.iceberg=0",
            *(f"{name}={free_port()}" for name in (*ports, "-s3.port.grpc")),
        ]
        super().__init__(folder, command, self._write, env=os.environ | self.environment | {"PATH": PATH})

    def _write(self) -> None:
        if not self.client.list_buckets().get("Buckets"):
            self.client.create_bucket(Bucket="bucket")
        self.client.put_object(Bucket="bucket", Key="ready", Body=b"yes")

    def keys(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="bucket", Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def read(self, key: str) -> bytes:
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()


class Mlflow(Server):
    """Started by the commands of cluster.yaml as they are written. `settings` are its user's edits.

    Without a database among those, its files are copied to the bucket, and restored from there.
    """

    def __init__(self, folder: Path, settings: Mapping[str, str]) -> None:
        folder.mkdir()
        text = (REPOSITORY / "cluster.yaml").read_text().replace("YOUR_BUCKET", "bucket")
        config, port = yaml.safe_load(text), free_port()
        environment = os.environ | {"HOME": str(folder), "PATH": PATH, "MLFLOW_PORT": str(port)}
        environment.pop("AWS_CA_BUNDLE", None)  # Litestream cannot take one
        subprocess.run(["bash", "-c", config["setup_commands"][0]], env=environment, check=True)
        with (folder / "shiftune.env").open("a") as edited:
            edited.writelines(f"export {name}={value}\n" for name, value in settings.items())
        shown = subprocess.check_output(
            ["bash", "-c", ". ~/shiftune.env; env -0"], env=environment, text=True
        )
        self.variables = dict(line.split("=", 1) for line in shown.split("\0") if line)
        self.uri = f"http://127.0.0.1:{port}"
        commands = config["head_start_ray_commands"][("MLFLOW_BACKEND_STORE_URI" in settings) : 2]
        super().__init__(
            folder,
            ["bash", "-c", "\n".join(commands)],
            lambda: requests.get(f"{self.uri}/health", timeout=5),
            env=environment,
        )


@contextmanager
def serving(uri: str, store: str, folder: Path) -> Iterator[Callable[..., pd.DataFrame]]:
    """`mlflow models serve`, from a folder that holds none of the user's code. Gives a way to post to it."""
    address = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "models",
        "serve",
        "-m",
        uri,
        "-p",
        port,
        "--env-manager",
        "local",
    ]

    def post(**request: Any) -> pd.DataFrame:
        answer = requests.post(f"{address}/invocations", **request)
        assert answer.ok, answer.text
        return pd.DataFrame(answer.json()["predictions"])

    environment = os.environ | {"PATH": PATH, "MLFLOW_TRACKING_URI": store}
    with Server(folder, command, lambda: requests.get(f"{address}/ping").raise_for_status(), env=environment):
        yield post
