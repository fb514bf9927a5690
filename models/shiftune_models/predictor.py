"""A trained network with its preprocessing and class names."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from shiftune_models.assembly import build_network
from shiftune_models.config import Config
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.files import PathLike
from shiftune_models.model_folder import WEIGHTS, model_files, read_description, write_model
from shiftune_models.nets.classifier import Classifier
from shiftune_models.runtime import RandomStream, choose_device


def dump_weights(network: nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    )


@dataclass(frozen=True)
class Predictor:
    config: Config
    classes: tuple[str, ...]
    network: Classifier

    @classmethod
    def load(cls, folder: PathLike, device: str | None = None) -> "Predictor":
        folder = Path(folder)
        config, classes = read_description(folder)
        with RandomStream(0, choose_device("cpu")).active():  # leaves the caller's random numbers alone
            network = build_network(config, len(classes))
        try:
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{folder / WEIGHTS} is damaged, or is another model's. Pull or train it again."
            ) from None
        return cls(config, classes, network.to(choose_device(device)).eval())

    def save(self, folder: PathLike) -> None:
        write_model(Path(folder), model_files(self.config, self.classes, dump_weights(self.network)))

    def probabilities(self, data: PathLike) -> Array:
        """One row a sample of target-domain data, in input order, and one column a class."""
        with tempfile.TemporaryDirectory() as scratch:
            store = ArrayStore(Path(scratch))
            prepared = store.prepare(open_samples(data, "input"), self.config.model.input_shape)
            return self.network.infer(store.open(prepared.digest)).probabilities[prepared.order.argsort()]
