"""What has to be known of a stored search before it is planned again."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from shiftune.specs.space import Space
from shiftune.state.locking import SearchLock
from shiftune.state.study import Study


@dataclass(frozen=True)
class Earlier:
    """A search goes on with the choices that it began with, so that its trials compare."""

    backbones: tuple[str, ...] = ()  # by label: those that it kept
    is_listed: bool = False  # they were kept from a list
    uses_names: bool | None = None
    predates_checks: bool = False  # and has the preprocessing of that time
    predates_recipe: bool = False  # a method that it names runs as published
    rungs: list[float] | None = None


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
        tuple(listed or [identity["model.backbone"]]),
        bool(listed),
        identity.get("model.class_names", False),
        not identity.get("the backbone's check"),
        "model.class_names" not in identity,
        identity.get("search.stopping.rungs"),
    )
