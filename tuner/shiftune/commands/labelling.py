"""Training a stored search's winner on its labels, where the data is at hand."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shiftune.engine.refitting import Refitting
from shiftune.specs.spec import Spec, load_spec
from shiftune.system.cache import using_cache
from shiftune.system.failures import is_full_disk
from shiftune.system.moves import relocated
from shiftune.system.urls import first_line
from shiftune.tracking.audit import Audit
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.refits import store_refit
from shiftune_models.configuration.config import Config
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, ShiftuneError
from shiftune_models.inputs.target_labels import read_target_labels as read_target_labels
from shiftune_models.methods.user_code import load_code
from shiftune_models.nets.factory import admit

logger = logging.getLogger(__name__)


@contextmanager
def _read_again() -> Iterator[None]:
    """The search has said what it found in the data, so that is not said again."""
    readers = logging.getLogger("shiftune_models")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)


@dataclass
class LabelTrainer:
    """A driver gives its own `spec`, and `uploads`, which say where some of the inputs are here.

    `cure` tells the user how else to train, if that cannot be done here.
    """

    search: StoredSearch
    cure: str
    spec: Spec | None = None
    uploads: Mapping[str, str] = field(default_factory=dict)
    _refitting: Refitting | None = None

    @contextmanager
    def opened(self) -> Iterator[list[str]]:
        """Yield all of the target's ids, or none if the data is not at hand."""
        with using_cache() as cache, tempfile.TemporaryDirectory() as scratch:
            self._store = ArrayStore(cache or Path(scratch))
            with self._going_on_without():
                self._refitting = self._open()
            yield self._refitting.target_ids if self._refitting else []

    def train(self, labels: Mapping[str, Any]) -> None:
        """Add the trial that trains on these labels, by id, unless the search has it."""
        search, refitting = self.search, self._refitting
        if refitting is None or not search.lacks_refit(labels):
            return
        own, made = search.own_selection, None
        with self._going_on_without():
            rivals = {n: self._config(n) for n in (own.winner, own.baseline) if n is not None}
            audit = self._audit(refitting, labels)
            in_order = dict(sorted(labels.items()))  # whichever rounds they came in
            made = refitting.train(in_order, rivals, search.model, audit.inputs if audit else None)
        tags = search.refit_tags(labels)
        search.refresh()
        search.check_kept()
        if made:
            originals = {copy: original for original, copy in self.uploads.items()}
            store_refit(search, made, tags, refitting.target_ids, audit, originals)
            search.refresh()

    @contextmanager
    def _going_on_without(self) -> Iterator[None]:
        """Labels that cannot train can still choose, unless the disk has no room for them."""
        try:
            yield
        except Exception as error:
            if is_full_disk(error):
                raise
            reason = str(error) if isinstance(error, ShiftuneError) else f"{first_line(error).rstrip('.')}."
            logger.warning("No model is trained on the labels here. %s\n%s", reason, self.cure)

    def _open(self) -> Refitting:
        search, number = self.search, self.search.own_selection.winner
        assert number is not None
        base, spec = self._config(number), self.spec
        if spec is None:
            spec = load_spec(search.spec())
            spec = spec.moved({place: relocated(place) for place in spec.inputs()})
        is_trusted = search.is_local or self.spec is not None  # Others may write to a server.
        if not is_trusted and (spec.code or spec.model.factory):
            self.cure = "No code is run that a server names. To train on the labels, run the search again."
        load_code(spec.code if is_trusted else (), spec.model.factory)
        admit(base.model, spec.model.factory if is_trusted else None)
        hashes = {role: x for role, x in search.hashes.items() if role == "target_train"} | base.data.hashes
        base = replace(base, data=replace(base.data, hashes=hashes))
        with _read_again():
            return Refitting(spec, base, number, search.data, self._store)

    def _audit(self, refitting: Refitting, labels: Mapping[str, Any]) -> Audit | None:
        place = refitting.plan.spec.data.audit
        try:
            with _read_again():
                audit = Audit.prepare(place, refitting.plan, self._store) if place else None
        except InputError as error:
            logger.warning("The new trial gets no audit. %s", error)
            return None
        return audit and audit.without(refitting.samples(labels), self._store)

    def _config(self, number: int) -> Config:
        return self.search.searched_config(self.search.trial(number)).moved(self.uploads)
