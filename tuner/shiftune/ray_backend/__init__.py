"""The only user of Ray Tune: workers, capacity, and moving data."""

import os

from shiftune.system.environment import import_environment

os.environ.update(import_environment(os.environ))  # before any module here imports Ray
