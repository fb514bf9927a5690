"""The report's pictures of target samples."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shiftune.reporting.overlays import background
from shiftune.reporting.png import thumbnail
from shiftune.system.home import data_cache
from shiftune.tracking import layout
from shiftune.tracking.reader import StoredSearch
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config, each_place
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.opening import check_contents, open_samples
from shiftune_models.same_target import as_target_of

_MAKERS = {layout.SMALL: thumbnail, layout.BACKGROUNDS: background}


def pictures(search: StoredSearch, config: Config, rows: Sequence[int], key: str) -> dict[int, bytes]:
    """Return those of one size, by row. The search has stored those of its own winner's rows only."""
    found = search.thumbnails(key)
    if not found.keys() >= set(rows):
        samples = _from_files(config, {search.data.target_ids[row]: row for row in rows})
        found |= {row: _MAKERS[key](sample) for row, sample in samples.items()}
    return found


def _from_files(config: Config, rows: Mapping[str, int]) -> dict[int, Array]:
    """Return nothing unless the target is on this machine, and is unchanged."""
    data = config.data
    target = data.target or data.target_validation or data.target_train
    if not target or not all(Path(place).exists() for place in each_place(target)):
        return {}
    as_image = kind_of(config.model).thumbnail
    if as_image is None:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        cache = ArrayStore(data_cache())
        store = cache if cache.path(data.hashes.get("target", "")).exists() else ArrayStore(Path(scratch))
        try:
            samples = open_samples(target, "target", data)
            check_contents(samples, config.model)
            stored = as_target_of(config, samples, store)
        except (InputError, OSError):
            return {}
        if stored is None:
            return {}
        found = zip((samples.ids[n] for n in stored.order), store.open(stored.digest), strict=True)
        return {rows[name]: np.array(as_image(sample)) for name, sample in found if name in rows}
