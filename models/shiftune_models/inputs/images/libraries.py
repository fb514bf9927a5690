"""Backbones for images, from timm, torchvision and transformers."""

import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shiftune_models.configuration.model import Architecture, Framing, ModelConfig
from shiftune_models.configuration.typed import optional
from shiftune_models.data.samples import Opened
from shiftune_models.errors import InputError, Unavailable, first_words, unknown_name
from shiftune_models.inputs.base import Library
from shiftune_models.inputs.images.backbones import BACKBONES, holds_photos
from shiftune_models.inputs.images.preprocessing import Transform, measure_preprocessing
from shiftune_models.io import hub
from shiftune_models.nets.checks import checked
from shiftune_models.nets.last_blocks import find_blocks
from shiftune_models.nets.runtime import RandomStream

logger = logging.getLogger(__name__)

_IMAGENET_MEAN, _IMAGENET_STD, _IMAGENET_SIDE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224
_SMALLEST_TEACHER_SIDE = 64
# The operations that each list takes for a photo. DINOv2-base is left to a GPU, however few the photos are.
_PHOTO_LISTS = {
    ("google/siglip-base-patch16-224", "facebook/dinov2-base"): math.inf,
    ("google/siglip-base-patch16-224", "facebook/dinov2-small"): 47e9,
    ("facebook/dinov2-small",): 0,
}


@dataclass(frozen=True)
class ImageArchitecture(Architecture):
    image_size: int = optional(0)  # that the weights were trained on
    is_bgr: bool | None = optional(None)  # the network reads blue first
    arguments: dict[str, Any] | None = optional(None)  # of timm
    sized: bool | None = optional(None)  # timm has to be told the size of the images
    config: dict[str, Any] | None = optional(None)  # of transformers


# Each library has three methods. `describe` returns what it states of a backbone, and `transform` its own
# preprocessing. `build` loads the published weights of the name `weights_of`, or else starts at random.


class Timm:
    @staticmethod
    def knows(name: str) -> bool:
        if Path(name, "config.json").is_file():
            return "architecture" in json.loads(Path(name, "config.json").read_bytes())
        if "/" in name:
            return name.startswith("timm/")
        import timm

        return timm.is_model(name)

    @staticmethod
    def _published(name: str) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """Return the network's name, its arguments, and what its weights expect."""
        import timm

        if Path(name, "config.json").is_file():
            saved = json.loads(Path(name, "config.json").read_bytes())
            return saved["architecture"], saved.get("model_args", {}), saved["pretrained_cfg"]
        name = name.removeprefix("timm/")
        return name, {}, vars(timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg())

    def transform(self, name: str) -> Transform:
        from timm import data

        return data.create_transform(**data.resolve_data_config(pretrained_cfg=self._published(name)[2]))

    def describe(self, name: str) -> ImageArchitecture:
        name, arguments, found = self._published(name)
        stated = ImageArchitecture("timm", name, mean=found["mean"], std=found["std"], arguments=arguments)
        return replace(stated, image_size=found["input_size"][-1], sized=bool(found.get("fixed_input_size")))

    def build(self, architecture: ImageArchitecture, side: int, weights_of: str | None) -> nn.Module:
        import timm

        name = str(architecture.name)
        if not timm.is_model(name):  # a stored name must not point timm at a hub
            raise InputError(f"timm {timm.__version__} has no model {name!r}. Upgrade timm.")
        if weights_of and Path(weights_of, "config.json").is_file():
            name = f"local-dir:{weights_of}"
        arguments = dict(architecture.arguments or {})
        if architecture.sized:
            arguments["img_size"] = side
        # A checkpoint path among stored arguments would be unpickled.
        arguments |= {"num_classes": 0, "pretrained": bool(weights_of), "checkpoint_path": None}
        return timm.create_model(name, **arguments)


class Torchvision:
    @staticmethod
    def names() -> list[str]:
        from torchvision import models

        return list(models.list_models(module=models))

    def transform(self, name: str) -> Any:
        from torchvision import models

        return models.get_model_weights(name.removeprefix("torchvision/")).DEFAULT.transforms()

    def describe(self, name: str) -> ImageArchitecture:
        preset = self.transform(name)
        stated = ImageArchitecture("torchvision", mean=preset.mean, std=preset.std)
        return replace(stated, name=name.removeprefix("torchvision/"), image_size=preset.crop_size[0])

    def build(self, architecture: ImageArchitecture, side: int, weights_of: str | None) -> nn.Module:
        from torchvision import models

        name = str(architecture.name)
        model = models.get_model(name, weights="DEFAULT" if weights_of else None, progress=False)
        if name in ("googlenet", "inception_v3"):  # the same network with and without weights, and one output
            model.aux_logits = False
            model.transform_input = True
            model.aux1 = model.aux2 = model.AuxLogits = None
        last = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
        model.set_submodule(last, nn.Identity())
        return model


class _Pooled(nn.Module):
    def __init__(self, model: Any, architecture: ImageArchitecture) -> None:
        super().__init__()
        self.model = model
        self._is_bgr = architecture.is_bgr
        # Without a class token, the first token is only the image's corner.
        has_class_token = re.search("(cls|class)_(token|embedding)", " ".join(model.state_dict()))
        self._averages = architecture.checked and not has_class_token
        self._is_unmasked = architecture.checked and model.config.model_type == "vit_mae"
        if self._is_unmasked:
            model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        given = {"pixel_values": images.flip(1) if self._is_bgr else images}
        if self._is_unmasked:  # it would still shuffle the patches, by random noise
            places = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=images.device)
            given["noise"] = places.float().expand(images.shape[0], -1)
        outputs = self.model(**given)
        if outputs.get("pooler_output") is not None:
            return outputs.pooler_output.flatten(1)
        hidden = outputs.last_hidden_state
        if hidden.ndim == 3:
            return hidden.mean(1) if self._averages else hidden[:, 0]
        return hidden.mean((2, 3))


class Transformers:
    def transform(self, name: str) -> Transform:
        processor = hub.transformers().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]

    def describe(self, name: str) -> ImageArchitecture:
        config = hub.stored_config(name)
        preset, _ = hub.transformers().ImageProcessingMixin.get_image_processor_dict(name)
        size = preset.get("crop_size") or preset.get("size") or _IMAGENET_SIDE
        side = min(size.values()) if isinstance(size, dict) else size
        mean, std = preset.get("image_mean", _IMAGENET_MEAN), preset.get("image_std", _IMAGENET_STD)
        return ImageArchitecture("transformers", mean=mean, std=std, image_size=side, config=config)

    def build(self, architecture: ImageArchitecture, side: int, weights_of: str | None) -> nn.Module:
        model = hub.build_model(architecture.config or {}, weights_of)
        model = getattr(model, "vision_model", model)
        # Classifiers are published without this layer, which transformers then fills at random.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        return _Pooled(model.train(), architecture)


Maker = Timm | Torchvision | Transformers
LIBRARIES: dict[str, Maker] = {"timm": Timm(), "torchvision": Torchvision(), "transformers": Transformers()}


def _library_of(architecture: ImageArchitecture) -> Maker:
    if architecture.library not in LIBRARIES:
        raise unknown_name("model.architecture.library", architecture.library, LIBRARIES)
    return LIBRARIES[architecture.library]


def _stated(name: str) -> ImageArchitecture:
    """Return a backbone as its library describes it. A shared name is timm's, unless `torchvision/NAME`."""
    try:
        if Timm.knows(name):
            return Timm().describe(name)
        if name.removeprefix("torchvision/") in Torchvision.names():
            return Torchvision().describe(name)
        if "/" in name and not name.startswith("torchvision/"):
            return Transformers().describe(name)
    except InputError:
        raise
    except Exception as error:  # each library, and each hub client, raises its own
        raise Unavailable(
            f"Cannot find the backbone {name} ({first_words(error)}). Check the name and the network, or "
            "give a folder that holds the model."
        ) from error
    import timm

    known = [*BACKBONES, *timm.list_models(), *timm.list_pretrained(), *Torchvision.names()]
    raise InputError(
        f"{unknown_name('backbone', name, known)} For images, use {', '.join(BACKBONES)}, a timm or "
        "torchvision name, or OWNER/MODEL."
    )


def describe_backbone(name: str, is_checked: bool = True) -> tuple[ImageArchitecture, Framing | None]:
    """Return what is known of a backbone without its weights, and how its library frames an image."""
    stated = _stated(name)
    if not is_checked:
        return replace(stated, checked=False), None
    try:
        measured = measure_preprocessing(
            _library_of(stated).transform(name), stated.library == "transformers"
        )
    except Exception as error:  # each library raises its own
        raise InputError(
            f"Cannot prepare images for {name} as {stated.library} does ({first_words(error)}). Use another "
            "backbone, or wrap this one and its preprocessing in a model.factory."
        ) from error
    framing = measured.pop("framing")
    return replace(stated, **measured), framing


class ImageLibrary(Library):
    tunes_last_blocks = True

    def describe(self, name: str, kept: Mapping[str, bool]) -> ImageArchitecture:
        return describe_backbone(name, kept.get("checked", True))[0]

    def body(self, model: ModelConfig) -> nn.Module:
        architecture = ImageArchitecture.of(model)
        return _library_of(architecture).build(architecture, model.input_shape[-1], None)

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        """Return the model and its weights: the published ones, or else random but repeatable ones."""
        name = model.backbone
        side = model.input_shape[-1]
        architecture, framing = describe_backbone(name, model.network.checked)
        if model.pretrained and not architecture.checked:
            logger.warning(
                "As when this search or config was made, %s gets whole images, scaled by its stated mean and "
                "std. A new search uses its library's own preprocessing.",
                name,
            )
        if model.pretrained and not model.network.width:  # a config keeps what it was searched with
            model = replace(model, framing=model.framing or framing)
        try:
            with RandomStream(0, torch.device("cpu")).active():
                network = _library_of(architecture).build(
                    architecture, side, name if model.pretrained else None
                )
        except Exception as error:
            raise Unavailable(
                f"Cannot get the weights of {name} ({first_words(error)}). Check the network, or give a "
                "folder that holds them. For a backbone, `pretrained: false` asks for a random start."
            ) from error
        try:
            with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
                (width,) = network.eval()(torch.zeros(1, *model.input_shape)).shape[1:]
        except Exception as error:
            raise InputError(
                f"The backbone {name} cannot read images of {side} pixels ({first_words(error)}). Use an "
                f"image model, with an image_size of {architecture.image_size}."
            ) from error
        with RandomStream(0, torch.device("cpu")).active():
            blocks, block_shape = find_blocks(network, model) if model.last_blocks else ((), ())
        architecture = replace(architecture, width=width, blocks=blocks, block_shape=block_shape)
        return checked(model, architecture, network, lambda: self.body(model.with_architecture(architecture)))


class PhotoLists:
    def usual_backbones(self, opened: Opened, affordable: float) -> list[Sequence[str]]:
        return [names for names, cost in _PHOTO_LISTS.items() if cost <= affordable and holds_photos(opened)]

    def image_size(self, name: str) -> int:
        return describe_backbone(name)[0].image_size

    def as_part(self, model: ModelConfig) -> ModelConfig:
        """Return the model set to see whole images: libraries crop differently, and it has one input."""
        return replace(model, offset=0, framing=Framing("both", 1.0, "bicubic", rounds_down=True))


def teacher(name: str, student: ModelConfig) -> ModelConfig:
    """Return the teacher's config. Small images are enlarged, so that its feature maps keep some size."""
    side = max(2 * student.input_shape[-1], _SMALLEST_TEACHER_SIDE)
    side = min(side, describe_backbone(name)[0].image_size)
    return ModelConfig(name, (3, side, side), pretrained=True, frozen=True, kind=student.kind)
