"""`delete`: a search goes, unless something still needs it."""

import logging
from collections.abc import Callable
from contextlib import closing

from shiftune.jobs.following import find_search
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock
from shiftune.state.own_search import is_own, original_remains, own_id, own_lock
from shiftune.state.storage import Storage
from shiftune.system.home import full_name, search_folder, split_reference
from shiftune.system.moves import relocated
from shiftune.system.urls import without_password
from shiftune.tracking.finding import searches_in
from shiftune.tracking.mlflow_store import local_uri, uri_of_search
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.removal import begin_removal, removable_runs, remove_runs
from shiftune_models.errors import InputError
from shiftune_models.io.files import remove_folder

logger = logging.getLogger(__name__)

Confirm = Callable[[str], bool]


def delete(
    name: str, *, tracking_uri: str | None = None, confirm: Callable[[str], bool] | None = None
) -> bool:
    """Delete a search for good: its runs, its models and its study. Pulled models and your data stay.

    It refuses one that is running, or that a registered model came from. `confirm` is told what would go, and
    can say no. It returns whether the search was deleted.

    >>> delete("pumps")
    Traceback (most recent call last):
    shiftune_models.errors.InputError: pumps@... is kept, because the registry needs its files...
    """
    plain, given_id = split_reference(name)
    uri = tracking_uri or uri_of_search(plain)
    if search_folder(plain).is_dir() and is_own(name):
        return _delete_own(name, uri, confirm)
    search = StoredSearch(name, uri, to_delete=True)
    if not given_id:
        raise InputError(f"{plain} was not run from this home. To delete it anyway, name {search.full_name}.")
    if not _is_agreed(search, confirm, is_running=lambda: True):
        return False
    remove_runs(search, begin_removal(search))
    return True


def _delete_own(reference: str, uri: str, confirm: Confirm | None) -> bool:
    name, _ = split_reference(reference)
    lock = own_lock(name)
    if lock.is_taken():
        raise Busy(name)
    search_id = own_id(name)
    was_driven_here = bool(locations.recall(name, "driver"))
    is_copy = bool(search_id and was_driven_here and original_remains(name, search_id))
    if is_copy and uri != local_uri():
        logger.warning("This home is a copy, so %s stays in MLflow for the original.", name)
        search = None
    else:
        search = _in_store(reference, uri, search_id)  # This sends what is left over, which takes the lock.
    with lock.held(wait=0):
        if search:
            if not _is_agreed(search, confirm, is_running=lambda: _is_job_running(name)):
                return False
            runs = begin_removal(search)
            if not locations.recall(name, "deleting"):
                if was_driven_here and not is_copy:
                    _delete_what_lies_apart(search, lock)
                locations.remember(name, "deleting", search_id=search.id)
            remove_runs(search, runs)
        elif confirm and not confirm(f"Delete what this home has of {name}?"):
            return False
        remove_folder(search_folder(name))
    return True


def _in_store(reference: str, uri: str, search_id: str | None) -> StoredSearch | None:
    """Return this home's search in MLflow, or None if only the home's folder of it is to go."""
    name, given_id = split_reference(reference)
    has_begun = bool(locations.recall(name, "deleting"))
    may_be_unlisted = locations.recall(name, "job") and not has_begun
    if may_be_unlisted or any(search.id == search_id for search in searches_in(uri)):
        return StoredSearch(reference, uri, to_delete=True)
    if search_id and not given_id and not has_begun:  # Without an id, it failed before its first trial.
        raise InputError(
            f"{name} is not in the MLflow store {without_password(uri)}. Give its own as --tracking-uri. To "
            f"delete only what this home has of it, name it as {full_name(name, search_id)}."
        )
    return None


def _is_agreed(search: StoredSearch, confirm: Confirm | None, is_running: Callable[[], bool]) -> bool:
    """Ask the user, unless the search has to stay. `is_running` is asked if MLflow says that it runs."""

    def check_idle() -> None:
        if search.parent.info.status == "RUNNING" and is_running():
            raise Busy(search.name)

    trials = len(removable_runs(search)) - 1
    check_idle()
    if confirm and not confirm(f"Delete {search.full_name}, with its {trials} trials and their models?"):
        return False
    search.refresh()  # Much can happen while the question waits.
    check_idle()
    return True


def _is_job_running(name: str) -> bool:
    return bool(locations.recall(name, "job")) and not find_search(name, None).status().has_ended


def _delete_what_lies_apart(search: StoredSearch, lock: SearchLock) -> None:
    spec = search.spec()
    if spec.get("storage"):
        Storage(relocated(spec["storage"]), f"{search.name}/{search.id}", 0).delete_all()
    if spec.get("study"):
        from shiftune.state.study import Study  # slow to import

        with closing(Study(lock)) as study:
            if (study.manifest() or {}).get("id") == search.id:
                study.delete()
