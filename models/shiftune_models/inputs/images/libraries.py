"""Backbones from timm, torchvision and transformers. Only this module reaches a model hub."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from shiftune_models.configuration.config import ModelConfig
from shiftune_models.errors import InputError, first_words, unknown_name
from shiftune_models.inputs.images.backbones import BACKBONES
from shiftune_models.nets.runtime import RandomStream, dump_weights

Architecture = Mapping[str, Any]
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "image_size": 224}


class Library(Protocol):
    def describe(self, name: str) -> dict[str, Any]:
        """What `build` needs, with the `mean`, `std` and `image_size` that the weights expect."""

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        """With the published weights of the name `weights_of`, or else with random ones."""


class Timm:
    @staticmethod
    def knows(name: str) -> bool:
        import timm

        if Path(name, "config.json").is_file():
            return "architecture" in json.loads(Path(name, "config.json").read_bytes())
        return name.startswith("timm/") or ("/" not in name and timm.is_model(name))

    def describe(self, name: str) -> dict[str, Any]:
        import timm

        if Path(name, "config.json").is_file():
            saved = json.loads(Path(name, "config.json").read_bytes())
            name, found = saved["architecture"], saved["pretrained_cfg"]
            arguments = saved.get("model_args", {})
        else:
            name, arguments = name.removeprefix("timm/"), {}
            found = vars(timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg())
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

    def describe(self, name: str) -> dict[str, Any]:
        from torchvision import models

        name = name.removeprefix("torchvision/")
        preset = models.get_model_weights(name).DEFAULT.transforms()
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
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images)
        if (pooled := outputs.get("pooler_output")) is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden.mean((2, 3))


class Transformers:
    @staticmethod
    def _library() -> Any:
        try:
            import transformers
        except ImportError:
            raise InputError(
                "Hugging Face models need the transformers package. Install shiftune's `hf` extra, or run "
                "`pip install transformers`."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return transformers

    def describe(self, name: str) -> dict[str, Any]:
        library = self._library()
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False).to_diff_dict()
        preset, _ = library.ImageProcessingMixin.get_image_processor_dict(name)
        size = preset.get("crop_size") or preset.get("size") or _IMAGENET["image_size"]
        unused = ("id2label", "label2id", "auto_map", "architectures", "dtype", "transformers_version")
        return {
            "config": json.loads(json.dumps({key: config[key] for key in config if key not in unused})),
            "mean": preset.get("image_mean", _IMAGENET["mean"]),
            "std": preset.get("image_std", _IMAGENET["std"]),
            "image_size": min(size.values()) if isinstance(size, dict) else size,
        }

    def build(self, architecture: Architecture, side: int, weights_of: str | None) -> nn.Module:
        library = self._library()
        missing: list[str] = []
        if weights_of:
            model, loading = library.AutoModel.from_pretrained(
                weights_of, trust_remote_code=False, output_loading_info=True, dtype="float32"
            )
            missing = [key for key in loading["missing_keys"] if not key.startswith("pooler.")]
        else:
            config = library.AutoConfig.for_model(**architecture["config"])
            model = library.AutoModel.from_config(config, trust_remote_code=False)
        if missing:
            raise ValueError(f"its file lacks {len(missing)} tensors, such as {min(missing)}")
        model = getattr(model, "vision_model", model)
        # Classifiers are published without this layer, which transformers then fills at random.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        return _Pooled(model.train())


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


def describe_backbone(name: str) -> dict[str, Any]:
    try:
        if library := library_of(name):
            return {"library": library, **LIBRARIES[library].describe(name)}
    except InputError:
        raise
    except Exception as error:  # each library, and each hub client, raises its own
        raise InputError(
            f"Cannot find the backbone {name} ({first_words(error)}). Check the name and the network, or "
            "give a folder that holds the model."
        ) from error
    hint = unknown_name("backbone", name, [*BACKBONES, *known_names()])
    raise InputError(
        f"{hint} For images, use {', '.join(BACKBONES)}, a timm or torchvision name, or OWNER/MODEL."
    )


def fetch_backbone(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """The model with its architecture, and its starting weights: published, or else random but repeatable."""
    name, architecture, side = model.backbone, describe_backbone(model.backbone), model.input_shape[-1]
    try:
        with RandomStream(0, torch.device("cpu")).active():
            weights_of = name if model.pretrained else None
            network = LIBRARIES[architecture["library"]].build(architecture, side, weights_of)
    except Exception as error:
        raise InputError(
            f"Cannot get the weights of {name} ({first_words(error)}). Check the network, or give a "
            "folder that holds them. For a backbone, `pretrained: false` asks for a random start."
        ) from error
    try:
        with torch.no_grad():
            (width,) = network.eval()(torch.zeros(1, *model.input_shape)).shape[1:]
    except Exception as error:
        raise InputError(
            f"The backbone {name} cannot read images of {side} pixels ({first_words(error)}). Use an image "
            f"model, with an image_size of {architecture['image_size']}."
        ) from error
    return replace(model, architecture=architecture | {"width": width}), dump_weights(network)
