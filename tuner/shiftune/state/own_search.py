"""Which search this home means by a name."""

import json
import uuid
from contextlib import suppress
from pathlib import Path

import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from shiftune.state import locations
from shiftune.state.locking import CONNECTION, SearchLock, study_url, unusable_database
from shiftune.system.home import check_name, home, search_folder, split_reference
from shiftune_models.errors import InputError, ShiftuneError

# Optuna itself takes seconds to import, and writes to a study that it opens.
_MANIFEST = sqlalchemy.text(
    "SELECT value_json FROM study_user_attributes JOIN studies USING (study_id) "
    "WHERE study_name = :name AND key = 'shiftune'"
)


def own_id(name: str) -> str | None:
    """Of the search that was last run or submitted from here, if that is known."""
    if "search_id" in (known := locations.recall(name, "tracking")):
        return known["search_id"]
    if locations.recall(name, "job"):
        return None
    # In version 1, only the study has it, and the name of a folder if the storage is the home's.
    with suppress(ShiftuneError, ImportError):  # results are read without the study's server
        if found := id_in_study(name, study_url(name, locations.recall(name, "driver").get("study"))):
            return found
    folders = [marker.parent.name for marker in search_folder(name).glob("*/search.txt")]
    return folders[0] if len(folders) == 1 else None


def submitter_token(name: str) -> str:
    """It tells this home from others that submit the same name. It is no secret."""
    with locations.changing(name, "submitter"):
        token = locations.recall(name, "submitter").get("token")
        if not token:
            token = uuid.uuid4().hex
            locations.remember(name, "submitter", token=token)
    return token


def identified(reference: str) -> str:
    """What another machine has to say, to name the search that this home means."""
    name, given = split_reference(reference)
    return f"{name}@{own}" if not given and (own := own_id(name)) else reference


def id_in_study(name: str, url: sqlalchemy.URL) -> str | None:
    is_file = url.get_backend_name() == "sqlite"
    if is_file and not Path(str(url.database)).is_file():  # opening it would create it
        return None
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, connect_args={} if is_file else CONNECTION
    )
    try:
        with engine.connect() as connection:
            is_study = sqlalchemy.inspect(connection).has_table("study_user_attributes")
            manifest = connection.scalar(_MANIFEST, {"name": name}) if is_study else None
    except SQLAlchemyError as error:
        raise unusable_database(url, error) from error
    return json.loads(manifest)["id"] if manifest else None


def own_names() -> list[str]:
    names = []
    for folder in (home() / "searches").glob("*/"):
        with suppress(InputError):  # no search's folder
            names.append(check_name(folder.name))
    return sorted(names)


def own_lock(name: str) -> SearchLock:
    return SearchLock(name, study_url(name, locations.recall(name, "driver").get("study")))
