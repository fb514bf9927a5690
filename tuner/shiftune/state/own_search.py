"""Which search this home means by a name."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from shiftune.state import locations
from shiftune.system.home import check_name, home, search_folder, split_reference
from shiftune.system.moves import former_homes
from shiftune_models.errors import InputError, ShiftuneError

if TYPE_CHECKING:  # SQLAlchemy is slow to import, and the home's record usually has the answer.
    import sqlalchemy

    from shiftune.state.locking import SearchLock

# Optuna itself takes seconds to import, and writes to a study that it opens.
_MANIFEST = (
    "SELECT value_json FROM study_user_attributes JOIN studies USING (study_id) "
    "WHERE study_name = :name AND key = 'shiftune'"
)


def own_names() -> list[str]:
    names = []
    for folder in (home() / "searches").glob("*/"):
        with suppress(InputError):  # It is no search's folder.
            names.append(check_name(folder.name))
    return sorted(names)


def own_lock(name: str) -> "SearchLock":
    from shiftune.state.locking import SearchLock, study_url

    return SearchLock(name, study_url(name, locations.recall(name, "driver").get("study")))


def own_id(name: str) -> str | None:
    """Return the id of the search that was last run or submitted from here, if that is known."""
    record = locations.recall(name, "tracking")
    if "search_id" in record or locations.recall(name, "job"):
        return record.get("search_id")
    # Without a record, the study has the id, and so has the name of the storage's folder.
    folders = [marker.parent.name for marker in search_folder(name).glob("*/search.txt")]
    only_folder = folders[0] if len(folders) == 1 else None
    with suppress(ShiftuneError, ImportError):  # Results are read without the study's server.
        return _id_in_study(name, own_lock(name).url) or only_folder
    return only_folder


def is_own(reference: str) -> bool:
    """Return whether NAME or NAME@ID may mean this home's search."""
    name, given_id = split_reference(reference)
    return not given_id or (own_id(name) or "").startswith(given_id)


def identified(reference: str) -> str:
    """Return how another machine has to name the search that this home means."""
    name, given_id = split_reference(reference)
    search_id = None if given_id else own_id(name)
    return f"{name}@{search_id}" if search_id else reference


def original_remains(name: str, search_id: str) -> bool:
    """Return whether the search is still in one of this home's former places, of which it is then a copy."""
    from shiftune.state.locking import study_url

    ours = study_url(name, None)
    for place in former_homes():
        theirs = place / "searches" / name / "study.db"
        with suppress(OSError):
            is_other = not theirs.samefile(str(ours.database))
            if is_other and _id_in_study(name, ours.set(database=str(theirs))) == search_id:
                return True
    return False


def _id_in_study(name: str, url: "sqlalchemy.URL") -> str | None:
    import sqlalchemy

    from shiftune.state.locking import CONNECTION, unusable_database

    is_file = url.get_backend_name() == "sqlite"
    if is_file and not Path(str(url.database)).is_file():  # Opening it would create it.
        return None
    options = {} if is_file else CONNECTION
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=options)
    try:
        with engine.connect() as connection:
            is_study = sqlalchemy.inspect(connection).has_table("study_user_attributes")
            manifest = connection.scalar(sqlalchemy.text(_MANIFEST), {"name": name}) if is_study else None
    except sqlalchemy.exc.SQLAlchemyError as error:
        raise unusable_database(url, error) from error
    return json.loads(manifest)["id"] if manifest else None
