"""A trained network with its preprocessing and class names."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from shiftune_models.assembly import build_network
from shiftune_models.config import Config
from shiftune_models.data.pixels import Array
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.files import PathLike
from shiftune_models.model_folder import BACKBONE, WEIGHTS, model_files, read_description, write_model
from shiftune_models.nets.classifier import Classifier
from shiftune_models.nets.fetching import dump_weights
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.runtime import RandomStream, choose_device


@dataclass(frozen=True)
class Predictor:
    config: Config
    classes: tuple[str, ...]
    network: Classifier
    encoder: Encoder | None = None  # a frozen backbone, whose features the network reads

    @classmethod
    def load(cls, folder: PathLike, device: str | None = None) -> "Predictor":
        folder, chosen = Path(folder), choose_device(device)
        config, classes = read_description(folder)
        with RandomStream(0, choose_device("cpu")).active():  # leaves the caller's random numbers alone
            network = build_network(config, len(classes))
        try:
            network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
            encoder = Encoder(config.model, (folder / BACKBONE).read_bytes()) if config.model.frozen else None
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"The weights in {folder} are damaged, or are another model's. Pull or train it again."
            ) from None
        return cls(config, classes, network.to(chosen).eval(), encoder and encoder.to(chosen))

    def save(self, folder: PathLike) -> None:
        files = model_files(self.config, self.classes, dump_weights(self.network))
        write_model(Path(folder), files | ({BACKBONE: self.encoder.weights} if self.encoder else {}))

    def probabilities(self, data: PathLike) -> Array:
        """One row a sample of target-domain data, in input order, and one column a class."""
        with tempfile.TemporaryDirectory() as scratch:
            store = ArrayStore(Path(scratch))
            prepared = store.prepare(open_samples(data, "input"), self.config.model.input_shape)
            samples = store.open(prepared.digest)
            inputs = self.encoder.encode(samples) if self.encoder else samples
            return self.network.infer(inputs).probabilities[prepared.order.argsort()]
