"""Which version of the config a field came with.

Such a field is written only where it is used, and a config has the version of the newest one that it uses.
"""

from dataclasses import field
from typing import Any


def since_version_2(default: Any, compare: bool = True) -> Any:
    return field(default=default, compare=compare, metadata={"version": 2})


def since_version_3(default: Any, compare: bool = True) -> Any:
    return field(default=default, compare=compare, metadata={"version": 3})
