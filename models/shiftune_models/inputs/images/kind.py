"""How images are read, encoded and taken from memory."""

import base64
import binascii
import io
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Opened, Samples
from shiftune_models.errors import InputError
from shiftune_models.inputs import base
from shiftune_models.inputs.images import libraries, manifests
from shiftune_models.inputs.images.arrays import ImageArray
from shiftune_models.inputs.images.augmentation import AUGMENTATIONS, MILDER
from shiftune_models.inputs.images.backbones import BACKBONES, ImageNetworks
from shiftune_models.inputs.images.folders import ImageFolder
from shiftune_models.inputs.images.harm import harm_test
from shiftune_models.inputs.images.names import Captions
from shiftune_models.inputs.images.ranges import fit_ranges, limits
from shiftune_models.inputs.images.views import ImageViews
from shiftune_models.io.array_files import ArrayFile
from shiftune_models.io.image_lists import IMAGE_SUFFIXES
from shiftune_models.io.sheets import Sheet

logger = logging.getLogger(__name__)

_LARGEST_OWN_SIDE, _MOST_SCALE_RATIO = 224, 20


class ImageReader(base.Reader):
    formats = "a folder of images, a list of them, or an array of N x height x width (x channels)"

    def read(self, found: base.Container, data: DataConfig) -> Samples | None:
        if isinstance(found, ArrayFile):
            return ImageArray(found) if found.x.ndim in (3, 4) else None
        if isinstance(found, Sheet):
            column = manifests.image_column(found, data)
            return manifests.ImageManifest(found, data, column) if column else None
        if found.is_dir() or found.suffix.lower() in IMAGE_SUFFIXES:
            return ImageFolder(found, data.skip_corrupt)
        is_list = found.suffix.lower() in manifests.LIST_SUFFIXES
        return manifests.ImageManifest(manifests.read_list(found), data, "path") if is_list else None

    def contents(self, shape: Shape) -> str:
        return "images"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        channels, height, width = samples.natural_shape()
        return f"{'colour' if channels == 3 else 'grey'} images, typically {width} x {height}"


class ImageEncoding(base.Encoding):
    def input_shape(self, model: ModelConfig, given: base.ModelChoices, opened: Opened) -> Shape:
        """Return one shape for all domains. It is in colour if any domain is."""
        if not (model.is_built_in or model.factory):
            return (3, *[given.image_size or libraries.ImageArchitecture.of(model).image_size] * 2)
        if len(given.mean) not in (0, 1, 3):
            raise InputError("model.mean and model.std need 1 value each for grey images, or 3 for colour.")
        shapes = np.array([samples.natural_shape() for samples in opened.values()])
        if model.factory:
            side = min(shapes[0, 1:].max(), _LARGEST_OWN_SIDE)
        else:
            sizes = BACKBONES[model.backbone].sizes
            side = next((size for size in sizes if size >= shapes[:, 1:].max()), sizes[-1])
        return (len(given.mean) or int(shapes[:, 0].max()), *[given.image_size or int(side)] * 2)

    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """Measure the pixels' ranges. A run that leaves the target unopened keeps those measured on it."""
        known = model.pixel_ranges if set(data.places()) - set(opened) else ()
        inputs = [part for samples in opened.values() for part in samples.parts()]
        return replace(model, pixel_ranges=fit_ranges(inputs, known))

    def size_keys(self, model: ModelConfig) -> base.SpecKeys:
        return {"image_size": (model.input_shape[-1], "")}

    def check_encoded(self, arrays: Mapping[str, Array]) -> None:
        """Warn if the domains' pixels differ in scale: one dtype has one range, whatever the units."""
        peaks = {key: 1.0 if x.dtype == np.uint8 else float(abs(x[:256]).max()) for key, x in arrays.items()}
        low, high = min(peaks, key=peaks.__getitem__), max(peaks, key=peaks.__getitem__)
        if peaks[high] > _MOST_SCALE_RATIO * peaks[low]:
            logger.warning(
                "As read, the %s's pixels reach %.3g and the %s's %.3g. If that is not the shift itself, "
                "save both as uint8, or as floats from 0 to 1.",
                *(high, peaks[high], low, peaks[low]),
            )

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        colour = "RGB" if model.input_shape[0] == 3 else "grey"
        resize = "resize and keep the centre as `framing` gives" if model.framing else "resize bilinearly"
        steps = ["turn upright", "lay on white", f"convert to {colour}", resize, "divide by 255"]
        facts = super().onnx_preprocessing(model)
        if model.framing:
            facts["framing"] = asdict(model.framing)
        if not model.pixel_ranges:
            return facts | {"steps": steps}
        scales = [{"dtype": "uint8", "subtract": 0.0, "divide_by": 255.0, "clip": (0.0, 1.0)}] + [
            {"dtype": x.dtype, "subtract": x.black, "divide_by": x.white - x.black, "clip": limits(x)}
            for x in model.pixel_ranges
        ]
        steps = [steps[0], "subtract, divide and clip as `scales` gives for the image's type", *steps[1:-1]]
        return facts | {"steps": steps, "scales": scales}


class ImageMemory(base.Memory):
    unsaved: ClassVar[tuple[type, ...]] = (np.ndarray,)

    def save_sample(self, sample: Any, stem: Path) -> str | None:
        """Save a picture as a file, since sizes may differ. Its content decides how it is decoded."""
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
        _, height, width = config.model.input_shape
        picture = io.BytesIO()
        Image.linear_gradient("L").resize((width, height)).save(picture, "png")
        return [base64.b64encode(picture.getvalue()).decode()]


def _content(sample: Any) -> Any:
    """Return a sample's content. Text is base64 and never a path, so no request opens a server's files."""
    if not isinstance(sample, str):
        return sample.read_bytes() if isinstance(sample, Path) else sample
    try:
        return base64.b64decode("".join(sample.rpartition("base64,")[2].split()), validate=True)
    except (binascii.Error, ValueError):
        raise InputError(
            f"{str(sample)!r:.60} is not an image in base64. Send the file's content; in Python, its "
            "bytes or a pathlib.Path."
        ) from None


IMAGES = base.InputKind(
    "images",
    ImageReader(),
    ImageEncoding(),
    ImageNetworks(),
    ImageViews(),
    ImageMemory(),
    base.Augmentations(AUGMENTATIONS, MILDER, harm_test),
    library=libraries.ImageLibrary(),
    joining=libraries.PhotoLists(),
    class_names=Captions(),
    teacher=libraries.teacher,
    thumbnail=ImageViews().as_image,
    linked_files=manifests.listed_images,
)
