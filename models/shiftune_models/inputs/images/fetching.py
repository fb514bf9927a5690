"""Finding a library's backbone by name, and getting its weights. Only this module reaches a model hub."""

from dataclasses import replace
from typing import Any

import torch

from shiftune_models.configuration.config import ModelConfig
from shiftune_models.errors import InputError, first_words, unknown_name
from shiftune_models.inputs.images.backbones import BACKBONES
from shiftune_models.inputs.images.libraries import LIBRARIES, known_names, library_of
from shiftune_models.nets.runtime import RandomStream, dump_weights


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
        f"{hint} Use {', '.join(BACKBONES)}, a timm or torchvision name, or a Hugging Face OWNER/MODEL."
    )


def fetch_backbone(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """The model with its architecture, and its starting weights: published, or else random but repeatable."""
    name, architecture, side = model.backbone, describe_backbone(model.backbone), model.input_shape[-1]
    try:
        with RandomStream(0, torch.device("cpu")).active():
            network = LIBRARIES[architecture["library"]].build(
                architecture, side, name if model.pretrained else None
            )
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
