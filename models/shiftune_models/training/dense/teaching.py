"""Teaching a decoder scenes of the target, beside the source: an ensemble's guesses, or a user's labels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import distinct_rows
from shiftune_models.data.scenes import Scene
from shiftune_models.inference.model import Model
from shiftune_models.inference.models import EnsembleModel, all_members
from shiftune_models.inference.scene_model import SceneModel
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.dense.crops import Crops
from shiftune_models.training.dense.learner import DenseLearner, Lesson
from shiftune_models.training.learner import Learner
from shiftune_models.training.preparation import PreparedData

_MOST_GUESSED = 80  # scenes, each of which every member has to predict
_MOST_GUESSED_PIXELS = 10_000_000
_FOLDS = 5
_REFIT_SHARE = 1 / 3  # of a trial's steps, and of its learning rate

Starter = Callable[[Config], Learner]


def _halved(config: Config) -> Config:
    """Leave half of each batch to the target."""
    return replace(config, train=replace(config.train, batch_size=max(config.train.batch_size // 2, 2)))


def _target_scenes(learner: DenseLearner) -> Array:
    assert learner.prepared.domains.target is not None
    return learner.open_array(learner.prepared.domains.target.digest)


def _trained(learner: DenseLearner, labels: Mapping[int, Any]) -> SceneModel:
    """Train on the source, and on these labels of the target's rows."""
    if labels:
        crops = Crops(learner.head, _target_scenes(learner), np.array(sorted(labels)), labels)
        learner.further = [Lesson("taught", crops, learner.config.train.batch_size)]
    list(learner.run())
    return learner.model


def scene_student(start: Starter, config: Config, teacher: Model) -> Model:
    """Return a new model that has learnt the teacher's guesses on a random sample of the target."""
    learner = cast(DenseLearner, start(_halved(config)))
    target, scenes = learner.prepared.domains.target, _target_scenes(learner)
    assert target is not None and isinstance(teacher, SceneModel)
    guesses, pixels = {}, 0
    with using_threads(config.train.threads):
        for row in np.sort(distinct_rows(target, _MOST_GUESSED, learner.open_array)).tolist():
            height, width, _ = Scene.of(scenes[row]).pixels.shape
            guesses[row] = learner.head.guess(teacher.maps(scenes[row]), (height, width))
            pixels += height * width
            if pixels > _MOST_GUESSED_PIXELS:
                break
    return _trained(learner, guesses)


@dataclass(frozen=True)
class SceneRefit:
    """A copy of the leading member goes on to learn the labels, and joins the others."""

    start: Starter
    members: EnsembleModel
    prepared: PreparedData
    open_array: OpenArray

    def out_of_fold(self) -> Array:
        labels, target = self.prepared.target_labels, self.prepared.domains.target
        assert target is not None
        rows, outputs = np.array([*labels], int), np.empty(len(labels), object)
        contents = rows if target.contents is None else target.contents[rows]  # Copies share a fold.
        folds = np.unique(contents, return_inverse=True)[1] % _FOLDS
        for fold in np.unique(folds):
            model = self.fit({row: labels[row] for row in rows[folds != fold].tolist()})
            held = self.open_array(target.digest)[rows[folds == fold]]
            with using_threads(model.config.train.threads):
                outputs[folds == fold] = model.infer(held).outputs
        return outputs

    def fit(self, labels: Mapping[int, Any]) -> EnsembleModel:
        config, models = self.members.config, self.members.models
        own = config.of(all_members(config)[-1]).ending_at(None)
        train = replace(own.train, steps=max(round(_REFIT_SHARE * own.train.steps), 1))
        learner = cast(DenseLearner, self.start(_halved(replace(own, train=train))))
        learner.recipe = replace(learner.recipe, lr=_REFIT_SHARE * learner.recipe.lr)
        leader = np.argmax([member.weight for member in self.members.members])
        learner.start_from(cast(SceneModel, models[leader]))
        return replace(self.members, models=[*models, _trained(learner, labels)])
