"""The source in the target's style. Each style is stored once, as a further array of the same rows."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from shiftune_models.configuration.config import Config
from shiftune_models.data.scenes import Scene
from shiftune_models.data.store import ArrayStore
from shiftune_models.data.styles import STYLES
from shiftune_models.training.preparation import PreparedData

STYLE = "style"  # the setting that names one
_STYLES_VERSION = 1


def with_styles(
    prepared: PreparedData, config: Config, store: ArrayStore, searched: Iterable[object] = ()
) -> PreparedData:
    """Add the styles that the config or its members ask for, and the `searched` ones."""
    source, target = prepared.domains.source, prepared.domains.target
    if not (source and target and config.model.network.levels):
        return prepared
    wanted = {*searched, config.params.get(STYLE), *(member.params.get(STYLE) for member in config.members)}
    styled = {name: _stored(name, source.digest, target.digest, store) for name in STYLES if name in wanted}
    return replace(prepared, styled=styled)


def _stored(name: str, source: str, target: str, store: ArrayStore) -> str:
    digest = hashlib.sha256(f"{_STYLES_VERSION} {name} {source} {target}".encode()).hexdigest()
    if not store.path(digest).exists():
        scenes = store.open(source)
        pairs = zip(STYLES[name](scenes, store.open(target)), scenes, strict=True)
        rows = (Scene(pixels, Scene.of(row).own_size).row() for pixels, row in pairs)
        store.put_rows(rows, len(scenes), digest, is_ragged=True)
    return digest
