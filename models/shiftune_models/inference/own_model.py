"""The model that a training function returned. Only the user's factory can build it again."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.typed import to_document
from shiftune_models.errors import InputError, first_words, warn_once
from shiftune_models.inference.model import Device, Model
from shiftune_models.inference.own_outputs import scene_output
from shiftune_models.inputs.tensors.batches import (
    TEXT,
    Look,
    Transform,
    in_form,
    is_image,
    own_size,
    prepared,
)
from shiftune_models.inputs.tensors.kind import NAME, Ready
from shiftune_models.nets.calling import (
    Batch,
    Scores,
    SigmoidWatch,
    moved,
    picture_in,
    run_forward,
    scores_of,
    unwrapped,
)
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.factory import FACTORIES
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.nets.tracing import trace
from shiftune_models.tasks.base import Inference, Task
from shiftune_models.tasks.maps import MapHead

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS = 128
_ROUNDING = 0.05  # Resizing overshoots black and white by up to this.
_TRANSFORM_CURE = (
    'Let the factory return {"model": ..., "transform": ...}, with a function that prepares one sample as '
    "your training data was."
)


def own_config(config: Config, look: Look) -> Config:
    """Return the config of a function whose model reads inputs of this look."""
    shape = tuple(max(side, 1) for side in look.shape) or (1,)
    model = replace(config.model, kind=NAME, input_shape=shape, encoding=to_document(look))
    return replace(config, model=model, data=replace(config.data, kind=NAME))


@dataclass(frozen=True)
class _Built:
    """A factory returns the module, or a dict of these, which `Run.adapt` takes too."""

    model: nn.Module
    transform: Transform | None = None
    forward: Callable[..., Any] | None = None
    predict: Callable[[Any], Any] | None = None


def _build(config: Config, name: str) -> _Built:
    factory = FACTORIES[name]
    wanted = inspect.signature(factory).parameters
    settings = {key: x for key, x in {**config.params, "params": config.params}.items() if key in wanted}
    try:
        with RandomStream(0, torch.device("cpu")).active():  # The caller's random numbers stay as they are.
            found = factory(**{**(config.model.network.args or {}), **settings})
        built = _Built(**found) if isinstance(found, Mapping) else _Built(found)
    except Exception as error:  # the user's own code
        raise InputError(
            f"The factory {name} failed ({type(error).__name__}: {first_words(error)}). It is given "
            "model.args, and each of the trial's settings that it names."
        ) from error
    if not isinstance(built.model, nn.Module):
        raise InputError(f"The factory {name} has to return a torch.nn.Module.")
    return replace(built, model=unwrapped(built.model))


class _Scorer(nn.Module):
    """It turns a batch into the logits of the task's head."""

    def __init__(self, built: _Built, look: Look, task: Task) -> None:
        super().__init__()
        self.model = built.model
        self._built = built
        self._look = look
        self._task = task
        self._after_sigmoid: bool | None = None

    def forward(self, batch: Batch) -> Tensor:
        scores, after_sigmoid = self.read(batch)
        assert isinstance(scores, Tensor)
        return self._task.head.logits_of(scores.float(), after_sigmoid)

    def read(self, batch: Batch) -> tuple[Scores, bool]:
        """Return the model's scores, and whether they come from a sigmoid."""
        if isinstance(batch, Tensor) and self._look.dtype != TEXT:
            batch = batch.to(getattr(torch, self._look.dtype))  # ONNX's input holds floats.
        batch = in_form(batch, self._look)
        if self._after_sigmoid is None:
            with SigmoidWatch() as watch:
                first = self._scores(batch)
            self._after_sigmoid = watch.gave(first)
        return self._scores(batch), self._after_sigmoid

    def _scores(self, batch: Batch) -> Scores:
        return scores_of(run_forward(self.model, batch, self._built.forward), self._built.predict)


@dataclass(frozen=True)
class OwnModel(Model):
    name = "function"

    config: Config
    task: Task
    stored: bytes
    device: torch.device

    @classmethod
    def load(cls, config: Config, task: Task, weights: bytes, device: Device) -> Self:
        """Load without building anything, so that the folder opens and saves again without a factory."""
        safetensors.deserialize(weights)  # refuses damaged ones
        return cls(config, task, weights, choose_device(device))

    def weights(self) -> bytes:
        return self.stored

    @cached_property
    def _look(self) -> Look:
        return Look.stored_in(self.config.model)

    @cached_property
    def _built(self) -> _Built:
        name = self.config.model.factory
        if name is None:
            raise InputError(
                "This model came from a training function, so only your code can build it. Load its "
                "weights.safetensors into your own class, or name a function that returns the untrained "
                "model: as model.factory in the spec, or now with --allow-factory MODULE:NAME."
            )
        built = _build(self.config, name)
        try:
            built.model.load_state_dict(safetensors.torch.load(self.stored))
        except RuntimeError as error:
            cause = " ".join(str(error).partition("\n")[2].split())
            raise InputError(
                f"The model of {name} does not take the trained weights ({cause:.300}). Build it as the "
                "function does. The factory is given each of the trial's settings that it names."
            ) from None
        built.model.to(self.device).eval()
        return built

    @cached_property
    def _scorer(self) -> _Scorer:
        return _Scorer(self._built, self._look, self.task)

    @torch.no_grad()
    def infer(self, samples: Array, from_source: bool = False, keep_features: bool = False) -> Inference:
        if isinstance(self.task.head, MapHead):
            outputs = np.array([self._scene(samples[row : row + 1]) for row in range(len(samples))])
        else:
            parts = (samples[start : start + _ROWS] for start in range(0, len(samples), _ROWS))
            outputs = self.task.head.infer(torch.cat([self._scorer(self._batch(part)) for part in parts]))
        return Inference(outputs, np.zeros((len(samples), 0), np.float32))

    def _scene(self, one: Array) -> Any:
        batch = self._batch(one)
        _, height, width = picture_in(batch).shape
        return scene_output(self.task, *self._scorer.read(batch), (height, width), own_size(one[0]))

    def _batch(self, samples: Array) -> Batch:
        transform = None if isinstance(samples, Ready) else self._built.transform
        batch = prepared(samples, self._look, transform)
        found = Look.of(batch)
        facts = f"The model was trained on {self._look}, and these inputs give {found}."
        # Even one image shows this: its pixels lie between 0 and 1, and the training data's did not.
        is_scaled = self._look.low < -_ROUNDING or self._look.high > 1 + _ROUNDING
        if not found.has_form_of(self._look) or (is_scaled and not transform and is_image(samples[0])):
            raise InputError(f"{facts} {_TRANSFORM_CURE}")
        if not found.has_scale_of(self._look):
            warn_once(
                f"The model was trained on {self._look}, and some inputs have another scale. If they lack "
                f"a step, its answers are wrong. {_TRANSFORM_CURE}"
            )
        return moved(batch, self.device)

    def to_onnx(self, input_name: str) -> "ModelProto":
        """Return a graph that reads what the model does, so any transform is left to its caller."""
        scorer = self._scorer
        if self._look.dtype == TEXT or len(self._look.keys) > 1 or isinstance(self.task.head, MapHead):
            raise InputError(
                "`export` needs a model that reads one tensor, and gives no masks or boxes. Export this one "
                "with torch.onnx.export, or serve it with `shiftune promote`."
            )
        shape = self.config.model.input_shape
        with torch.no_grad():
            scorer(torch.zeros(2, *shape, device=self.device))  # It looks for a sigmoid before the trace.
        return trace(scorer, self.task.head.activate, shape, input_name, "probabilities")
