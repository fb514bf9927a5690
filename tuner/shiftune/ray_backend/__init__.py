"""The only user of Ray Tune: workers, capacity, and moving data."""

import os

from shiftune.system.collector import collect_rarely
from shiftune.system.environment import import_environment

os.environ.update(import_environment(os.environ))  # before any module here imports Ray
if "RAY_RAYLET_PID" in os.environ:  # a worker, which is about to import torch
    collect_rarely()
