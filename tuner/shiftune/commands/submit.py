"""`submit`: check a spec, ship it to a cluster, and see that it starts there."""

import logging
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from shiftune.jobs import credentials, package
from shiftune.jobs.client import Dashboard, address_from_environment, new_job_id
from shiftune.jobs.following import STOP_SECONDS, Job, follow
from shiftune.records import Status
from shiftune.specs.spec import Spec, load_spec
from shiftune.state import locations
from shiftune.state.own_search import identified, own_id
from shiftune.system.console import WARNING
from shiftune.system.environment import IN_JOB, mlflow_environment
from shiftune.system.urls import SQLITE, is_http, without_password
from shiftune.tracking import mlflow_store
from shiftune.tracking.experiments import open_experiment
from shiftune_models.data.draws import refuse_draw
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.io.files import PathLike

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 90  # Beyond this, the job is installing packages or preparing much data.


def submit(
    spec: PathLike | Mapping[str, Any],
    *,
    address: str | None = None,
    trials: int | None = None,
    wait: bool = False,
    join: str | None = None,
    on_submitted: Callable[[Status], None] = lambda status: None,
    on_line: Callable[[str], None] = lambda line: None,
) -> Status:
    """Run a search on a Ray cluster as a job. Submitted again, it continues.

    This returns once the job has checked the spec against the cluster, and raises what that check finds.
    With `wait`, it gives each line of the job's log to `on_line`, and returns when the job has ended.
    `join` is the id of a search of this name that was submitted from another home, to continue it.

    >>> submit("spec.yaml", address="http://127.0.0.1:8265", wait=True).state  # doctest: +SKIP
    'succeeded'
    """
    local: set[str] = set()
    loaded = load_spec(spec, trials, local)
    for place in local:
        refuse_draw(Path(place), "A job takes only files, so run `shiftune.search` on the cluster.")
    other = loaded.search.start_from
    if other and other != loaded.name:  # The head may mean another search by that name.
        search = loaded.search.model_copy(update={"start_from": identified(other)})
        loaded = loaded.model_copy(update={"search": search})
    if loaded.storage in local:
        raise InputError("`storage` has to outlive the job. Give an absolute path on the head, or a URI.")
    uri = loaded.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or ""
    cluster_uri = loaded.tracking.cluster_uri or uri
    if cluster_uri.startswith(SQLITE) and not Path(cluster_uri.removeprefix(SQLITE)).is_absolute():
        raise InputError(
            f"The MLflow store {cluster_uri} would go with the job. Name a server as tracking.uri."
        )
    uploads = package.uploads_of(loaded, local, Path() if isinstance(spec, Mapping) else Path(spec).parent)
    requirements = _requirements(loaded)
    job = _new_job(loaded.name, address or address_from_environment())
    client = mlflow_store.open_client(uri) if is_http(uri) else None
    request = package.request_of(loaded, cluster_uri or None, os.environ)
    request["submitter"] = {"token": _submitter_token(loaded.name), "joins": join}
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "job.zip")
        package.write_package(archive, loaded, uploads, job.id, request)
        if not (loaded.code or loaded.function):  # A user's code may need what only the cluster has.
            from shiftune.engine.plan import check_settings

            check_settings(loaded)
        link = None
        if client:
            name = loaded.tracking.experiment or loaded.name
            experiment = open_experiment(client, uri, name, list(loaded.search.space))
            link = f"{without_password(uri).rstrip('/')}/#/experiments/{experiment.experiment_id}"
        elif not mlflow_store.is_server(cluster_uri):
            logger.warning("No MLflow server is named, so results stay on the head. Set tracking.uri.")
        environment = runtime_environment(archive, requirements)
        job.dashboard.submit(loaded.name, job.id, f"exec python {package.BOOTSTRAP}", environment)
    locations.remember_search(loaded.name, loaded.tracking.uri, own_id(loaded.name))
    locations.remember(loaded.name, "job", address=job.dashboard.address, mlflow_link=link, job_id=job.id)
    on_submitted(job.status())
    if credentials.holds_secrets(request):
        lines = (line for new, _ in follow(job) for line in new)
        asking = next((line for line in lines if line.startswith(credentials.ASKING)), None)
        if asking:
            credentials.send(request, asking, job.dashboard, job.id)
    return _follow(job, loaded, wait, on_line)


def _new_job(name: str, address: str | None) -> Job:
    """Return the job that is about to be submitted, unless the cluster cannot take it."""
    if not address:
        raise InputError("Give the cluster's --address, such as http://127.0.0.1:8265 through a tunnel.")
    dashboard = Dashboard(address)
    dashboard.check_version()
    earlier = dashboard.latest(name)
    if earlier and not Job(name, dashboard, earlier).status().has_ended:
        raise ShiftuneError(
            f"The search {name} is running as the job {earlier}. Wait for it, or run: "
            f"shiftune stop {name} --address {dashboard.address}"
        )
    return Job(name, dashboard, new_job_id(name))


def _submitter_token(name: str) -> str:
    """Return the token that tells this home from others that submit the same name. It is no secret."""
    with locations.changing(name, "submitter"):
        token = locations.recall(name, "submitter").get("token") or uuid.uuid4().hex
        locations.remember(name, "submitter", token=token)
    return token


def runtime_environment(archive: Path, requirements: list[str]) -> dict[str, Any]:
    """Return the job's environment. Ray keeps it on record, so nothing in it comes from this machine's."""
    variables = mlflow_environment({}) | {IN_JOB: "1"}
    variables["RAY_JOB_STOP_WAIT_TIME_S"] = str(STOP_SECONDS)  # Ray would kill the driver after 3 seconds.
    packages = {"pip": requirements} if requirements else {}
    return {"working_dir": str(archive), "env_vars": variables, **packages}


def _requirements(spec: Spec) -> list[str]:
    lines = []
    for given in spec.requirements:
        if not (Path(given).is_absolute() and given.lower().endswith(".txt")):
            lines.append(given)
            continue
        try:
            lines += Path(given).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"requirements: cannot read {given} as UTF-8 text ({error}).") from None
    lines = [line.strip() for line in lines if line.strip() and not line.strip().startswith("#")]
    for line in lines:
        if re.search(r"https?://(?![^/\s@]*\$\{)[^/\s@]+@", line):
            raise InputError(
                f"requirements: {without_password(line)} has a password, which Ray would keep in the job's "
                "record. Write ${NAME} in its place, and set that variable on the nodes."
            )
    return lines


def _follow(job: Job, spec: Spec, wait: bool, on_line: Callable[[str], None]) -> Status:
    deadline = time.monotonic() + _CHECK_SECONDS
    is_checked = False
    for lines, found in follow(job):
        for line in lines:
            if line.startswith(package.CHECKED):
                is_checked = True
                locations.remember_search(spec.name, spec.tracking.uri, line.rpartition("@")[2].strip())
        if found.state == "failed" and not is_checked:
            error = InputError if found.exit_status == 2 else ShiftuneError
            raise error(f"On the cluster: {found.message}")
        for line in lines:
            if wait:
                on_line(line)
            elif line.startswith(WARNING):
                logger.warning("%s", line.removeprefix(WARNING))
        if not wait and (is_checked or time.monotonic() > deadline):
            if not is_checked:
                logger.warning("The job is still getting ready. `shiftune status` will say if a check fails.")
            break
    return found
