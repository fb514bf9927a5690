"""Fine-tuning a scene's backbone, with a mean teacher (Tarvainen and Valpola, 2017).

The teacher is a running average of the weights, and it is the model that is kept. It labels some of the
target at each report and not at each step, since decoding waits for the device.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from shiftune_models.arrays import OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import (
    NON_NEGATIVE,
    Choice,
    Range,
    Setting,
    declared,
    setting,
    take,
)
from shiftune_models.data.scene_maps import GRID
from shiftune_models.data.scenes import Scene
from shiftune_models.inference.scene_model import SceneModel
from shiftune_models.inputs.networks import build_body
from shiftune_models.nets import runtime
from shiftune_models.nets.pyramid import WithBackbone
from shiftune_models.training.dense.crops import Crops, Drawn
from shiftune_models.training.dense.learner import DenseLearner, Lesson
from shiftune_models.training.dense.settings import dense_settings
from shiftune_models.training.learner import Report
from shiftune_models.training.preparation import PreparedData

_CROP = 384  # A crop is standardised by its own moments, so it should show much of its scene.
_MEASURED_SCENES = 64
_UNTAUGHT_SHARE = 0.5  # of the steps, at the start. The mistakes of a younger teacher grow.
_FEWEST_TAUGHT = 16  # scenes that the teacher labels at a time
_SURE_SHARE = 0.75  # of those are learnt
_RANDOM_START_SCALE = 0.1
_COLOUR_JITTER, _NOISE = 0.2, 0.02


@dataclass(frozen=True)
class TuningRecipe:
    backbone_lr_scale: float = setting(0.001, NON_NEGATIVE, search=Range(0.0003, 0.003, log=True))
    teacher_decay: float = setting(0.99, Range(0, 1))
    lambda_teacher: float = setting(1.0, NON_NEGATIVE, search=Choice((1.0, 0.3, 0.0)))


def _distorted(pixels: Tensor) -> Tensor:
    """Change each crop's gamma and colours at random, and add noise. Nothing moves."""
    gammas, gains = _COLOUR_JITTER * torch.randn(2, len(pixels), 3, 1, 1, device=pixels.device)
    pixels = pixels ** (gammas[:, :1] + gammas / 2).exp() * (gains[:, :1] + gains / 2).exp()
    return (pixels + _NOISE * torch.rand_like(gains[:, :1]) * torch.randn_like(pixels)).clamp(0, 1)


class TuningLearner(DenseLearner):
    name = "dense_tuning"

    def __init__(
        self, config: Config, prepared: PreparedData, open_array: OpenArray, device: torch.device
    ) -> None:
        super().__init__(config, prepared, open_array, device)
        self.tuning = take(TuningRecipe, {"lambda_teacher": 0.0} | config.params)
        self.pyramid = build_body(config.model)
        if prepared.backbone_weights:
            self.pyramid.load_state_dict(
                safetensors.torch.load(open_array(prepared.backbone_weights).tobytes())
            )
        self.student = runtime.placed(WithBackbone(self.pyramid, self.decoder), device)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.trained.update({"pyramid": self.pyramid, "teacher": self.teacher})
        shorter = np.median(
            [min(Scene.of(x).pixels.shape[:2]) for x in self.source.scenes[:_MEASURED_SCENES]]
        )
        self.recipe = replace(self.recipe, crop=min(self.recipe.crop, max(int(shorter) // GRID, 2) * GRID))

    @staticmethod
    def settings(
        method: Any, model: ModelConfig | None, optimizer: str | None, tuned: bool
    ) -> dict[str, Setting]:
        found = dense_settings(method, model, optimizer, tuned) | declared(TuningRecipe)
        found["crop"] = replace(found["crop"], default=_CROP)
        found["input_norm"] = Setting(
            "per_image", Choice(("per_image",))
        )  # A domain's moments would go stale.
        if model and not model.pretrained:
            found["backbone_lr_scale"] = Setting(_RANDOM_START_SCALE, NON_NEGATIVE)
        if not method.needs_target:
            del found["lambda_teacher"]
        return found

    @property
    def model(self) -> SceneModel:
        return SceneModel(self.task, self.teacher)

    def start_from(self, model: SceneModel) -> None:
        for network in (self.student, self.teacher):
            network.load_state_dict(model.decoder.state_dict())

    def build_optimizers(self) -> list[torch.optim.Optimizer]:
        *others, adamw = super().build_optimizers()
        adamw.add_param_group(
            {"params": [*self.pyramid.parameters()], "scale": self.tuning.backbone_lr_scale}
        )
        return [*others, adamw]

    def draw(self, crops: Crops, stream: int, count: int) -> Drawn:
        seed = self.config.train.seed, stream, self.steps_done
        drawn = crops.draw(seed, count, self.recipe.crop, self.device, with_moments=False)
        pixels = _distorted(drawn.layers[0]) if self.student.decoder.training else drawn.layers[0]
        return Drawn(self.student.standardised([pixels], crops.from_source), None, drawn.targets)

    def step(self) -> dict[str, Tensor]:
        values = super().step()
        decay = min(self.tuning.teacher_decay, self.steps_done / (self.steps_done + 9))
        ours, theirs = (
            [x for x in network.state_dict().values() if x.is_floating_point()]
            for network in (self.teacher, self.student)
        )
        torch._foreach_lerp_(ours, theirs, 1 - decay)
        return values

    def _train_until(self, end: int) -> Report:
        is_taught = (
            self.tuning.lambda_teacher and self.steps_done >= _UNTAUGHT_SHARE * self.config.train.steps
        )
        if self.target and is_taught:
            with runtime.using_threads(self.config.train.threads):
                self._lessons = [*self.lessons(), self._taught(self.target, end - self.steps_done)]
        return super()._train_until(end)

    def _taught(self, target: Crops, steps: int) -> Lesson:
        """Label a random part of the target, and keep the scenes that the teacher is surest of."""
        random = np.random.default_rng([self.config.train.seed, self.steps_done])
        rows = random.permutation(target.rows)[: max(steps, _FEWEST_TAUGHT)]
        outputs = self.model.infer(target.scenes[rows]).outputs
        certainty = self.task.outputs.certainty(outputs)
        labels = dict(zip(rows.tolist(), self.task.outputs.predict(outputs), strict=True))
        sure = rows[certainty >= np.quantile(certainty, 1 - _SURE_SHARE)]
        crops = Crops(self.head, target.scenes, sure, labels)
        return Lesson("teacher", crops, max(self.config.train.batch_size // 2, 1), self.tuning.lambda_teacher)
