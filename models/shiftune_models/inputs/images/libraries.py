"""Backbones for images, from timm, torchvision and transformers."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError, Unavailable, first_words, unknown_name
from shiftune_models.inputs.images.backbones import BACKBONES
from shiftune_models.inputs.images.preprocessing import Transform, measure_preprocessing
from shiftune_models.io import hub
from shiftune_models.nets.checks import checked
from shiftune_models.nets.last_blocks import find_blocks
from shiftune_models.nets.runtime import RandomStream, dump_weights

logger = logging.getLogger(__name__)

Architecture = Mapping[str, Any]
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "image_size": 224}


class Library(Protocol):
    def describe(self, name: str) -> dict[str, Any]:
        """What `build` needs, with the `mean`, `std` and `image_size` that the library states."""

    def transform(self, name: str) -> Transform:
        """The library's own preprocessing, for evaluation."""

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        """With the published weights of the name `weights_of`, or else with random ones."""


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
        """The network's name, its arguments, and what its weights expect."""
        import timm

        if Path(name, "config.json").is_file():
            saved = json.loads(Path(name, "config.json").read_bytes())
            return saved["architecture"], saved.get("model_args", {}), saved["pretrained_cfg"]
        name = name.removeprefix("timm/")
        return name, {}, vars(timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg())

    def transform(self, name: str) -> Transform:
        from timm import data

        return data.create_transform(**data.resolve_data_config(pretrained_cfg=self._published(name)[2]))

    def describe(self, name: str) -> dict[str, Any]:
        name, arguments, found = self._published(name)
        return {
            "name": name,
            "arguments": arguments,
            "sized": bool(found.get("fixed_input_size")),
            "mean": list(found["mean"]),
            "std": list(found["std"]),
            "image_size": found["input_size"][-1],
        }

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        import timm

        name = architecture["name"]
        if not timm.is_model(name):  # a stored name must not point timm at a hub
            raise InputError(f"timm {timm.__version__} has no model {name!r}. Upgrade timm.")
        if weights_of and Path(weights_of, "config.json").is_file():
            name = f"local-dir:{weights_of}"
        arguments = architecture["arguments"] | ({"img_size": side} if architecture["sized"] else {})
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

    def describe(self, name: str) -> dict[str, Any]:
        name, preset = name.removeprefix("torchvision/"), self.transform(name)
        return {"name": name, "mean": preset.mean, "std": preset.std, "image_size": preset.crop_size[0]}

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        from torchvision import models

        name = architecture["name"]
        model = models.get_model(name, weights="DEFAULT" if weights_of else None, progress=False)
        if name in ("googlenet", "inception_v3"):  # the same network with and without weights, and one output
            model.aux_logits, model.transform_input = False, True
            model.aux1 = model.aux2 = model.AuxLogits = None
        last = [path for path, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
        model.set_submodule(last, nn.Identity())
        return model


class _Pooled(nn.Module):
    def __init__(self, model: Any, architecture: Architecture) -> None:
        super().__init__()
        self.model, self._is_bgr = model, architecture.get("is_bgr")
        is_checked, names = architecture.get("checked"), " ".join(model.state_dict())
        # Without a class token, the first token is only the image's corner.
        self._averages = is_checked and not re.search("(cls|class)_(token|embedding)", names)
        self._is_unmasked = is_checked and model.config.model_type == "vit_mae"
        if self._is_unmasked:
            model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        given = {"pixel_values": images.flip(1) if self._is_bgr else images}
        if self._is_unmasked:  # it would still shuffle the patches, by random noise
            places = torch.arange(self.model.embeddings.patch_embeddings.num_patches, device=images.device)
            given["noise"] = places.float().expand(images.shape[0], -1)
        outputs = self.model(**given)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state
        if hidden.ndim == 3:
            return hidden.mean(1) if self._averages else hidden[:, 0]
        return hidden.mean((2, 3))


class Transformers:
    def transform(self, name: str) -> Transform:
        processor = hub.transformers().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]

    def describe(self, name: str) -> dict[str, Any]:
        config = hub.stored_config(name)
        preset, _ = hub.transformers().ImageProcessingMixin.get_image_processor_dict(name)
        size = preset.get("crop_size") or preset.get("size") or _IMAGENET["image_size"]
        return {
            "config": config,
            "mean": preset.get("image_mean", _IMAGENET["mean"]),
            "std": preset.get("image_std", _IMAGENET["std"]),
            "image_size": min(size.values()) if isinstance(size, dict) else size,
        }

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        model = hub.build_model(architecture["config"], weights_of)
        model = getattr(model, "vision_model", model)
        # Classifiers are published without this layer, which transformers then fills at random.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        return _Pooled(model.train(), architecture)


LIBRARIES: dict[str, Library] = {"timm": Timm(), "torchvision": Torchvision(), "transformers": Transformers()}


def library_of(name: str) -> str | None:
    """Where timm and torchvision share a name, timm's is meant; `torchvision/NAME` asks for the other."""
    if Timm.knows(name):
        return "timm"
    if name.removeprefix("torchvision/") in Torchvision.names():
        return "torchvision"
    return "transformers" if "/" in name and not name.startswith("torchvision/") else None


def known_names() -> list[str]:
    import timm

    return [*timm.list_models(), *timm.list_pretrained(), *Torchvision.names()]


def describe_backbone(name: str, predates_checks: bool = False) -> dict[str, Any]:
    stated = _stated(name)
    if predates_checks:
        return stated
    library = stated["library"]
    try:
        measured = measure_preprocessing(LIBRARIES[library].transform(name), library == "transformers")
    except Exception as error:  # each library raises its own
        raise InputError(
            f"Cannot prepare images for {name} as {library} does ({first_words(error)}). Use another "
            "backbone, or wrap this one and its preprocessing in a model.factory."
        ) from error
    return stated | measured | {"checked": True}


def _stated(name: str) -> dict[str, Any]:
    try:
        if library := library_of(name):
            return {"library": library, **LIBRARIES[library].describe(name)}
    except InputError:
        raise
    except Exception as error:  # each library, and each hub client, raises its own
        raise Unavailable(
            f"Cannot find the backbone {name} ({first_words(error)}). Check the name and the network, or "
            "give a folder that holds the model."
        ) from error
    hint = unknown_name("backbone", name, [*BACKBONES, *known_names()])
    raise InputError(
        f"{hint} For images, use {', '.join(BACKBONES)}, a timm or torchvision name, or OWNER/MODEL."
    )


def fetch_backbone(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """The model with its architecture, and its starting weights: published, or else random but repeatable."""
    name, side = model.backbone, model.input_shape[-1]
    architecture = describe_backbone(name, model.predates_checks)
    framing, library = architecture.pop("framing", None), LIBRARIES[architecture["library"]]
    if model.predates_checks and model.pretrained:
        logger.warning(
            "As when this search or config was made, %s gets whole images, scaled by its stated mean and "
            "std. A new search uses its library's own preprocessing.",
            name,
        )
    if "width" not in model.architecture and model.pretrained:  # a config keeps what it was searched with
        model = replace(model, framing=model.framing or framing)
    try:
        with RandomStream(0, torch.device("cpu")).active():
            weights_of = name if model.pretrained else None
            network = library.build(architecture, side, weights_of)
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
            f"The backbone {name} cannot read images of {side} pixels ({first_words(error)}). Use an image "
            f"model, with an image_size of {architecture['image_size']}."
        ) from error
    with RandomStream(0, torch.device("cpu")).active():
        blocks = find_blocks(network, model) if model.last_blocks else {}
    model = replace(model, architecture=architecture | {"width": width} | blocks)
    weights = dump_weights(network)
    return checked(model, network, weights, lambda: library.build(architecture, side, None)), weights
