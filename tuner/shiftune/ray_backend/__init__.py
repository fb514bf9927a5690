"""The only user of Ray Tune: workers, capacity, and moving data."""

import os
import tempfile

from shiftune.system.collector import collect_rarely
from shiftune.system.environment import IN_JOB, import_environment

os.environ.update(import_environment(os.environ))  # before any module here imports Ray
if "RAY_RAYLET_PID" in os.environ:  # a worker, which is about to import torch
    collect_rarely()
if IN_JOB in os.environ:  # the job's folder is deleted by any node that unpacks it to the same place
    os.chdir(tempfile.gettempdir())
