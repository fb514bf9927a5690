"""Ray's Jobs API, with a time limit on each request and a message for each way it fails.

It is spoken over REST, so the cluster's Ray need not be this machine's.
"""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import requests
from packaging.requirements import Requirement

from shiftune.system.environment import TOKEN_CURE, cluster_token, exported
from shiftune.system.urls import first_line, is_http
from shiftune_models.errors import InputError, ShiftuneError

_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_SEARCH = "shiftune.search"  # This key of a job's metadata names its search.
_FIRST_SECONDS, _LATER_SECONDS = 10, 300


class Unreachable(ShiftuneError):
    """No Ray dashboard answers at the address."""


def address_from_environment() -> str | None:
    return next(filter(is_http, (os.environ.get(name, "") for name in _ADDRESS_VARIABLES)), None)


def new_job_id(name: str) -> str:
    safe = name.encode("ascii", "replace").decode().replace("?", "_")  # An id goes into URLs.
    return f"{safe}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


class Dashboard:
    """A cluster's dashboard, which serves the Jobs API."""

    def __init__(self, address: str) -> None:
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        if not is_http(self.address):
            raise InputError(f"{address} is not a Ray dashboard's address, such as http://127.0.0.1:8265.")
        token = cluster_token(os.environ)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._headers |= json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}")
        try:
            self._version = self.ask("GET", "version", _FIRST_SECONDS)["ray_version"]
        except (LookupError, TypeError) as error:
            raise Unreachable(f"The server at {self.address} is no Ray dashboard. Check the port.") from error

    def check_version(self) -> None:
        needed = next(x for x in map(Requirement, metadata.requires("shiftune") or []) if x.name == "ray")
        if not needed.specifier.contains(self._version, prereleases=True):
            raise ShiftuneError(
                f"The cluster runs Ray {self._version}, and shiftune needs ray{needed.specifier}. Install "
                "that on the cluster."
            )

    def latest(self, name: str) -> str | None:
        """Return the id of the search's job that has not ended, or else of its last."""
        jobs = [job for job in self.ask("GET", "jobs/") if (job["metadata"] or {}).get(_SEARCH) == name]
        jobs.sort(key=lambda job: (job["status"] in ("PENDING", "RUNNING"), job.get("start_time") or 0))
        return next((job["submission_id"] for job in reversed(jobs) if job["submission_id"]), None)

    def submit(self, name: str, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        from ray.job_submission import JobSubmissionClient  # Only Ray's own client uploads.

        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray lets these variables override the address that it is given.
        with self._explaining(), exported(dict.fromkeys(_ADDRESS_VARIABLES, "")):
            JobSubmissionClient(self.address, headers=dict(self._headers)).submit_job(
                entrypoint=entrypoint, submission_id=job_id, runtime_env=runtime_env, metadata={_SEARCH: name}
            )

    def ask(self, method: str, path: str, seconds: float = _LATER_SECONDS, body: Any = None) -> Any:
        url = f"{self.address}/api/{path}"
        with self._explaining():
            answer = requests.request(method, url, headers=self._headers, timeout=seconds, json=body)
            if answer.status_code in (401, 403):
                raise ShiftuneError(f"The cluster at {self.address} wants its token. {TOKEN_CURE}")
            if answer.status_code == 404 and path == "version":
                return {}
            if not answer.ok:
                raise RuntimeError(answer.text or answer.reason)
            return answer.json()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ConnectionError, requests.RequestException) as error:
            raise Unreachable(
                f"No Ray dashboard answers at {self.address}. Check the address (its port is usually 8265), "
                "and that the tunnel is open: ray dashboard cluster.yaml"
            ) from error
        except RuntimeError as error:
            raise ShiftuneError(f"The cluster at {self.address} refuses: {first_line(error)}") from error
