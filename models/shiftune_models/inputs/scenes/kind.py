"""How scenes are read and encoded."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig, each_place
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import warn_once
from shiftune_models.inputs import base
from shiftune_models.inputs.images.annotations import has_class_folders
from shiftune_models.inputs.images.kind import ImageEncoding
from shiftune_models.inputs.images.manifests import LIST_SUFFIXES, image_column, read_list
from shiftune_models.inputs.scenes.boxes import BoxFiles
from shiftune_models.inputs.scenes.layout import Layout
from shiftune_models.inputs.scenes.listed import (
    SceneArray,
    SceneManifest,
    holds_masks,
    label_column,
    listed_files,
)
from shiftune_models.inputs.scenes.masks import MaskFiles
from shiftune_models.inputs.scenes.memory import SceneMemory
from shiftune_models.inputs.scenes.networks import SceneLibrary, SceneNetworks
from shiftune_models.inputs.scenes.samples import (
    NAME,
    SceneFolder,
    find_labels,
    has_places,
    scenes_of,
    sizes_of,
)
from shiftune_models.inputs.scenes.scales import fit_sizing
from shiftune_models.inputs.scenes.sizes import PlacedLabels, working_side
from shiftune_models.inputs.scenes.views import SceneViews, thumbnail
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.image_lists import IMAGE_SUFFIXES, is_image_list
from shiftune_models.io.sheets import Sheet, is_sheet, read_sheet
from shiftune_models.tasks import fit_task

if TYPE_CHECKING:
    from onnx import ModelProto

_MEASURED = 200  # labels


class SceneReader(base.Reader):
    formats = "a folder with images/ beside masks/ or files of boxes"

    def task_keys(self, found: base.Container, data: DataConfig) -> base.SpecKeys:
        if isinstance(found, ArrayFile):
            return {"task": (MaskFiles.task, "`y` holds masks")} if holds_masks(found) else {}
        if isinstance(found, Path) and found.is_dir():
            return _folder_task(found)
        sheet = _as_sheet(found)
        column = sheet and label_column(sheet, data)
        return {"task": (column[1], f"the column {column[0]!r} names label files")} if column else {}

    def read(self, found: base.Container, data: DataConfig) -> Samples | None:
        if not has_places(data):
            return None
        if isinstance(found, ArrayFile):
            return SceneArray(found, data) if found.x.ndim in (3, 4) else None
        if isinstance(found, Path) and (found.is_dir() or found.suffix.lower() in IMAGE_SUFFIXES):
            return SceneFolder(found, data)
        sheet = _as_sheet(found)
        column = sheet and image_column(sheet, data)
        return SceneManifest(sheet, data, column) if sheet and column else None

    def contents(self, shape: Shape) -> str:
        return "pictures for masks or boxes"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        _, height, width = samples.natural_shape()
        return f"pictures, typically {width} x {height}"

    def label_files(self, path: Path, data: DataConfig) -> list[Path]:
        if path.is_dir():
            is_sought = has_places(data) or not data.task
            labels = (
                find_labels(Layout.of(path, data.task == BoxFiles.task), data.task) if is_sought else None
            )
            return list(labels.files) if labels else []
        sheet = read_sheet(path, data.sheet) if is_sheet(path) else _as_sheet(path)
        column = sheet and label_column(sheet, data)
        if not (sheet and column):
            return []
        return MaskFiles(path.parent, {name: name for name in listed_files(sheet, column[0])}).files

    def sample_files(self, folder: Path, data: DataConfig) -> list[Path] | None:
        """Return the pictures, if the source shows that they are scenes, or else the folder itself does."""
        sources = [Path(place) for place in each_place(data.source or ())[:1] if Path(place).is_dir()]
        for source in () if data.task else sources:
            data = base.with_keys(data, _folder_task(source))
        layout = Layout.of(folder, data.task == BoxFiles.task)
        is_drawn_on = has_places(data) or (not data.task and layout.pictures and find_labels(layout, None))
        return [folder / name for name in layout.pictures if is_drawn_on] or None


def _as_sheet(found: Path | Sheet) -> Sheet | None:
    if isinstance(found, Sheet):
        return found
    return read_list(found) if found.suffix.lower() in LIST_SUFFIXES and is_image_list(found) else None


def _folder_task(folder: Path) -> base.SpecKeys:
    layout = Layout.of(folder)
    labels = find_labels(layout, None)
    if labels and labels.task != MaskFiles.task and has_class_folders(layout.pictures):
        warn_once(
            f"{folder} has a folder for each class, and boxes too. The folders are taken for the labels. To "
            f"learn the boxes, set `task: {labels.task}`."
        )
        return {}
    return {"task": (labels.task, f"the labels are {labels.description}")} if labels else {}


class SceneEncoding(base.Encoding):
    def input_shape(self, model: ModelConfig, given: base.ModelChoices, opened: Opened) -> Shape:
        """Return a square of the longer side that pictures are resized to. They keep their own shapes."""
        if given.image_size:
            return (3, given.image_size, given.image_size)
        role = leading_role(opened)
        typed = opened[role].typed_labels()
        labels = fit_task(typed, role, scenes_of(opened[role])[0].data).labels
        some = labels.encode(replace(typed, texts=typed.texts[:: 1 + len(typed.texts) // _MEASURED]))
        side = working_side(sizes_of(opened[role]), cast(PlacedLabels, labels).least_side(some))
        return (3, side, side)

    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        model = ImageEncoding().fit(model, opened, data)
        if model.encoding and set(data.places()) - set(opened):
            return model
        return replace(model, encoding=asdict(fit_sizing(model, opened, data.same_scale)))

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        from shiftune_models.inputs.scenes.graph import add_encoding

        return add_encoding(exported, model)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        """The graph does the resizing, and all else is as for images."""
        facts = ImageEncoding().onnx_preprocessing(model)
        steps = [step for step in facts["steps"] if not step.startswith("resize")]
        return facts | {"shape": [3, "height", "width"], "steps": steps}

    def size_keys(self, model: ModelConfig) -> base.SpecKeys:
        return {"image_size": (model.input_shape[-1], "the longer side at which it works")}


SCENES = base.InputKind(
    NAME,
    SceneReader(),
    SceneEncoding(),
    SceneNetworks(),
    SceneViews(),
    SceneMemory(),
    library=SceneLibrary(),
    thumbnail=thumbnail,
)
