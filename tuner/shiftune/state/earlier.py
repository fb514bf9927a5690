"""What has to be known of a stored search before it is planned again."""

from contextlib import closing
from pathlib import Path

from shiftune.specs.space import Space
from shiftune.state.locking import SearchLock
from shiftune.state.study import Study


def predates_checks(lock: SearchLock) -> bool:
    """Such a search goes on with the preprocessing that it began with, so that its trials compare."""
    if lock.url.get_backend_name() == "sqlite" and not Path(lock.url.database or "").is_file():
        return False
    with closing(Study(lock, Space((), None, {}))) as study:
        manifest = study.manifest()
    return manifest is not None and not manifest["identity"].get("the backbone's check")
