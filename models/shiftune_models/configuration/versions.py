"""Which version of the config a field came with."""

from dataclasses import field
from typing import Any


def since_version_2(default: Any, compare: bool = True) -> Any:
    """A field that is written only where it is used. A config that uses none is still of version 1."""
    return field(default=default, compare=compare, metadata={"version": 2})
