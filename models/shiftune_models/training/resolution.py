"""The one place where a config's params and precision are completed, and where its learner is started."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.configuration.settings import Params, Setting, take
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.inference.model import Model
from shiftune_models.inference.models import EnsembleModel, load_model, student_of
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.methods import METHODS, with_roles
from shiftune_models.nets.runtime import has_bf16
from shiftune_models.registry import Registry
from shiftune_models.tasks import refitting_of
from shiftune_models.training.dense.learner import DenseLearner
from shiftune_models.training.dense.teaching import SceneRefit, Starter, scene_student
from shiftune_models.training.dense.tuning import TuningLearner
from shiftune_models.training.gradient.trainer import Trainer
from shiftune_models.training.learner import Learner, Report, Reports
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.refit.fitting import fit_refit, has_labels, members_data
from shiftune_models.training.simple.learner import SimpleLearner
from shiftune_models.training.simple.student import Student
from shiftune_models.training.simple.terms import TermsLearner


def learner_of(method: str, model: ModelConfig | None = None) -> type[Learner]:
    """A method that trains a network is run by the learner that the model's kind of input names."""
    name = METHODS.find(method).learner
    if model and name in (Trainer.name, DenseLearner.name):
        name = kind_of(model).networks.learner(model)
    return LEARNERS.find(name)


def settings_for(
    method: str, model: ModelConfig | None, optimizer: str | None = None, tuned: bool = False
) -> dict[str, Setting]:
    """Return every setting of a run. Without a `model`, they allow what any model's do.

    A search is `tuned`: it takes what works best, in place of what was published.
    """
    learner, found = learner_of(method, model), METHODS.find(method)
    settings = learner.settings(found, model, optimizer, tuned)
    if model is None and learner in (Trainer, DenseLearner):
        for other in (DenseLearner, TuningLearner):
            added = other.settings(found, model, optimizer, tuned)
            settings |= {name: each for name, each in added.items() if name not in settings}
    return with_roles(method, settings)


def with_defaults(method: str, model: ModelConfig, params: Params) -> Params:
    """A stored config or trial lacks the settings that were added since."""
    optimizer = take(Recipe, params).optimizer if "optimizer" in params else None
    return {name: item.default for name, item in settings_for(method, model, optimizer).items()} | params


def resolve(config: Config, device: torch.device | None = None) -> Config:
    """Return the config with every param given and checked. A `device` also settles `auto` precision."""
    settings = settings_for(config.method, config.model)
    for name in config.params:
        if name not in settings:
            raise unknown_name(f"setting of {config.method}:", name, settings)
    given = with_defaults(config.method, config.model, config.params)
    params = {name: settings[name].check(name, value) for name, value in given.items()}
    train = config.train
    if params.get("batch_norm") == "per_domain" and not METHODS.find(config.method).needs_target:
        params["batch_norm"] = "joint"  # There is only one domain.
    if device and train.precision == "auto":
        # A small network gains nothing, and a table's values would lose digits.
        gains = trained_kind(config.model).networks.gains_from_gpu and has_bf16(device)
        train = replace(train, precision="bf16" if gains else "fp32")
    return replace(config, params=params, train=train)


def start_learner(
    config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
) -> Learner:
    return learner_of(config.method, config.model)(resolve(config, device), prepared, open_array, device)


class EnsembleLearner(Learner):
    """It trains each member in turn, as that member's own trial did, unless it is given their models."""

    name = "ensemble"

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        self.check(config, prepared, open_array)
        members = tuple(replace(x, params=resolve(config.of(x)).params) for x in config.members)
        super().__init__(replace(config, members=members), prepared, open_array, device)
        self._given: list[Model] = []
        self._trained = 0

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not config.members:
            raise InputError(
                "An ensemble is made by a search, from its trials. Leave it out of `method`, and set "
                "selection.ensemble: true."
            )

    @cached_property
    def _learners(self) -> list[Any]:
        start = self._starter(members_data(self.config, self.prepared))
        return [start(self.config.of(member)) for member in self.config.members]

    @property
    def model(self) -> Model:
        return self._mixture

    @cached_property
    def _mixture(self) -> EnsembleModel:
        config, student = self.config, student_of(self.config)
        models = self._given or [x.model for x in self._learners]
        if student:
            models = [*models, self._student(config.of(student), EnsembleModel(config, self.task, models))]
        return EnsembleModel(config, self.task, models)

    def _starter(self, prepared: PreparedData) -> Starter:
        return partial(start_learner, prepared=prepared, open_array=self.open_array, device=self.device)

    def _student(self, config: Config, teacher: EnsembleModel) -> Model:
        """Members that mix into one model teach by its maps, and any others by their outputs."""
        prepared = members_data(self.config, self.prepared)
        if teacher.whole:
            return scene_student(self._starter(prepared), config, teacher.whole)
        return Student(resolve(config), prepared, self.open_array, self.device).taught_by(teacher)

    def combine(self, stored: Callable[[int], tuple[str, bytes]]) -> None:
        config = self.config
        self._given = [
            load_model(config.of(x), self.task, stored(x.trial), self.device) for x in config.members
        ]

    def run(self) -> Reports:
        """Report once for each member that is trained, at an equal share of the steps."""
        if self._given:
            self.steps_done = self.last_step
            yield Report(self.steps_done, {})
            return
        for learner in self._learners[self._trained :]:
            reports = list(learner.run())
            self._trained += 1
            self.steps_done = self.last_step * self._trained // len(self._learners)
            yield Report(self.steps_done, next((x for x in reports if not x.finite), reports[-1]).curves)

    def checkpoint(self) -> bytes:
        states = {str(n): np.frombuffer(x.checkpoint(), np.uint8) for n, x in enumerate(self._learners)}
        return safetensors.numpy.save(states | {"progress": np.array([self._trained, self.steps_done])})

    def restore(self, checkpoint: bytes) -> None:
        states = safetensors.numpy.load(checkpoint)
        for number, learner in enumerate(self._learners):
            learner.restore(states[str(number)].tobytes())
        self._trained, self.steps_done = states["progress"].tolist()


class RefitLearner(EnsembleLearner):
    """Once it has its members, it learns the target's labels on top of them."""

    name = "refit"

    @classmethod
    def check(cls, config: Config, prepared: PreparedData, open_array: OpenArray) -> None:
        if not kind_of(config.model).networks.refit_share:
            refitting_of(prepared.domains.labelled.task)
        if not (config.members and has_labels(config, prepared)):
            raise InputError(
                "The method refit builds on other trials, and needs target labels. Leave it out of `method`, "
                "and give `best` or `train` the labels with --labels."
            )

    @cached_property
    def _fitted(self) -> tuple[Model, Callable[[], Array]]:
        """Return the model, and what gives its out-of-fold outputs. Only a search needs those."""
        if kind_of(self.config.model).networks.refit_share:
            refit = SceneRefit(self._starter(self.prepared), self._mixture, self.prepared, self.open_array)
            return refit.fit(self.prepared.target_labels), refit.out_of_fold
        model, outputs = fit_refit(self._mixture, self.prepared, self.open_array)
        return model, lambda: outputs

    @property
    def model(self) -> Model:
        return self._fitted[0]

    def out_of_fold(self) -> Array:
        return self._fitted[1]()


LEARNERS = Registry[type[Learner]](
    "learner",
    Trainer,
    DenseLearner,
    TuningLearner,
    SimpleLearner,
    TermsLearner,
    EnsembleLearner,
    RefitLearner,
)
