"""The only user of MLflow."""

import os

from shiftune.system.environment import mlflow_environment

# Before any module here imports MLflow, which builds its telemetry client on import.
os.environ.update(mlflow_environment(os.environ))
