"""Whether two searches, or a model and some files, have the same target."""

import hashlib
from dataclasses import dataclass
from typing import Self

from shiftune_models.configuration.config import Config
from shiftune_models.data.bounds import bounded
from shiftune_models.data.samples import Samples
from shiftune_models.data.store import ArrayStore, StoredSamples


@dataclass(frozen=True)
class Fingerprint:
    """What is known of a target without reading it."""

    content: str  # the hash of its encoded samples
    encoding: tuple[str, ...]  # hashes of what encoded them, of which a stored record may have only the first
    place: str
    count: int | None = None

    @classmethod
    def of(cls, config: Config, count: int | None = None) -> Self:
        model = config.model
        layout = (model.input_shape, model.framing, model.columns)  # homes store the hash of its repr
        scales = (model.pixel_ranges, [column.median for column in model.array_columns], model.encoding)
        encoding = tuple(hashlib.sha256(repr(part).encode()).hexdigest() for part in (layout, scales))
        return cls(config.data.hashes.get("target", ""), encoding, str(config.data.target), count)


def is_same_target(first: Fingerprint, second: Fingerprint) -> bool:
    """Return whether the contents match or, if they cannot be compared, the places and the counts.

    Another source or backbone encodes the same target in another way, and so gives it another hash.
    """
    if first.content == second.content:
        return True
    if all(ours == theirs for ours, theirs in zip(first.encoding, second.encoding, strict=False)):
        return False
    counts = {first.count, second.count} - {None}
    return first.place == second.place and len(counts) <= 1


def as_target_of(config: Config, samples: Samples, store: ArrayStore) -> StoredSamples | None:
    """Encode the samples for this config's model, and return them only if they are its target."""
    stored = store.prepare(bounded(samples, config.model), config.model)
    known = Fingerprint.of(config)
    found = Fingerprint(stored.digest, known.encoding, str(samples.path))
    return stored if is_same_target(known, found) else None
