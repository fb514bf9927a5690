"""A report's thumbnails, from the target itself, where MLflow has none of this winner's."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from shiftune.reporting.png import thumbnail
from shiftune.system.home import data_cache
from shiftune_models.configuration.config import Config, each_place
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError


def thumbnails_from_data(config: Config, ids: Mapping[int, str]) -> dict[int, bytes]:
    """By the keys of `ids`. There are none unless the target is on this machine, and is unchanged."""
    data = config.data
    target, digest = data.target or data.target_validation or data.target_train, data.hashes.get("target", "")
    if not target or not all(Path(place).exists() for place in each_place(target)):
        return {}
    from shiftune_models.inputs import kind_of  # slow to import
    from shiftune_models.inputs.opening import check_contents, open_samples

    if not (kind := kind_of(config.model)).has_thumbnails:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        store = ArrayStore(data_cache())
        store = store if store.path(digest).exists() else ArrayStore(Path(scratch))
        try:
            samples = open_samples(target, "target", data)
            check_contents(samples, config.model)
            stored = store.prepare(samples, config.model)
        except (InputError, OSError):
            return {}
        if stored.digest != digest:
            return {}
        images, rows = store.open(digest), {samples.ids[n]: row for row, n in enumerate(stored.order)}
        return {
            key: thumbnail(kind.as_image(images[rows[name]])) for key, name in ids.items() if name in rows
        }
