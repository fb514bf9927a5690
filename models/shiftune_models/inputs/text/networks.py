"""A Hugging Face encoder that reads a text a window at a time, and where it comes from."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.batches import send
from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.text.published import Published, own_span, usual_prompt
from shiftune_models.inputs.text.samples import column_width
from shiftune_models.io import hub
from shiftune_models.nets.runtime import RandomStream, dump_weights

TFIDF = "tfidf"  # the backbone that needs no download
TOKENIZER = "tokenizer"  # its key among the weights
FOLDED = 2048  # words that networks read where there is no encoder
TUNED_WINDOWS, _WINDOW, _TUNED_WINDOW = 4, 512, 256
# Keys of a model's architecture. Without them, a term counts once, and every encoder is pooled by the mean.
COUNTS, AS_PUBLISHED = "counts", "as_published"


class _Dense(nn.Module):
    """The layer that sentence-transformers calls so, with its names for the weights."""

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
    """Reads (texts, windows, tokens), padded with -1, and gives a vector for each text.

    Each window is pooled by itself. A text's windows are averaged, weighted by their counts of tokens.
    """

    def __init__(self, architecture: Mapping[str, Any], model: Any = None) -> None:
        super().__init__()
        model = model or hub.build_model(architecture["config"], None)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        if hasattr(model, "pooler"):  # many are published without it, and it would be random
            model.pooler = None
        model.config.use_cache = False
        self.model = model
        own = architecture.get("pooling", {})
        self._modes = own.get("modes", ["mean"])
        self._skipped = 0 if own.get("includes_prompt", True) else own["prompt_tokens"]
        self._width = own.get("width")
        self.layers = nn.Sequential(*map(_layer, own.get("layers", ())))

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

        return torch.cat([*map(pooled, self._modes), counts], 1)

    def features(self, sums: Tensor) -> Tensor:
        """Return texts' features, from the totals of their windows' `sums`."""
        pooled = sums[:, :-1]
        if self.layers:
            pooled = self.layers(pooled / sums[:, -1:].clamp(min=1))
        return scaled(pooled[:, : self._width])

    def forward(self, tokens: Tensor) -> Tensor:
        """The host leaves out the padding, which is most of the work. Tokens that are there cause no wait."""
        windows = tokens.flatten(0, 1)
        if torch.compiler.is_exporting():
            sums = self.sums(windows)
        else:
            windows = windows.cpu()
            used = (windows[:, 0] >= 0).nonzero()[:, 0]
            length = int((windows >= 0).sum(1).max().clamp(min=1))
            found = self.sums(send(windows[used, :length], self.model.device))
            sums = found.new_zeros(len(windows), found.shape[1]).index_add(0, send(used, found.device), found)
        return self.features(sums.unflatten(0, (tokens.shape[0], -1)).sum(1))


def scaled(features: Tensor) -> Tensor:
    """To a mean square of 1, like the columns beside them."""
    return functional.normalize(features.float(), dim=1) * features.shape[1] ** 0.5


class TunedText(nn.Module):
    """Reads a row of encoded columns, and then of `TUNED_WINDOWS` windows' tokens."""

    def __init__(self, model: ModelConfig) -> None:
        super().__init__()
        self.pooling, self._columns = Pooling(model.architecture), column_width(model)

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        return self.pooling.load_state_dict({key: x for key, x in state_dict.items() if key != TOKENIZER})

    def forward(self, rows: Tensor) -> Tensor:
        tokens = rows[:, self._columns :].unflatten(1, (TUNED_WINDOWS, -1))
        features = self.pooling(tokens)
        return torch.cat([send(rows[:, : self._columns].contiguous(), features.device), features], 1)


def describe_encoder(name: str) -> dict[str, Any]:
    """Return the architecture that a new model starts from."""
    known = {"tokenizes": True, "checked": True, COUNTS: True}
    if name == TFIDF:
        return known | {"library": "terms"}
    try:
        config = hub.stored_config(name, Published(name).subfolder)
    except Exception as error:  # each hub client raises its own
        raise InputError(
            f"Cannot find the text encoder {name} ({first_words(error)}). Check the name and the network, "
            f"give a folder that holds it, or set model.backbone: {TFIDF}, which needs no download."
        ) from error
    return known | {"library": "transformers", "config": config, AS_PUBLISHED: True}


def fetch_encoder(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """The model with its whole architecture, and the weights, among which is the tokenizer."""
    unused = [key for key in (COUNTS, AS_PUBLISHED) if not model.architecture.get(key)]
    architecture = {key: x for key, x in describe_encoder(model.backbone).items() if key not in unused}
    columns = column_width(model)
    if model.backbone == TFIDF:
        architecture["width"] = columns + FOLDED
        return replace(model, architecture=architecture), safetensors.torch.save({})
    try:
        with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
            architecture, pooling = _download(model, architecture)
    except Exception as error:  # the library's own
        raise InputError(
            f"Cannot use {model.backbone} as a text encoder ({first_words(error)}). Check the network, name "
            f"another, or set model.backbone: {TFIDF}, which needs no download."
        ) from error
    shape = (1,) if model.frozen else (columns + TUNED_WINDOWS * architecture["window"],)
    return replace(model, architecture=architecture, input_shape=shape), dump_weights(pooling)


def _download(model: ModelConfig, architecture: dict[str, Any]) -> tuple[dict[str, Any], Pooling]:
    name = model.backbone
    folder = Published(name)
    tokenizer = hub.transformers().AutoTokenizer.from_pretrained(
        name, subfolder=folder.subfolder, trust_remote_code=False
    )
    example = tokenizer("a")["input_ids"]  # which also clears any stored padding and truncation
    longest = min(_WINDOW, tokenizer.model_max_length)
    architecture = architecture | {"prefix": usual_prompt(name)}
    layer_weights = {}
    if architecture.get(AS_PUBLISHED):
        longest = folder.longest(tokenizer) or longest
        architecture["prefix"], prompt_tokens = folder.prepare_tokenizer(tokenizer)
        architecture["pooling"] = folder.pooling() | {"prompt_tokens": prompt_tokens}
        layer_weights = folder.layer_weights()
    pooling = Pooling(architecture, hub.build_model(architecture["config"], name, folder.subfolder)).eval()
    pooling.layers.load_state_dict(layer_weights)
    (width,) = pooling(torch.tensor([[example]])).shape[1:]

    places = getattr(pooling.model.config, "max_position_embeddings", longest)
    places -= 2 * hasattr(getattr(pooling.model, "embeddings", None), "padding_idx")  # RoBERTa counts from 2
    window = min(longest, places, longest if model.frozen else _TUNED_WINDOW)
    shortest = tokenizer.backend_tokenizer.encode("a")
    if window <= len(shortest) - len(own_span(shortest)):
        raise ValueError(f"its prompt leaves no room for text among {window} tokens")
    content = np.frombuffer(tokenizer.backend_tokenizer.to_str().encode(), np.uint8)
    pooling.register_buffer(TOKENIZER, torch.tensor(content))
    return architecture | {"window": window, "width": column_width(model) + width}, pooling
