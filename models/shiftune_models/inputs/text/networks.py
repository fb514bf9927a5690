"""A Hugging Face encoder that reads a text a window at a time."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.configuration.typed import optional
from shiftune_models.data.batches import send
from shiftune_models.inputs.text.samples import column_width
from shiftune_models.io import hub

TOKENIZER = "tokenizer"  # its key among the weights
TUNED_WINDOWS = 4  # of each text


@dataclass(frozen=True)
class PoolingConfig:
    modes: tuple[str, ...] = ("mean",)
    includes_prompt: bool = True
    layers: tuple[dict[str, Any], ...] = ()  # that follow, as sentence-transformers describes them
    width: int | None = None  # to which the features are cut
    prompt_tokens: int = 0


@dataclass(frozen=True)
class TextArchitecture(Architecture):
    config: dict[str, Any] | None = optional(None)  # of the Hugging Face network
    counts: bool = optional(False)  # a term weighs more the more often it occurs
    as_published: bool = optional(False)  # the length, prompt and pooling are those of the encoder's folder
    prefix: str | None = optional(None)  # stands before each text
    pooling: PoolingConfig | None = optional(None)
    window: int = optional(0)  # tokens


class _Dense(nn.Module):
    """This is sentence-transformers' `Dense` layer, with its names for the weights."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        name = config.get("activation_function", "Tanh").rpartition(".")[2]
        if name not in (*nn.modules.activation.__all__, "Identity"):
            raise ValueError(f"shiftune does not know its activation, {name}")
        self.activation = getattr(nn, name)()
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.activation(self.linear(inputs))
        return outputs + self.residual(inputs) if self.residual else outputs


class _Normalize(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return functional.normalize(inputs, dim=1)


def _layer(config: Mapping[str, Any]) -> nn.Module:
    if config["type"] == "LayerNorm":
        return nn.Sequential(OrderedDict(norm=nn.LayerNorm(config["dimension"])))
    return _Dense(config) if config["type"] == "Dense" else _Normalize()


class Pooling(nn.Module):
    """It reads (texts, windows, tokens), padded with -1, and gives a vector for each text.

    Each window is pooled by itself. A text's windows are averaged, weighted by their counts of tokens.
    """

    def __init__(self, architecture: TextArchitecture, model: Any = None) -> None:
        super().__init__()
        model = model or hub.build_model(architecture.config or {}, None)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        if hasattr(model, "pooler"):  # many are published without it, and it would be random
            model.pooler = None
        model.config.use_cache = False
        self.model = model
        self._config = architecture.pooling or PoolingConfig()
        self._skipped = 0 if self._config.includes_prompt else self._config.prompt_tokens
        self.layers = nn.Sequential(*map(_layer, self._config.layers))

    def sums(self, windows: Tensor) -> Tensor:
        """Return each window's pooled states times its count of tokens, and that count in a last column.

        A window with no token attends to its first place, and gives 0.
        """
        places = torch.arange(windows.shape[1], device=windows.device)
        attended = (windows >= 0) | (places == 0)
        with nullcontext() if windows.is_cpu else hub.keeping_masks(self.model):
            found = self.model(input_ids=windows.long().clamp(min=0), attention_mask=attended.long())
        states = found.last_hidden_state.float()
        is_pooled = (windows >= 0) & (places >= self._skipped)
        counts = is_pooled.float().sum(1, keepdim=True)

        def pooled(mode: str) -> Tensor:
            if mode == "max":
                return states.masked_fill(~is_pooled[..., None], states.min().detach()).amax(1) * counts
            weights = is_pooled.float()
            if mode == "mean_sqrt_len_tokens":
                weights = weights * counts.sqrt()
            elif mode == "weightedmean":
                weights = functional.normalize(weights * (places + 1), p=1, dim=1) * counts
            elif mode != "mean":
                place = self._skipped + (counts - 1 if mode == "lasttoken" else 0)
                weights = (places == place) * counts
            return (states * weights[..., None]).sum(1)

        return torch.cat([*map(pooled, self._config.modes), counts], 1)

    def features(self, sums: Tensor) -> Tensor:
        """Return texts' features, from the totals of their windows' `sums`."""
        pooled = sums[:, :-1]
        if self.layers:
            pooled = self.layers(pooled / sums[:, -1:].clamp(min=1))
        return scaled(pooled[:, : self._config.width])

    def forward(self, tokens: Tensor) -> Tensor:
        windows = tokens.flatten(0, 1)
        if torch.compiler.is_exporting():
            sums = self.sums(windows)
        else:  # padding is most of the work, and leaving it out on the host causes no wait for the device
            windows = windows.cpu()
            used = (windows[:, 0] >= 0).nonzero()[:, 0]
            length = int((windows >= 0).sum(1).max().clamp(min=1))
            found = self.sums(send(windows[used, :length], self.model.device))
            sums = found.new_zeros(len(windows), found.shape[1]).index_add(0, send(used, found.device), found)
        return self.features(sums.unflatten(0, (tokens.shape[0], -1)).sum(1))


def scaled(features: Tensor) -> Tensor:
    """Scale each row to a mean square of 1, like the columns beside it."""
    return functional.normalize(features.float(), dim=1) * features.shape[1] ** 0.5


class TunedText(nn.Module):
    """It reads a row of encoded columns, and then of `TUNED_WINDOWS` windows' tokens."""

    def __init__(self, model: ModelConfig) -> None:
        super().__init__()
        self.pooling = Pooling(TextArchitecture.of(model))
        self._columns = column_width(model)

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        return self.pooling.load_state_dict({key: x for key, x in state_dict.items() if key != TOKENIZER})

    def forward(self, rows: Tensor) -> Tensor:
        tokens = rows[:, self._columns :].unflatten(1, (TUNED_WINDOWS, -1))
        features = self.pooling(tokens)
        return torch.cat([send(rows[:, : self._columns].contiguous(), features.device), features], 1)
