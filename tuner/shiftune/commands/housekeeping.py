"""Living with many searches: `list`, `delete` and `clean`."""

import logging
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from shiftune.jobs.following import find_search
from shiftune.records import RECORD_VERSION
from shiftune.state import locations
from shiftune.state.locking import Busy, SearchLock, study_url
from shiftune.state.own_search import own_id
from shiftune.state.storage import Storage
from shiftune.system.cache import holding_cache, used_by_searches
from shiftune.system.home import SHOWN_ID, check_name, data_cache, home, search_folder, split_reference
from shiftune.system.moves import relocated
from shiftune.system.urls import without_password
from shiftune.tracking.copies import original_remains
from shiftune.tracking.listing import SearchRecord, searches_in
from shiftune.tracking.mlflow_store import default_uri, local_uri, uri_of_search
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.removal import registered_from, remove_runs, runs_of
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.frames import Records

logger = logging.getLogger(__name__)


def list_searches(*, tracking_uri: str | None = None) -> Records[SearchRecord]:
    """Every search in the usual store, and this home's in any other, the newest first.

    >>> "pumps" in [search.name for search in list_searches()]
    True
    """
    usual = tracking_uri or default_uri()
    found = searches_in(usual)
    for uri in () if tracking_uri else {uri_of_search(name) for name in _own_names()} - {usual}:
        try:
            found += [
                x for x in searches_in(uri) if x.id == own_id(x.name) and x.id not in {y.id for y in found}
            ]
        except ShiftuneError as error:
            logger.warning("Some searches are not listed. %s", error)
    found = [replace(x, state="stopped") if _was_killed(x) else x for x in found]
    return Records(sorted(found, key=lambda search: search.started, reverse=True))


def _own_names() -> list[str]:
    names = []
    for folder in (home() / "searches").glob("*/"):
        with suppress(InputError):  # no search's folder
            names.append(check_name(folder.name))
    return sorted(names)


def _lock(name: str) -> SearchLock:
    return SearchLock(name, study_url(name, locations.recall(name, "driver").get("study")))


def _was_killed(search: SearchRecord) -> bool:
    """Such a driver could not tell MLflow."""
    if search.state != "running" or own_id(search.name) != search.id or locations.recall(search.name, "job"):
        return False
    with suppress(ShiftuneError):
        return not _lock(search.name).is_taken()
    return False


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
    if is_own and _lock(plain).is_taken():
        raise Busy(plain)
    is_copy = bool(
        is_own and own and locations.recall(plain, "driver") and original_remains(plain, {"id": own})
    )
    search = _stored(name, tracking_uri or uri_of_search(plain), own, is_own, is_copy)
    runs = runs_of(search) if search else []
    if search:
        _check_unused(search, registered_from(search, runs), is_own)
    with ExitStack() as stack:
        if is_own:
            stack.enter_context((lock := _lock(plain)).held(wait=0))
        what = f"{search.full_name}, with its {len(runs) - 1} trials and their models" if search else ""
        if confirm and not confirm(f"Delete {what or f'what this home has of {plain}'}?"):
            return False
        if search and is_own and not is_copy and locations.recall(plain, "driver"):
            _delete_what_lies_apart(search, lock)
        if search:
            remove_runs(search, runs)
        if is_own:
            shutil.rmtree(search_folder(plain))
    return True


def _stored(reference: str, uri: str, own: str | None, is_own: bool, is_copy: bool) -> StoredSearch | None:
    """None if only this home's folder of it is to go."""
    name, given = split_reference(reference)
    if not is_own:
        search = StoredSearch(reference, uri)
        if not given:
            raise InputError(
                f"{name} was not run from this home. To delete it anyway, name {search.full_name}."
            )
        return search
    if is_copy and uri != local_uri():
        logger.warning("This home is a copy, so %s stays in MLflow for the original.", name)
        return None
    if locations.recall(name, "job") or any(search.id == own for search in searches_in(uri)):
        return StoredSearch(reference, uri)
    if own and not given:  # without an id, it failed before its first trial
        raise InputError(
            f"{name} is not in the MLflow store {without_password(uri)}. Give its own as --tracking-uri. To "
            f"delete only what this home has of it, name it as {name}@{own[:SHOWN_ID]}."
        )
    return None


def _check_unused(search: StoredSearch, versions: list[str], is_own: bool) -> None:
    if versions:
        raise InputError(
            f"{search.full_name} is kept, because the registry needs its files for {', '.join(versions)}. "
            "Delete those first, under Model registry in `shiftune ui`."
        )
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


@dataclass(frozen=True)
class Cleaning:
    """The `files` that `clean` frees, and their `bytes`. `kept_bytes` are of prepared data that it keeps."""

    files: list[str]
    bytes: int
    kept_bytes: int
    is_done: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **vars(self)}

    def __str__(self) -> str:
        kept = f" Your searches use {_shown(self.kept_bytes)} of prepared data, which --all frees too."
        freed = f"{_shown(self.bytes)} in {len(self.files):,} files of prepared data and old checkpoints"
        said = (
            f"{'Freed' if self.is_done else 'This will free'} {freed}."
            if self.files
            else "There is nothing to free."
        )
        kept += " Trials' models go only with `shiftune delete`."
        return said + kept * bool(self.kept_bytes and not self.is_done)


def _shown(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def clean(
    *, dry_run: bool = False, everything: bool = False, confirm: Callable[[str], bool] | None = None
) -> Cleaning:
    """Free the prepared data that no search of this home uses, and the checkpoints of killed searches.

    `everything` frees all prepared data, which is made again when it is needed. Records and models are never
    touched. `confirm` is told what would be freed, and can say no.

    >>> clean(dry_run=True).is_done
    False
    """
    with holding_cache() as is_free, ExitStack() as stack:
        if not is_free:
            raise ShiftuneError(
                "A search or another command is using the prepared data. Clean when it has ended."
            )
        cached, needed = ArrayStore(data_cache()).files(), used_by_searches()
        files = [file for file in cached if everything or (needed is not None and file.name not in needed)]
        kept = sum(file.stat().st_size for file in {*cached} - {*files})
        for name in _own_names():
            if checkpoints := list(search_folder(name).glob("*/checkpoints/*")):
                with suppress(ShiftuneError):  # another home drives it
                    stack.enter_context(_lock(name).held(wait=0))
                    files += checkpoints
        found = Cleaning(sorted(map(str, files)), sum(file.stat().st_size for file in files), kept)
        if dry_run or not files or (confirm and not confirm(str(found))):
            return found
        for file in files:
            file.unlink(missing_ok=True)
    return replace(found, is_done=True)
