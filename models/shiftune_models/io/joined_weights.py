"""The weights of joined backbones, in one file. Each keeps the bytes, and so the hash, that it has alone."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

_PREFIX = "joined/"


def join_weights(parts: Mapping[str, bytes]) -> bytes:
    return safetensors.numpy.save({_PREFIX + name: np.frombuffer(x, np.uint8) for name, x in parts.items()})


def split_weights(content: bytes) -> dict[str, bytes]:
    """Return the weights by each backbone's label, or nothing if they are those of one backbone."""
    stored = safetensors.deserialize(content)
    return {key.removeprefix(_PREFIX): bytes(x["data"]) for key, x in stored if key.startswith(_PREFIX)}
