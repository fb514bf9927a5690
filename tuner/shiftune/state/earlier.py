"""What has to be known of a stored search before it is planned again."""

from contextlib import closing
from pathlib import Path

from shiftune.records import TEXT_READINGS, Earlier
from shiftune.specs.space import Space
from shiftune.state.locking import SearchLock
from shiftune.state.study import Study


def earlier_search(lock: SearchLock) -> Earlier:
    if lock.url.get_backend_name() == "sqlite" and not Path(lock.url.database or "").is_file():
        return Earlier()
    with closing(Study(lock, Space((), None, {}))) as study:
        manifest = study.manifest()
    if manifest is None:
        return Earlier()
    identity = manifest["identity"]
    listed = identity.get("the listed backbones")
    return Earlier(
        backbones=tuple(listed or [identity["model.backbone"]]),
        is_listed=bool(listed),
        uses_names=identity.get("model.class_names", False),
        predates_checks=not identity.get("the backbone's check"),
        predates_recipe="model.class_names" not in identity,
        rungs=identity.get("search.stopping.rungs"),
        architecture={key: key in identity.get("the reading of text", ()) for key in TEXT_READINGS},
        text_columns=tuple(identity.get("data.text_column", ())),
        label_floor="auto" if "data.label_floor" in identity else 0.0,
        extrapolates=identity.get("train.extrapolates", False),
        columns=None if "data.weight_column" in identity else tuple(identity.get("the columns", ())),
        group_column=identity.get("data.group_column"),
        time_column=identity.get("data.time_column"),
    )
