"""Passwords and tokens reach a job's driver, and nothing that outlasts it.

Ray keeps a job's package on every node's disk, and its variables in its record. So the driver makes a key
pair in memory, and logs the public key. `submit` encrypts to that, and posts the result through the Jobs API.
"""

import base64
import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cryptography.fernet import Fernet
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from shiftune.jobs.client import Dashboard
from shiftune.system.console import note
from shiftune_models.errors import ShiftuneError

ASKING = "Waiting for the credentials, encrypted to "
_MLFLOW_KEYS = ("USERNAME", "PASSWORD", "TOKEN", "AUTH", "AWS_SIGV4", "INSECURE_TLS")
_VARIABLES = ["DATABRICKS_HOST", "DATABRICKS_TOKEN", "PGPASSWORD"]
_VARIABLES += [f"MLFLOW_TRACKING_{key}" for key in _MLFLOW_KEYS]
_WAIT_SECONDS = 180


def forwarded(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in _VARIABLES if name in environment}


def holds_secrets(request: Mapping[str, Any]) -> bool:
    """Return whether it has credentials, or an address that may have one before its host or in its query."""
    return bool(request["credentials"] or re.search(r'://(?:[^"\\]|\\.)*[@?]', json.dumps(request)))


def seal(request: Mapping[str, Any], public_key: str) -> dict[str, str]:
    own = X25519PrivateKey.generate()
    sealed = _cipher(own, public_key).encrypt(json.dumps(request).encode())
    return {"key": _public(own), "sealed": sealed.decode()}


def unseal(message: Mapping[str, str], own: X25519PrivateKey) -> dict[str, Any]:
    return json.loads(_cipher(own, message["key"]).decrypt(message["sealed"]))


def send(request: Mapping[str, Any], asking_line: str, dashboard: Dashboard, job_id: str) -> None:
    """Post the sealed request as the record of a job that does nothing, which the driver can read."""
    message = seal(request, asking_line.removeprefix(ASKING).strip())
    job = {"entrypoint": "exit 0", "submission_id": f"{job_id}-credentials", "metadata": message}
    dashboard.ask("POST", "jobs/", body=job)


def receive(job_id: str) -> dict[str, Any]:
    from ray.job_submission import JobSubmissionClient

    own = X25519PrivateKey.generate()
    deadline = time.monotonic() + _WAIT_SECONDS
    note(ASKING + _public(own))
    client = JobSubmissionClient(os.environ["RAY_ADDRESS"])
    while time.monotonic() < deadline:
        with suppress(RuntimeError):  # There is no such job yet.
            return unseal(client.get_job_info(f"{job_id}-credentials").metadata or {}, own)
        time.sleep(0.2)
    raise ShiftuneError("`submit` ended before it had sent the credentials. Submit again, and let it return.")


def _public(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def _cipher(own: X25519PrivateKey, public_key: str) -> Fernet:
    shared = own.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public_key)))
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(shared).digest()))
