"""The only user of MLflow, in which a search is a parent run with a child run for each trial.

The store: `layout` has its names, `mlflow_store` opens it, and `runs` and `artifacts` reach what is in it.
A store on this machine is read from its `database` and its files, without importing MLflow.
Writing: the `recorder` puts what happens into the `journal`, and the `sender` takes it from there to MLflow.
Reading: `finding` says which search a name means, and the `reader` gives its trials, `labels` and models.
"""

import os

from shiftune.system.environment import mlflow_environment

# This comes before any module here imports MLflow, which builds its telemetry client on import.
os.environ.update(mlflow_environment(os.environ))
