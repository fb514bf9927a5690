"""`delete`: a search goes, unless something still needs it."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing

from shiftune.jobs.following import find_search
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock
from shiftune.state.own_search import own_id, own_lock
from shiftune.state.storage import Storage
from shiftune.system.home import search_folder, split_reference
from shiftune.system.moves import relocated
from shiftune.system.urls import without_password
from shiftune.tracking.copies import original_remains
from shiftune.tracking.listing import searches_in
from shiftune.tracking.mlflow_store import local_uri, uri_of_search
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.removal import begin_removal, check_unregistered, remove_runs, runs_of
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError
from shiftune_models.io.files import remove_folder

logger = logging.getLogger(__name__)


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
    plain, given = split_reference(name)
    own = own_id(plain)
    is_own = search_folder(plain).is_dir() and (not given or (own or "").startswith(given))
    if is_own and own_lock(plain).is_taken():
        raise Busy(plain)
    is_copy = bool(
        is_own and own and locations.recall(plain, "driver") and original_remains(plain, {"id": own})
    )
    search = _stored(name, tracking_uri or uri_of_search(plain), own, is_own, is_copy)
    runs = runs_of(search) if search else []
    if search:
        check_unregistered(search, runs)
        _check_idle(search, is_own)
    with ExitStack() as stack:
        if is_own:
            stack.enter_context((lock := own_lock(plain)).held(wait=0))
        what = f"{search.full_name}, with its {len(runs) - 1} trials and their models" if search else ""
        if confirm and not confirm(f"Delete {what or f'what this home has of {plain}'}?"):
            return False
        if search:
            search.refresh()  # much can happen while the question waits
            _check_idle(search, is_own)
            runs = begin_removal(search)
            if is_own and not locations.recall(plain, "deleting"):
                if not is_copy and locations.recall(plain, "driver"):
                    _delete_what_lies_apart(search, lock)
                locations.remember(plain, "deleting", search_id=search.id)
            remove_runs(search, runs)
        if is_own:
            remove_folder(search_folder(plain))
    return True


def _stored(reference: str, uri: str, own: str | None, is_own: bool, is_copy: bool) -> StoredSearch | None:
    """None if only this home's folder of it is to go."""
    name, given = split_reference(reference)
    if not is_own:
        search = StoredSearch(reference, uri, to_delete=True)
        if not given:
            raise InputError(
                f"{name} was not run from this home. To delete it anyway, name {search.full_name}."
            )
        return search
    if is_copy and uri != local_uri():
        logger.warning("This home is a copy, so %s stays in MLflow for the original.", name)
        return None
    is_begun = bool(locations.recall(name, "deleting"))
    may_be_unlisted = locations.recall(name, "job") and not is_begun
    if may_be_unlisted or any(search.id == own for search in searches_in(uri)):
        return StoredSearch(reference, uri, to_delete=True)
    if own and not given and not is_begun:  # without an id, it failed before its first trial
        raise InputError(
            f"{name} is not in the MLflow store {without_password(uri)}. Give its own as --tracking-uri. To "
            f"delete only what this home has of it, name it as {name}@{own[:SHOWN_ID]}."
        )
    return None


def _check_idle(search: StoredSearch, is_own: bool) -> None:
    if is_own and locations.recall(search.name, "job"):
        is_running = (
            search.parent.info.status == "RUNNING" and not find_search(search.name, None).status().has_ended
        )
    else:
        is_running = not is_own and search.parent.info.status == "RUNNING"
    if is_running:
        raise Busy(search.name)


def _delete_what_lies_apart(search: StoredSearch, lock: SearchLock) -> None:
    spec = search.spec()
    if spec.get("storage"):
        Storage(relocated(spec["storage"]), f"{search.name}/{search.id}", 0).delete_all()
    if spec.get("study"):
        from shiftune.specs.space import Space  # slow to import
        from shiftune.state.study import Study

        with closing(Study(lock, Space((), None, {}))) as study:
            if (study.manifest() or {}).get("id") == search.id:
                study.delete()
