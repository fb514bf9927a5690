"""A user's function as a trial.

Only the function knows its data. So what a search holds of a sample is a *handle*: the number of its feed,
and its row there. The trial's model gives handles to the function's own adapter.
"""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import ROLES, Config
from shiftune_models.data.domains import Domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed
from shiftune_models.functions.adapter import LoopAdapter
from shiftune_models.functions.feeds import Feed
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.run import Run
from shiftune_models.functions.running import run_function
from shiftune_models.inference.model import Model
from shiftune_models.inference.own_model import OwnModel, outputs_of
from shiftune_models.nets.calling import Batch, own_weights
from shiftune_models.tasks.base import Inference, Task, TypedLabels
from shiftune_models.training.learner import OwnLoop, Report
from shiftune_models.training.preparation import PreparedData

_FEEDS = ("validation", "target", "target_validation", "audit")
_MOST_CHECKED_ROWS = 5000  # Reading the labels of more would slow every trial.
_MOST_FILE_BYTES = 100 * 2**20  # of a trial's own files, which pass through memory


def store_handles(feed: Feed, rows: Array, store: ArrayStore) -> str:
    """Keep the handles of these rows, under a digest that changes with the feed's content."""
    handles = np.column_stack([np.full(len(rows), _FEEDS.index(feed.role)), rows])
    return store.put(handles, hashlib.sha256(feed.digest().encode() + handles.tobytes()).hexdigest())


def labels_of(feed: Feed, task: Task) -> Array:
    """Return a labelled feed's labels, as the task encodes them."""
    classes = task.labels.classes
    labels = feed.labels(classes)
    if not classes:
        return task.labels.encode(typed_values(labels))
    others = np.setdiff1d(labels, range(len(classes)))
    if len(others):
        raise InputError(
            f"The {feed.role} data has the labels {listed(others.tolist())}, but the model's outputs are for "
            f"the classes 0 to {len(classes) - 1}. Give `predict=` if they are not the logits."
        )
    return labels.astype(np.int64)


def typed_values(values: Array) -> TypedLabels:
    return TypedLabels([repr(float(value)) for value in values], Path("data"), "floats")


def check_same_split(adapter: LoopAdapter, domains: Domains, open_array: OpenArray) -> None:
    """Refuse a run whose validation labels are not those that the search holds. Its scores would be wrong."""
    source, validation = domains.labelled, adapter.validation
    assert domains.target is not None
    rows = open_array(source.digest)[:, 1]
    is_same = validation is not None and rows.max() < len(validation)
    if validation is not None and is_same and len(validation) <= _MOST_CHECKED_ROWS:
        is_same = np.allclose(labels_of(validation, source.task)[rows], source.labels)
    if not is_same or len(adapter.target) != len(open_array(domains.target.digest)):
        raise other_split()


def other_split() -> LoopError:
    return LoopError(
        "The validation data or the target differs from run to run, so trials cannot be compared. Draw or "
        "split it with a seed of its own, as in `random_split(data, sizes, "
        "generator=torch.Generator().manual_seed(0))`."
    )


class _LiveModel(Model):
    """This is the model inside a running function. Once it is stored, `OwnModel` loads it."""

    name = OwnModel.name

    def __init__(self, adapter: LoopAdapter, task: Task, places: Mapping[str, Any]) -> None:
        self.adapter = adapter
        self._task = task
        self._places = places
        self._feeds = {"validation": adapter.validation, "target": adapter.target}
        self._width = 0  # of the scores
        self.known: tuple[Array, torch.Tensor] | None = None  # rows of the target, and these weights' scores

    def weights(self) -> bytes:
        return own_weights(self.adapter.model)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        role = _FEEDS[samples[0, 0]]
        feed = self._feeds.get(role) or self.adapter.target.like(self._places[role], role)
        self._feeds[role] = feed
        rows, is_target = samples[:, 1], role == "target" and not from_source

        def compute(batch: Batch) -> torch.Tensor:
            scores, features = self.adapter.infer(batch, from_source)
            self._width = scores.shape[1]
            return torch.cat([scores, features], 1) if keep_features else scores

        if is_target and self.known and not keep_features:
            # The scoring sample, the audit and the whole target overlap, and a pass may be dear.
            done, scores = self.known
            new = np.setdiff1d(rows, done)
            if len(new):
                self.known = done, scores = np.append(done, new), torch.cat([scores, feed.map(compute, new)])
            found = scores[pd.Index(done).get_indexer(rows)]
        else:
            found = feed.map(compute, rows)
            if is_target:
                self.known = rows, found[:, : self._width]
        outputs = outputs_of(self._task, found[:, : self._width].contiguous(), self.adapter.ends_in_sigmoid)
        return Inference(outputs, found[:, self._width :].numpy())

    @classmethod
    def load(cls, *unused: Any) -> NoReturn:
        raise NotImplementedError

    def to_onnx(self, input_name: str) -> NoReturn:
        raise NotImplementedError


@runtime_checkable
class OwnCode(Protocol):
    """Such a learner runs a user's code, which may write files and may end in an unusual way."""

    def files(self) -> dict[str, bytes]: ...

    def close(self) -> None: ...

    def warning(self) -> str | None: ...


class FunctionLearner(OwnLoop):
    """It is also the observer of its function's `Run`."""

    name = "function"

    def __init__(
        self,
        config: Config,
        prepared: PreparedData,
        open_array: OpenArray,
        device: torch.device,
        places: Mapping[str, Any],
    ) -> None:
        """`places` are where the spec's data lies for this search, by role."""
        super().__init__(config, prepared, open_array, device)
        self._places = places
        self._folder = tempfile.TemporaryDirectory(prefix="shiftune-run-", ignore_cleanup_errors=True)

    def train(self, report: Callable[[Report], None]) -> None:
        self._report = report
        data = replace(self.config.data, **{role: self._places[role] for role in ROLES})
        run_function(Run(replace(self.config, data=data), self.device, Path(self._folder.name), self))

    def adapted(self, adapter: LoopAdapter) -> None:
        check_same_split(adapter, self.prepared.domains, self.open_array)
        self._model = _LiveModel(adapter, self.task, self._places)

    def report(self, report: Report) -> None:
        self._report(report)
        self._model.known = None  # The weights now change.

    @property
    def model(self) -> Model:
        return self._model

    def discriminator_inputs(self, rows: int) -> tuple[Array, Array] | None:
        return self._model.adapter.discriminator_inputs(rows)

    def files(self) -> dict[str, bytes]:
        """Return what the function has written into `run.folder`, the smallest first, as far as that fits."""
        folder = Path(self._folder.name)
        sizes = {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
        found, total = {}, 0
        for path in sorted(sizes, key=sizes.__getitem__):
            total += sizes[path]
            if total <= _MOST_FILE_BYTES:
                found[path.relative_to(folder).as_posix()] = path.read_bytes()
            else:
                found["left_out.txt"] = (
                    found.get("left_out.txt", b"") + f"{path.name} is too large.\n".encode()
                )
        return found

    def warning(self) -> str | None:
        """Return what to tell the user once the function has returned. A worker's own log reaches nobody."""
        adapter = self._model.adapter
        if adapter.steps_done == adapter.steps:
            return None
        return (
            f"A trial called the adapter {adapter.steps_done} times, and not steps={adapter.steps}, so its "
            "schedules were cut short. Unless the loop stops early on purpose, correct `steps`."
        )

    def close(self) -> None:
        """Free the function's model and data at once. They and this observer refer to each other."""
        vars(self).pop("_model", None)
        self._folder.cleanup()
