"""Finding a library's backbone by name, and getting its weights. Only this module reaches a model hub."""

from dataclasses import replace
from typing import Any

import safetensors.torch
import torch
from torch import nn

from shiftune_models.config import ModelConfig
from shiftune_models.data.samples import describe_shape
from shiftune_models.errors import InputError, first_words, unknown_name
from shiftune_models.nets.catalogue import BACKBONES
from shiftune_models.nets.factory import OwnNetwork
from shiftune_models.nets.libraries import LIBRARIES, known_names, library_of
from shiftune_models.runtime import RandomStream


def dump_weights(network: nn.Module) -> bytes:
    state = network.state_dict()
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in state.items()})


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
    if model.factory:
        return _build_own(model)
    name, architecture, side = model.backbone, describe_backbone(model.backbone), model.input_shape[-1]
    if len(model.input_shape) != 3:
        raise InputError(f"The backbone {name} reads images, and this data is vectors. Use mlp.")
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


def _build_own(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    shape = model.input_shape
    with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
        network = OwnNetwork(model.architecture)
        if model.weights:
            network.start_from(model.weights)
        try:
            (width,) = network.eval()(torch.zeros(2, *shape)).shape[1:]
        except Exception as error:
            cure = "Set model.image_size, and model.mean with a value for each channel that it reads."
            raise InputError(
                f"The network of {model.factory} fails on {describe_shape(shape)} in a batch of shape "
                f"{(2, *shape)} ({first_words(error)}). "
                + (cure if len(shape) == 3 else "Give it that width.")
            ) from error
    return replace(model, architecture=model.architecture | {"width": width}), dump_weights(network)
