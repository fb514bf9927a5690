"""Transfer between networks, from labelled target data: no teacher, and teachers with fixed weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Shape
from shiftune_models.configuration.settings import NON_NEGATIVE, Choice, Range, Setting, loss_weight, setting
from shiftune_models.data.batches import Batch
from shiftune_models.errors import InputError
from shiftune_models.methods.base import Losses, Method
from shiftune_models.methods.losses import channel_errors
from shiftune_models.nets.layers import Layers
from shiftune_models.nets.network import Network, Outputs
from shiftune_models.nets.runtime import in_bf16, widened

PAIRINGS = Choice(("all_to_all", "one_to_one", "single"))


class Teacher(nn.Module):
    """It is a frozen network, whose feature maps a student learns from."""

    def __init__(self, name: str, network: nn.Module, input_shape: Shape) -> None:
        super().__init__()
        self.name = name
        self.input_shape = input_shape
        self.network = network.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Layers:
        """Return its spatial layers, scaled to a mean square of 1, so that one weight suits any teacher."""
        channels, *size = self.input_shape
        if images.shape[1] != channels:
            images = images.mean(1, keepdim=True).expand(-1, channels, -1, -1)
        outputs = self.network(functional.interpolate(images, size, mode="bilinear"))
        layers = outputs if isinstance(outputs, dict) else outputs.layers
        spatial = {name: widened(maps) for name, maps in layers.items() if maps.ndim == 4}
        return {name: maps * (maps.square().mean() + 1e-12).rsqrt() for name, maps in spatial.items()}


class Scratch(Method):
    """The student learns from target_train alone. This is the baseline that a teacher has to beat."""

    name = "scratch"
    runs_network = True
    needs_source = needs_target = False
    baselines: ClassVar[tuple[str, ...]] = ("scratch",)
    recipe: ClassVar[Mapping[str, Setting]] = {
        "optimizer": Setting("sgd", Choice(("sgd", "adamw"))),
        "lr": Setting(0.03, NON_NEGATIVE, Range(0.01, 0.1, log=True)),
        "lr_schedule": Setting("cosine", Choice(("cosine", "inverse", "constant"))),
        "weight_decay": Setting(1e-4, NON_NEGATIVE),
        "input_norm": Setting("fixed", Choice(("fixed", "per_image"))),
        "batch_norm": Setting("joint", Choice(("joint", "none"))),
    }


@dataclass(frozen=True)
class MatchingSettings:
    lambda_transfer: float = loss_weight(5.0, 0.5, 30)
    pairs: str = setting("one_to_one", PAIRINGS)


@dataclass(frozen=True)
class Pair:
    teacher: int
    teacher_layer: str
    student_layer: str
    channels: int  # of the teacher's layer


@dataclass(frozen=True)
class TeacherMaps:
    """It holds a teacher's layer on one batch, at the size of the student's layer."""

    maps: Tensor  # (samples, channels, positions)
    power: Tensor  # the spatial mean of maps^2
    pooled: Tensor


def pair_layers(
    teacher: Mapping[str, Shape], student: Mapping[str, Shape], pairs: str
) -> list[tuple[str, str]]:
    if pairs == "all_to_all":
        return [(theirs, ours) for theirs in teacher for ours in student]

    def nearest_in_size(theirs: str) -> str:
        return min(student, key=lambda ours: abs(math.log(student[ours][1] / teacher[theirs][1])))

    return [(theirs, nearest_in_size(theirs)) for theirs in list(teacher)[-1 if pairs == "single" else 0 :]]


class FeatureMatching(Scratch):
    """L = CE + lambda_transfer * sum_pairs mean (r(student layer) - teacher layer)^2; r is a 1 x 1 conv."""

    name = "feature_matching"
    Settings = MatchingSettings
    needs_teachers = True
    network: Network

    def __init__(self, network: Network, settings: MatchingSettings, teachers: Sequence[Teacher]) -> None:
        super().__init__(network, settings)
        student = network.feature_maps()
        if not student:
            raise InputError(
                f"{self.name} matches spatial feature maps, and this backbone has none. Use images and a "
                "convolutional student, such as vgg9."
            )
        self.teachers = nn.ModuleList(teachers)
        self.teacher_names = [teacher.name for teacher in teachers]
        self.pairs: list[Pair] = []
        for number, teacher in enumerate(teachers):
            layers = teacher(torch.zeros(1, *network.input_shape))
            if not layers:
                raise InputError(
                    f"{self.name} matches spatial feature maps, and the teacher {teacher.name} has none. "
                    "Use a convolutional teacher, such as resnet18.a1_in1k."
                )
            shapes = {name: tuple(maps.shape[1:]) for name, maps in layers.items()}
            matched = pair_layers(shapes, student, settings.pairs)
            self.pairs += [Pair(number, theirs, ours, shapes[theirs][0]) for theirs, ours in matched]
        self.regressors = nn.ModuleList(
            nn.Linear(student[x.student_layer][0], x.channels) for x in self.pairs
        )

    def teacher_maps(self, inputs: Tensor) -> list[TeacherMaps]:
        layers = [teacher(inputs) for teacher in self.teachers]
        found = []
        for pair in self.pairs:
            maps = layers[pair.teacher][pair.teacher_layer].to(inputs.dtype)
            size = self.network.layer_shapes[pair.student_layer][1:]
            resized = functional.interpolate(maps, size, mode="bilinear").flatten(2)
            found.append(TeacherMaps(resized, resized.square().mean(2), maps.mean((2, 3))))
        return found

    def errors(
        self, layers: Layers, teacher_maps: list[TeacherMaps], regressors: Mapping[str, Tensor]
    ) -> list[Tensor]:
        """Return each pair's errors, by sample and channel. `regressors` holds that module's parameters."""
        with in_bf16(teacher_maps[0].maps.device, False):
            found = []
            for number, (pair, taught) in enumerate(zip(self.pairs, teacher_maps, strict=True)):
                student = layers[pair.student_layer].flatten(2).to(taught.maps.dtype)
                weight, bias = regressors[f"{number}.weight"], regressors[f"{number}.bias"]
                found.append(channel_errors(student, taught.maps, taught.power, weight, bias))
            return found

    def losses(self, batch: Batch, outputs: Outputs, progress: float) -> Losses:
        regressors = dict(self.regressors.named_parameters())
        errors = self.errors(outputs.layers, self.teacher_maps(batch.inputs), regressors)
        return {"transfer": torch.stack([error.mean() for error in errors]).sum()}
