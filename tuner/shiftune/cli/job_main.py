"""A submitted search, on the cluster's head."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftune.jobs import credentials
from shiftune.jobs.package import CHECKED, JOB_FILE
from shiftune.reporting.text import summary
from shiftune.specs.spec import load_spec
from shiftune.state import locations
from shiftune.system.console import as_command, explaining_interruption, note
from shiftune_models.errors import InputError
from shiftune_models.io.remote import is_uri

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 12 * 3600  # MLflow is waited for this long, since nobody is there to submit again.
_CURES: dict[type, str] = {
    FileNotFoundError: "To upload a file that your code opens by a relative path, list it under `files`.",
    ModuleNotFoundError: "To install a package on the nodes, list it under `requirements`.",
}


def _stores_of_cluster(spec: dict[str, object]) -> dict[str, str]:
    """Return the study and the storage that the head's environment names, where the spec names none."""
    stores = {key: os.environ.get(f"SHIFTUNE_{key.upper()}") for key in ("study", "storage")}
    return {key: place for key, place in stores.items() if place and not spec.get(key)}


@contextmanager
def _explaining_what_was_left_behind() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cure = _CURES.get(type(error.__cause__))
        if cure is None:
            raise
        raise InputError(f"{error}\n{cure}") from error


def main(folder: Path) -> None:
    """Run the job whose package is unpacked in `folder`."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stopped = "Stopped. Submit the same spec to continue the search."
    with as_command("The job"), explaining_interruption(stopped):
        job = json.loads((folder / JOB_FILE).read_bytes())
        request = job["request"] or credentials.receive(job["id"])
        os.environ.update(request["credentials"])
        locations.store_no_passwords()
        # The home must not lie in the uploaded folder, which goes with the job.
        os.environ["SHIFTUNE_HOME"] = str(Path.home() / (os.environ.get("SHIFTUNE_HOME") or ".shiftune"))
        if tuple(job["python"]) != sys.version_info[:2]:
            logger.warning(
                "The cluster runs Python %d.%d, not the submitter's %d.%d. Your code has to suit both.",
                *sys.version_info[:2],
                *job["python"],
            )
        spec = load_spec(request["spec"] | _stores_of_cluster(request["spec"]), local=set())
        uploads = {place: str(folder / name) for place, name in job["uploads"].items()}
        for place, key in spec.inputs().items():
            if place not in uploads and not is_uri(place) and not Path(place).exists():
                raise InputError(
                    f"{key}: {place} does not exist on the head. Copy it there, or give a relative path, "
                    "which is uploaded."
                )
        from shiftune.commands.search import Options, run
        from shiftune.engine.identity import Submission
        from shiftune.tracking.mlflow_store import default_uri

        uri = request["uri"] or default_uri()
        options = Options(
            uri,
            uploads=uploads,
            retry_seconds=_RETRY_SECONDS,
            submission=Submission(job["id"], **request["submitter"]),
            on_checked=lambda search_id: note(f"{CHECKED}{spec.name}@{search_id}"),
        )
        with _explaining_what_was_left_behind():
            print(summary(run(spec, options)))
