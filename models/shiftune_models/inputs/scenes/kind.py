"""How scenes are read and encoded."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

from shiftune_models.arrays import Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.inputs import base
from shiftune_models.inputs.images.kind import ImageEncoding, ImageMemory
from shiftune_models.inputs.scenes.layout import Layout
from shiftune_models.inputs.scenes.networks import SceneLibrary, SceneNetworks
from shiftune_models.inputs.scenes.samples import NAME, SceneFolder, Scenes, find_labels
from shiftune_models.inputs.scenes.sizes import PlacedLabels, fit_sizing, working_side
from shiftune_models.inputs.scenes.views import SceneViews
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.tasks import fit_task
from shiftune_models.tasks.maps import Size


def _has_places(data: DataConfig) -> bool:
    return data.task in ("segmentation", "detection")


class SceneReader(base.Reader):
    formats = "a folder with images/ beside masks/ or files of boxes"

    def task_keys(self, found: base.Container, data: DataConfig) -> base.SpecKeys:
        labels = find_labels(Layout.of(found), None) if isinstance(found, Path) and found.is_dir() else None
        return {"task": (labels.task, f"the labels are {labels.description}")} if labels else {}

    def read(self, found: base.Container, data: DataConfig) -> Samples | None:
        if not _has_places(data):
            return None
        if isinstance(found, Path) and (found.is_dir() or found.suffix.lower() in IMAGE_SUFFIXES):
            return SceneFolder(found, data)
        return None

    def contents(self, shape: Shape) -> str:
        return "pictures for masks or boxes"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        _, height, width = samples.natural_shape()
        return f"pictures, typically {width} x {height}"


def _parts(samples: Samples) -> list[Scenes]:
    return cast(list[Scenes], samples.parts())


def _sizes(samples: Samples) -> list[Size]:
    return [size for part in _parts(samples) for size in part.own_sizes()]


class SceneEncoding(base.Encoding):
    def input_shape(self, model: ModelConfig, given: base.ModelChoices, opened: Opened) -> Shape:
        """Return a square of the longer side that pictures are resized to. They keep their own shapes."""
        if given.image_size:
            return (3, given.image_size, given.image_size)
        role = leading_role(opened)
        typed = opened[role].typed_labels()
        labels = fit_task(typed, role, _parts(opened[role])[0].data).labels
        side = working_side(_sizes(opened[role]), cast(PlacedLabels, labels).least_side(labels.encode(typed)))
        return (3, side, side)

    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        model = ImageEncoding().fit(model, opened, data)
        if model.encoding and set(data.places()) - set(opened):
            return model
        return replace(
            model, encoding=asdict(fit_sizing(model.input_shape[-1], _sizes(opened[leading_role(opened)])))
        )

    def size_keys(self, model: ModelConfig) -> base.SpecKeys:
        return {"image_size": (model.input_shape[-1], "the longer side")}


SCENES = base.InputKind(
    NAME,
    SceneReader(),
    SceneEncoding(),
    SceneNetworks(),
    SceneViews(),
    ImageMemory(),
    library=SceneLibrary(),
    thumbnail=SceneViews().as_image,
)
