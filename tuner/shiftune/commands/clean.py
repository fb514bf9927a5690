"""`clean`: freeing what no search needs."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from shiftune.records import RECORD_VERSION
from shiftune.state.own_search import own_lock, own_names
from shiftune.system.cache import holding_cache, used_by_searches
from shiftune.system.home import data_cache, search_folder
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import ShiftuneError


@dataclass(frozen=True)
class Cleaning:
    """It lists the `files` that `clean` frees, and their `bytes`. `kept_bytes` of prepared data stay."""

    files: list[str]
    bytes: int
    kept_bytes: int
    is_done: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {"version": RECORD_VERSION, **vars(self)}

    def __str__(self) -> str:
        verb = "Freed" if self.is_done else "This will free"
        freed = f"{_shown(self.bytes)} in {len(self.files):,} files of prepared data and old checkpoints"
        said = f"{verb} {freed}." if self.files else "There is nothing to free."
        if self.kept_bytes and not self.is_done:
            said += f" Your searches use {_shown(self.kept_bytes)} of prepared data, which --all frees too."
            said += " Trials' models go only with `shiftune delete`."
        return said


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
    with holding_cache(), ExitStack() as stack:
        cached = ArrayStore(data_cache()).files()
        needed = used_by_searches()
        files = [file for file in cached if everything or (needed is not None and file.name not in needed)]
        kept = sum(file.stat().st_size for file in {*cached} - {*files})
        for name in own_names():
            checkpoints = list(search_folder(name).glob("*/checkpoints/*"))
            if checkpoints:
                with suppress(ShiftuneError):  # Another home drives it.
                    stack.enter_context(own_lock(name).held(wait=0))
                    files += checkpoints
        found = Cleaning(sorted(map(str, files)), sum(file.stat().st_size for file in files), kept)
        if dry_run or not files or (confirm and not confirm(str(found))):
            return found
        for file in files:
            file.unlink(missing_ok=True)
    return replace(found, is_done=True)
