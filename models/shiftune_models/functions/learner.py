"""A user's function as a trial.

Only the function knows its data. So what a search holds of a sample is a *handle*: the number of its feed,
and its row there. The trial's model gives handles to the function's own adapter.
"""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn, Protocol, runtime_checkable

import numpy as np
import torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import ROLES, Config
from shiftune_models.data.domains import Domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed
from shiftune_models.functions.adapter import LoopAdapter
from shiftune_models.functions.feeds import Feed
from shiftune_models.functions.labels import COMPOSITE, class_numbers, typed_values
from shiftune_models.functions.mistakes import LoopError
from shiftune_models.functions.run import Run
from shiftune_models.functions.running import run_function
from shiftune_models.inference.model import Model
from shiftune_models.inference.own_model import OwnModel
from shiftune_models.inference.own_outputs import outputs_of, scene_output
from shiftune_models.nets.calling import Batch, own_weights, picture_in
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.training.learner import OwnLoop, Report
from shiftune_models.training.preparation import PreparedData

_FEEDS = ("validation", "target", "target_validation", "audit")
_IGNORING = "Pixels to ignore have the value 255 or -100."
_MOST_CHECKED_ROWS = 5000  # Reading the labels of more would slow every trial.
_MOST_FILE_BYTES = 100 * 2**20  # of a trial's own files, which pass through memory


def store_handles(feed: Feed, rows: Array, store: ArrayStore) -> str:
    """Keep the handles of these rows, under a digest that changes with the feed's content."""
    handles = np.column_stack([np.full(len(rows), _FEEDS.index(feed.role)), rows])
    return store.put(handles, hashlib.sha256(feed.digest().encode() + handles.tobytes()).hexdigest())


def labels_of(feed: Feed, task: Task) -> Array:
    """Return a labelled feed's labels, as the task encodes them."""
    if task.name in COMPOSITE and feed.typed_labels:
        return task.labels.encode(feed.typed_labels)
    classes = task.labels.classes
    labels = feed.labels(classes)
    if not classes:
        return task.labels.encode(typed_values(labels))
    others = np.setdiff1d(class_numbers(labels), range(len(classes)))
    if len(others):
        cure = "Give `predict=` if they are not the logits."
        raise InputError(
            f"The {feed.role} data has the labels {listed(others.tolist())}, but the model's outputs are for "
            f"the classes 0 to {len(classes) - 1}. {_IGNORING if feed.holds_scenes else cure}"
        )
    return labels if task.name in COMPOSITE else labels.astype(np.int64)


def check_same_split(adapter: LoopAdapter, domains: Domains, open_array: OpenArray) -> None:
    """Refuse a run whose validation labels are not those that the search holds. Its scores would be wrong."""
    source, validation = domains.labelled, adapter.validation
    assert domains.target is not None
    rows = open_array(source.digest)[:, 1]
    is_same = validation is not None and rows.max() < len(validation)
    if validation is not None and is_same and len(validation) <= _MOST_CHECKED_ROWS:
        labels = labels_of(validation, source.task)[rows]
        is_same = (np.array_equal if validation.holds_scenes else np.allclose)(labels, source.labels)
    if not is_same or len(adapter.target) != len(open_array(domains.target.digest)):
        raise other_split()


def other_split() -> LoopError:
    return LoopError(
        "The validation data or the target differs from run to run, so trials cannot be compared. Draw or "
        "split it with a seed of its own, as in `random_split(data, sizes, "
        "generator=torch.Generator().manual_seed(0))`."
    )


@dataclass(frozen=True)
class _LiveModel(Model):
    """This is the model inside a running function, between two updates. `OwnModel` loads what it stores."""

    name = OwnModel.name

    adapter: LoopAdapter
    task: Task
    feed_of: Callable[[str], Feed]  # by its role
    # The scoring sample, the audit and the whole target overlap, and a pass may be dear.
    _known: dict[int, Any] = field(default_factory=dict, init=False)  # outputs, by row of the target

    def weights(self) -> bytes:
        return own_weights(self.adapter.model)

    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        feed, rows = self.feed_of(_FEEDS[samples[0, 0]]), samples[:, 1]
        run = partial(
            self._of_scenes if feed.holds_scenes else self._of_rows, feed, from_source, keep_features
        )
        if feed.role != "target" or from_source:
            return run(rows)
        new = rows if keep_features or not self._known else np.setdiff1d(rows, [*self._known])
        features = np.zeros((len(rows), 0), np.float32)
        if len(new):
            found = run(new)
            self._known.update(zip(new.tolist(), found.outputs, strict=True))
            features = found.features if keep_features else features
        return Inference(np.array([self._known[row] for row in rows.tolist()]), features)

    def _of_rows(self, feed: Feed, from_source: bool, keep_features: bool, rows: Array) -> Inference:
        width = 0

        def compute(batch: Batch) -> torch.Tensor:
            nonlocal width
            scores, features = self.adapter.infer(batch, from_source)
            assert isinstance(scores, torch.Tensor)
            width = scores.shape[1]
            return torch.cat([scores, features], 1) if keep_features else scores

        found = feed.map(compute, rows)
        outputs = outputs_of(self.task, found[:, :width].contiguous(), self.adapter.ends_in_sigmoid)
        return Inference(outputs, found[:, width:].numpy())

    def _of_scenes(self, feed: Feed, from_source: bool, keep_features: bool, rows: Array) -> Inference:
        """Each picture's maps are decoded at once, so memory holds those of only one."""
        outputs, features = [], []
        for row, batch in zip(rows, feed.fixed(rows), strict=True):
            _, height, width = picture_in(batch).shape
            scores, own = self.adapter.infer(batch, from_source)
            sizes = (height, width), feed.own_size(row) or (height, width)
            outputs.append(scene_output(self.task, scores, self.adapter.ends_in_sigmoid, *sizes))
            features.append(own[:, : None if keep_features else 0])
        return Inference(np.array(outputs), torch.cat(features).numpy())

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
        own, places = {"validation": adapter.validation, "target": adapter.target}, self._places
        feed_of = cache(lambda role: own.get(role) or adapter.target.like(places[role], role))
        self._model = _LiveModel(adapter, self.task, feed_of)

    def report(self, report: Report) -> None:
        self._report(report)
        self._model = replace(self._model)  # The weights now change, so a new model takes over.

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
