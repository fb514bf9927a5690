"""Ray's Jobs API, with a time limit on each request and a message for each way it fails."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import requests
from ray.job_submission import JobDetails, JobSubmissionClient

from shiftune.system.environment import TOKEN_CURE, exported
from shiftune.system.urls import first_line, is_http
from shiftune_models.errors import InputError, ShiftuneError

ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_SEARCH = "shiftune.search"
_FIRST_SECONDS, _LATER_SECONDS = 10, 300


class Unreachable(ShiftuneError):
    pass


class _TimedClient(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        seconds = _FIRST_SECONDS if endpoint == "/api/version" else _LATER_SECONDS
        return super()._do_request(method, endpoint, timeout=seconds, **options)


def address_from_environment() -> str | None:
    return next((value for name in ADDRESS_VARIABLES if is_http(value := os.environ.get(name, ""))), None)


class Jobs:
    def __init__(self, address: str) -> None:
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        if not is_http(self.address):
            raise InputError(f"{address} is not a Ray dashboard's address, such as http://127.0.0.1:8265.")
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray lets these variables override the address that it is given.
        with self._explaining(), exported(dict.fromkeys(ADDRESS_VARIABLES, "")):
            self._client = _TimedClient(self.address)

    def check_version(self) -> None:
        theirs = str(self._client._server_ray_version)
        if theirs.split(".")[:2] != ray.__version__.split(".")[:2]:
            raise ShiftuneError(
                f"The cluster runs Ray {theirs}, and this shiftune runs on Ray {ray.__version__}. Install "
                f"ray=={ray.__version__} on the cluster."
            )

    def latest(self, name: str) -> JobDetails | None:
        """The search's job that has not ended, or else its last."""
        with self._explaining():
            own = [job for job in self._client.list_jobs() if (job.metadata or {}).get(_SEARCH) == name]
        own = [job for job in own if job.submission_id]
        return max(own, key=lambda job: (not job.status.is_terminal(), job.start_time or 0), default=None)

    def submit(self, name: str, entrypoint: str, runtime_env: dict[str, Any]) -> str:
        safe = name.encode("ascii", "replace").decode().replace("?", "_")  # an id goes into URLs
        job_id = f"{safe}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        with self._explaining():
            return self._client.submit_job(
                entrypoint=entrypoint, submission_id=job_id, runtime_env=runtime_env, metadata={_SEARCH: name}
            )

    def details(self, job_id: str) -> JobDetails:
        with self._explaining():
            return self._client.get_job_info(job_id)

    def logs(self, job_id: str) -> str:
        with self._explaining():
            return self._client.get_job_logs(job_id)

    def stop(self, job_id: str) -> None:
        with self._explaining():
            self._client.stop_job(job_id)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.AuthenticationError as error:
            raise ShiftuneError(f"The cluster at {self.address} wants its token. {TOKEN_CURE}") from error
        except (ConnectionError, requests.RequestException, KeyError) as error:
            raise Unreachable(
                f"No Ray dashboard answers at {self.address}. Check the address (its port is usually 8265), "
                "and that the tunnel is open: ray dashboard cluster.yaml"
            ) from error
        except RuntimeError as error:
            if "Version check returned 404" in str(error):
                raise Unreachable(
                    f"The server at {self.address} is no Ray dashboard. Check the port."
                ) from error
            raise ShiftuneError(f"The cluster at {self.address} refuses: {first_line(error)}") from error
