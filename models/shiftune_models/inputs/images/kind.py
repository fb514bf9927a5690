"""How images are read, learnt from and shown."""

import base64
import binascii
import io
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from torch import nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import Framing, ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.data.gauges import Gauges
from shiftune_models.data.samples import Opened, Samples
from shiftune_models.errors import InputError, unknown_name
from shiftune_models.inputs.base import Container, InputKind, ModelChoices, SpecKeys, centred_directions
from shiftune_models.inputs.images.arrays import ImageArray
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS, MILDER
from shiftune_models.inputs.images.backbones import (
    BACKBONES,
    FOR_COLOUR_DIGITS,
    FOR_PHOTOS,
    SMALL_BACKBONES,
    augmented,
)
from shiftune_models.inputs.images.convolutional import decoder, private_encoder
from shiftune_models.inputs.images.edges import edges
from shiftune_models.inputs.images.folders import ImageFolder
from shiftune_models.inputs.images.harm import harm_test
from shiftune_models.inputs.images.libraries import LIBRARIES, describe_backbone, fetch_backbone
from shiftune_models.inputs.images.looks import looks
from shiftune_models.inputs.images.manifests import (
    LIST_SUFFIXES,
    ImageManifest,
    image_column,
    listed_images,
    read_list,
)
from shiftune_models.inputs.images.names import name_vectors
from shiftune_models.inputs.images.ranges import fit_ranges, limits
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.io.sheets import Sheet
from shiftune_models.nets.backbone import FINE_TUNING, Backbone
from shiftune_models.nets.factory import build_own

logger = logging.getLogger(__name__)

PHOTO_BACKBONE, _STUDENT = "resnet50.a1_in1k", "vgg9"
_SIGLIP, _DINO_BASE, _DINO_SMALL = (
    "google/siglip-base-patch16-224",
    "facebook/dinov2-base",
    "facebook/dinov2-small",
)
# The operations that each list takes for a photo. DINOv2-base is left to a GPU, however few the photos are.
_PHOTO_LISTS = {(_SIGLIP, _DINO_BASE): math.inf, (_SIGLIP, _DINO_SMALL): 47e9, (_DINO_SMALL,): 0}
_WHOLE = Framing("both", 1.0, "bicubic", rounds_down=True)
_LARGEST_GLYPH, _LARGEST_OWN_SIDE, _SMALLEST_TEACHER_SIDE = 64, 224, 64
_MOST_SCALE_RATIO = 20


class Images(InputKind):
    name = "images"
    formats = "a folder of images, a list of them, or an array of N x height x width (x channels)"
    backbones, augmentations, milder = BACKBONES, AUGMENTATIONS, MILDER
    is_heavy = has_feature_maps = has_thumbnails = joins = True

    def owns(self, model: ModelConfig) -> bool:
        return len(model.input_shape) == 3

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if isinstance(found, ArrayFile):
            return ImageArray(found) if found.x.ndim in (3, 4) else None
        if isinstance(found, Sheet):
            return ImageManifest(found, data, name) if (name := image_column(found, data)) else None
        if found.is_dir() or found.suffix.lower() in IMAGE_SUFFIXES:
            return ImageFolder(found, data.skip_corrupt)
        is_list = found.suffix.lower() in LIST_SUFFIXES
        return ImageManifest(read_list(found), data, "path") if is_list else None

    def contents(self, shape: Shape) -> str:
        return "images"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        channels, height, width = samples.natural_shape()
        return f"{'colour' if channels == 3 else 'grey'} images, typically {width} x {height}"

    def size_keys(self, model: ModelConfig) -> SpecKeys:
        return {"image_size": (model.input_shape[-1], "")}

    def linked_files(self, path: Path, data: DataConfig) -> list[Path]:
        return listed_images(path, data)

    def save_sample(self, sample: Any, stem: Path) -> str | None:
        """Pictures may differ in size. The content decides how a file is decoded, and not its name."""
        file = stem.with_suffix(".tif")
        if isinstance(sample, Image.Image):
            upright = ImageOps.exif_transpose(sample)
            (upright.convert("RGBA") if upright.has_transparency_data else upright).save(file)
        elif isinstance(sample, bytes):
            file.write_bytes(sample)
        return file.name if file.exists() else None

    def from_request(self, given: Any, config: Config) -> Any:
        if isinstance(given, dict | pd.DataFrame):
            frame = pd.DataFrame(given)
            given = frame.iloc[:, 0] if frame.shape[1] == 1 else frame.to_numpy()
        if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
            return given
        return [_content(sample) for sample in ([given] if isinstance(given, str | bytes | Path) else given)]

    def example_request(self, config: Config) -> Any:
        picture, (_, height, width) = io.BytesIO(), config.model.input_shape
        Image.linear_gradient("L").resize((width, height)).save(picture, "png")
        return [base64.b64encode(picture.getvalue()).decode()]

    def default_backbone(self, opened: Opened) -> str:
        if "source" not in opened:
            return _STUDENT
        return "glyphs" if max(opened["source"].natural_shape()[1:]) <= _LARGEST_GLYPH else PHOTO_BACKBONE

    def usual_backbones(self, opened: Opened, affordable: float) -> list[Sequence[str]]:
        if self.default_backbone(opened) != PHOTO_BACKBONE:
            return []
        return [names for names, cost in _PHOTO_LISTS.items() if cost <= affordable]

    def as_part(self, model: ModelConfig) -> ModelConfig:
        """Libraries crop differently, and one model has one input. So all see the whole image."""
        return replace(super().as_part(model), framing=_WHOLE)

    def reads_names(self, model: ModelConfig) -> bool:
        return model.pretrained and "text_config" in model.architecture.get("config", {})

    def name_vectors(self, model: ModelConfig, names: Sequence[str]) -> Array:
        return name_vectors(model.backbone, names)

    def architecture(self, name: str, predates_checks: bool = False) -> dict[str, Any]:
        return describe_backbone(name, predates_checks)

    def input_shape(self, model: ModelConfig, given: ModelChoices, opened: Opened) -> Shape:
        """One shape for all domains. It is in colour if any domain is."""
        if model.architecture and not model.factory:
            return (3, *[given.image_size or model.architecture["image_size"]] * 2)
        if len(given.mean) not in (0, 1, 3):
            raise InputError("model.mean and model.std need 1 value each for grey images, or 3 for colour.")
        shapes = np.array([samples.natural_shape() for samples in opened.values()])
        if model.factory:
            side = min(shapes[0, 1:].max(), _LARGEST_OWN_SIDE)
        else:
            sizes = BACKBONES[model.backbone].sizes
            side = next((size for size in sizes if size >= shapes[:, 1:].max()), sizes[-1])
        return (len(given.mean) or int(shapes[:, 0].max()), *[given.image_size or int(side)] * 2)

    def fit_encoding(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """A run that leaves the target unopened, as a baseline does, keeps what was measured on it."""
        known = model.pixel_ranges if set(data.places()) - set(opened) else ()
        inputs = [part for samples in opened.values() for part in samples.parts()]
        return replace(model, pixel_ranges=fit_ranges(inputs, known))

    def harm_test(self, samples: Array, strata: Array) -> Callable[[str], bool]:
        return harm_test(samples, strata)

    def check_encoded(self, arrays: Mapping[str, Array]) -> None:
        """Domains of one type share a range, even if they were saved in different units."""
        peaks = {key: 1.0 if x.dtype == np.uint8 else float(abs(x[:256]).max()) for key, x in arrays.items()}
        low, high = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
        if peaks[high] > _MOST_SCALE_RATIO * peaks[low]:
            logger.warning(
                "As read, the %s's pixels reach %.3g and the %s's %.3g. If that is not the shift itself, "
                "save both as uint8, or as floats from 0 to 1.",
                *(high, peaks[high], low, peaks[low]),
            )

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        cure = "Set model.image_size, and model.mean with a value for each channel that it reads."
        return build_own(model, cure) if model.factory else fetch_backbone(model)

    def body(self, model: ModelConfig) -> nn.Module:
        if model.factory:
            return super().body(model)
        if (library := model.architecture.get("library")) not in LIBRARIES:
            raise unknown_name("model.architecture.library", library, LIBRARIES)
        return LIBRARIES[library].build(model.architecture, model.input_shape[-1], None)

    def fine_tuning(self, model: ModelConfig, build: Callable[[Shape, Recipe], nn.Module]) -> Backbone:
        recipe = FOR_PHOTOS | (FINE_TUNING if model.pretrained else {})
        if model.factory and model.input_shape[-1] <= _LARGEST_GLYPH:  # a mirrored glyph may be another one
            recipe |= augmented("affine")
        return Backbone(build, 2000, 32, recipe=recipe)

    def built_in(self, model: ModelConfig) -> Backbone:
        name, backbone = model.backbone, super().built_in(model)
        if min(model.input_shape[1:]) < backbone.smallest:
            raise InputError(f"The backbone {name} needs an image_size of {backbone.smallest} or more.")
        is_colour = name in SMALL_BACKBONES and model.input_shape[0] == 3
        return replace(backbone, recipe=FOR_COLOUR_DIGITS) if is_colour else backbone

    def teacher(self, name: str, student: ModelConfig) -> ModelConfig:
        """Small images are enlarged, so that the teacher's stages keep some size, short of its full cost."""
        side = max(2 * student.input_shape[-1], _SMALLEST_TEACHER_SIDE)
        side = min(side, describe_backbone(name)["image_size"])
        return ModelConfig(name, (3, side, side), pretrained=True, frozen=True)

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        if len(shape) != 3:
            raise InputError(
                "The method dsn cannot rebuild tokens. Leave out model.last_blocks, or choose another."
            )
        return private_encoder(shape, width), private_encoder(shape, width), decoder(shape, width)

    def descriptors(self, source: Array, target: Array) -> tuple[Array, Array]:
        return centred_directions(edges(source), edges(target))

    def gauges(self, model: ModelConfig, samples: Array) -> Gauges:
        return looks(samples)

    def as_image(self, sample: Array) -> Array:
        return sample

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        colour = "RGB" if model.input_shape[0] == 3 else "grey"
        resize = "resize and keep the centre as `framing` gives" if model.framing else "resize bilinearly"
        steps = ["turn upright", "lay on white", f"convert to {colour}", resize, "divide by 255"]
        facts = super().onnx_preprocessing(model) | (
            {"framing": asdict(model.framing)} if model.framing else {}
        )
        if not model.pixel_ranges:
            return facts | {"steps": steps}
        scales = [{"dtype": "uint8", "subtract": 0.0, "divide_by": 255.0, "clip": (0.0, 1.0)}] + [
            {"dtype": x.dtype, "subtract": x.black, "divide_by": x.white - x.black, "clip": limits(x)}
            for x in model.pixel_ranges
        ]
        steps = [steps[0], "subtract, divide and clip as `scales` gives for the image's type", *steps[1:-1]]
        return facts | {"steps": steps, "scales": scales}


def _content(sample: Any) -> Any:
    """Text is never a path: a request must not make a server open its own files."""
    if not isinstance(sample, str):
        return sample.read_bytes() if isinstance(sample, Path) else sample
    try:
        return base64.b64decode("".join(sample.rpartition("base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise InputError(
            f"{str(sample)!r:.60} is not an image in base64. Send the file's content; in Python, its "
            "bytes or a pathlib.Path."
        ) from None
