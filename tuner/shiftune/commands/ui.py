"""Serving the MLflow UI on the local store."""

import signal
import socket
import subprocess
import sys

from shiftune.system.home import home
from shiftune.system.signals import handling
from shiftune.system.urls import is_http, is_missing_file, without_password
from shiftune.tracking.mlflow_store import default_uri, explaining_failure, open_client
from shiftune.tracking.relocation import artifact_folder
from shiftune.tracking.views import leaderboard_links
from shiftune_models.errors import InputError, ShiftuneError

_HOST = "127.0.0.1"


def server_command(uri: str, port: int) -> list[str]:
    options = ["--backend-store-uri", uri, "--host", _HOST, "--port", str(port), "--workers", "1"]
    options += ["--artifacts-destination", str(home() / "artifacts"), "--app-name", "shiftune"]
    return [sys.executable, "-m", "mlflow", "server", *options]


def ui(port: int = 5000, *, tracking_uri: str | None = None) -> None:
    """Serve the UI to this machine only, until interrupted. It prints a link to each search's trials.

    >>> ui(port=5000)  # doctest: +SKIP
    """
    uri = tracking_uri or default_uri()
    if is_http(uri):
        raise InputError(
            f"Your searches go to the MLflow server at {without_password(uri)}. Open that address."
        )
    if is_missing_file(uri):
        folder = artifact_folder(uri).parent
        raise InputError(f"There are no searches in {folder}. Run this where one ran, or set SHIFTUNE_HOME.")
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} ({error}). Choose another with --port.") from None
    with explaining_failure(uri):
        links = leaderboard_links(open_client(uri))  # Opening the store follows artifacts that moved.
    print(f"Starting the MLflow UI at http://{_HOST}:{port} (Ctrl-C stops it)", flush=True)
    for name, link in links.items():
        print(f"  {name}: http://{_HOST}:{port}/{link}", flush=True)
    with (
        handling(signal.default_int_handler, signal.SIGTERM),
        subprocess.Popen(server_command(uri, port), stdout=sys.__stderr__) as server,
    ):
        try:
            if server.wait():
                raise ShiftuneError(f"The MLflow server ended with status {server.returncode}.")
        except KeyboardInterrupt:
            server.terminate()
