"""What a user's training function is given, in a trial and in production alike."""

import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import index
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from shiftune_models.configuration.config import Config
from shiftune_models.errors import InputError, listed, warn_once
from shiftune_models.functions import distributed
from shiftune_models.functions.adapter import Loop, LoopAdapter, Observer, adapter_settings
from shiftune_models.functions.feeds import open_feeds
from shiftune_models.functions.mistakes import LoopError, never_called
from shiftune_models.functions.passes import Passes
from shiftune_models.inference.model_folder import read_description
from shiftune_models.io.files import PathLike
from shiftune_models.nets.calling import unwrapped
from shiftune_models.nets.devices import choose_device
from shiftune_models.nets.runtime import keeping_random_states


class UndeclaredSetting(LoopError, KeyError):
    """It is a `KeyError` too, so that `params.get` and `in` work."""

    __str__ = LoopError.__str__


class RunParams(Mapping[str, Any]):
    """It gives any of a run's settings by name. Iterating gives only the user's, so `**run.params` works."""

    def __init__(self, config: Config) -> None:
        self._values = config.params
        self._own = [name for name in config.params if name not in adapter_settings(config.method)]
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            known = f" It has {listed(self._own)}." if self._own else ""
            raise UndeclaredSetting(
                f"run.params has no {name!r}.{known} Declare it in the spec's search.space."
            )
        self.read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)

    def __repr__(self) -> str:
        return repr({name: self._values[name] for name in self._own})

    def unread(self) -> list[str]:
        return [name for name in self._own if name not in self.read]


class Run:
    """A training function gets one of these, with its `params`, `seed`, `device` and `folder`.

    Making one seeds Python, NumPy and torch. In production, call the function on `Run.load("best.yaml")`.
    """

    def __init__(
        self, config: Config, device: torch.device, folder: Path, observer: Observer | None = None
    ) -> None:
        self.config = config
        self.params = RunParams(config)
        self.seed = config.train.seed
        self.device = distributed.join(device)
        self.adapter: LoopAdapter | None = None
        self._folder = folder
        self._observer = observer
        random.seed(self.seed)
        np.random.seed(self.seed)
        torch.manual_seed(self.seed)

    @classmethod
    def load(cls, path: PathLike, device: str | None = None, folder: PathLike | None = None) -> Self:
        """Return the run of a config file, or of a pulled model's folder. It uses a GPU if there is one.

        Its `folder` is by default named after that path, with `-run` at its end.
        """
        path = Path(path)
        config = read_description(path).config if path.is_dir() else Config.load(path)
        if not config.function:
            raise InputError(f"{path} is not the config of a training function. Use `shiftune train` for it.")
        beside = path.absolute().with_name(f"{path.absolute().stem}-run")
        return cls(config, choose_device(device and str(device)), Path(folder or beside))

    @property
    def rank(self) -> int:
        return distributed.rank()

    @property
    def world_size(self) -> int:
        return distributed.world_size()

    @property
    def folder(self) -> Path:
        """Return a folder for the function's own files. A search keeps them with the trial."""
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def adapt(
        self,
        model: nn.Module,
        layer: str | nn.Module,
        target: Any = None,
        validation: Any = None,
        steps: int | None = None,
        *,
        forward: Callable[..., Any] | None = None,
        predict: Callable[[Any], Any] | None = None,
        augment: Callable[[Any], Any] | None = None,
        decoder: nn.Module | None = None,
        transform: Callable[[Any], Any] | None = None,
        label: int | str | None = None,
    ) -> LoopAdapter:
        """Return the adapter. Give its `parameters()` to the optimiser, and call it on each batch's loss.

        `layer` names the module whose output is aligned between the domains. `target` is unlabelled data, and
        `validation` is held-out, labelled source data. `steps` is how often the adapter will be called.

        `forward(batch)` runs a batch of those in another way than `model(x)`, and `predict(output)` turns the
        model's output into logits or values. `augment(x)` changes the target's inputs for self-training, and
        `decoder` rebuilds an input from the layer's features for DSN. `transform` is applied to images from
        files. `label` is the index or key of a sample's label, if that is not the usual one.
        """
        if self.adapter is not None:
            raise LoopError("`run.adapt` was called twice. A run trains one model, with one adapter.")
        if not isinstance(model, nn.Module):
            raise LoopError(
                f"`run.adapt` takes the torch.nn.Module itself, and got a {type(model).__name__}."
            )
        if isinstance(model, nn.DataParallel) and len(model.device_ids) > 1:
            raise LoopError("DataParallel hides its copies' layers. Use resources.workers_per_trial instead.")
        passes = Passes(unwrapped(model), layer, forward, predict)
        options: dict[str, Any] = {"transform": transform, "label": label, "has_forward": forward is not None}
        feeds = partial(open_feeds, target, validation, data=self.config.data, **options)
        loop = Loop(passes, feeds, _whole_steps(steps), augment, decoder)
        self.adapter = LoopAdapter(self.config, loop, self._observer)
        if self._observer is not None:
            with keeping_random_states(self.device):
                self._observer.adapted(self.adapter)
        return self.adapter

    def finish(self, returned: Any) -> nn.Module:
        """Check how the function ended. Return its model, with the weights of the one that it returned."""
        self.close()
        adapter = self.adapter
        if adapter is None:
            raise LoopError(
                "The function never calls `run.adapt(model, layer=, target=, validation=, steps=)`."
            )
        if not adapter.steps_done:
            raise never_called()
        if adapter.steps_done < adapter.steps:
            warn_once(
                f"The adapter was called {adapter.steps_done} times, and not steps={adapter.steps}, so its "
                "schedules were cut short. That is fine if the loop stops early on purpose. Otherwise let "
                "`steps` count the adapter's calls."
            )
        if isinstance(returned, nn.Module):
            _take_weights(adapter.model, returned)
        return adapter.model

    def close(self) -> None:
        """Take the adapter's hooks off the model. Its last step does that too."""
        if self.adapter is not None:
            self.adapter.close()


def _whole_steps(steps: Any) -> int:
    if not hasattr(steps, "__index__") or steps < 1:
        raise LoopError(
            f"`steps` is {steps!r}. Give `run.adapt` the number of times that the loop calls the adapter, "
            "such as `steps=epochs * len(loader)`."
        )
    return index(steps)


def _take_weights(model: nn.Module, returned: nn.Module) -> None:
    """A function may return a copy of its model, such as an average, or a module that holds it."""
    returned = unwrapped(returned)
    if any(part is model for part in returned.modules()):
        return
    copy = next((part for part in returned.modules() if type(part) is type(model)), None)
    if copy is None or copy.state_dict().keys() != model.state_dict().keys():
        raise LoopError(
            f"The function returns a {type(returned).__name__} that is not the model which it gave to "
            "`run.adapt`. Return that model, or a copy of it."
        )
    model.load_state_dict(copy.state_dict())
