"""A Hugging Face encoder that reads a text a window at a time, and where it comes from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.text.samples import column_width
from shiftune_models.io import hub
from shiftune_models.nets.runtime import RandomStream, dump_weights

TFIDF = "tfidf"  # the backbone that needs no download
TOKENIZER = "tokenizer"  # its key among the weights
FOLDED = 2048  # words that networks read where there is no encoder
TUNED_WINDOWS, _WINDOW, _TUNED_WINDOW = 4, 512, 256


class Pooling(nn.Module):
    """Reads (texts, windows, tokens), padded with -1. Gives the mean of each text's tokens' states."""

    def __init__(self, architecture: Mapping[str, Any], weights_of: str | None = None) -> None:
        super().__init__()
        model = hub.build_model(architecture["config"], weights_of)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        if hasattr(model, "pooler"):  # many are published without it, and it would be random
            model.pooler = None
        self.model = model

    def sums(self, windows: Tensor) -> Tensor:
        """Of each window. One with no token attends to its first place, and gives 0."""
        is_token = windows >= 0
        attended = is_token | (torch.arange(windows.shape[1], device=windows.device) == 0)
        states = self.model(input_ids=windows.long().clamp(min=0), attention_mask=attended.long())
        return (states.last_hidden_state * is_token[..., None]).sum(1)

    def forward(self, tokens: Tensor) -> Tensor:
        windows = tokens.flatten(0, 1)
        if torch.compiler.is_exporting():
            sums = self.sums(windows)
        else:  # most texts are short, and padding would be most of the work
            used, length = windows[:, 0] >= 0, int((windows >= 0).sum(1).max().clamp(min=1))
            found = self.sums(windows[used, :length])
            sums = found.new_zeros(len(windows), found.shape[1]).index_put((used,), found)
        return scaled(sums.unflatten(0, (tokens.shape[0], -1)).sum(1))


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
        return torch.cat([rows[:, : self._columns], self.pooling(tokens)], 1)


def describe_encoder(name: str) -> dict[str, Any]:
    known = {"tokenizes": True, "checked": True}
    if name == TFIDF:
        return known | {"library": "terms"}
    try:
        config = hub.stored_config(name)
    except Exception as error:  # each hub client raises its own
        raise InputError(
            f"Cannot find the text encoder {name} ({first_words(error)}). Check the name and the network, "
            f"give a folder that holds it, or set model.backbone: {TFIDF}, which needs no download."
        ) from error
    prefix = "query: " * ("e5" in Path(name).name.lower().split("-"))  # as those were trained
    return known | {"library": "transformers", "config": config, "prefix": prefix}


def fetch_encoder(model: ModelConfig) -> tuple[ModelConfig, bytes]:
    """The model with its whole architecture, and the weights, among which is the tokenizer."""
    architecture, columns = describe_encoder(model.backbone), column_width(model)
    if model.backbone == TFIDF:
        return replace(
            model, architecture=architecture | {"width": columns + FOLDED}
        ), safetensors.torch.save({})
    try:
        tokenizer = hub.transformers().AutoTokenizer.from_pretrained(model.backbone, trust_remote_code=False)
        with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
            pooling = Pooling(architecture, model.backbone).eval()
            (width,) = pooling(torch.tensor([[tokenizer("a")["input_ids"]]])).shape[1:]
        content = np.frombuffer(tokenizer.backend_tokenizer.to_str().encode(), np.uint8)
    except Exception as error:  # the library's own
        raise InputError(
            f"Cannot use {model.backbone} as a text encoder ({first_words(error)}). Check the network, name "
            f"another, or set model.backbone: {TFIDF}, which needs no download."
        ) from error
    places = getattr(pooling.model.config, "max_position_embeddings", _WINDOW)
    places -= 2 * hasattr(getattr(pooling.model, "embeddings", None), "padding_idx")  # RoBERTa counts from 2
    window = min(_WINDOW if model.frozen else _TUNED_WINDOW, tokenizer.model_max_length, places)
    pooling.register_buffer(TOKENIZER, torch.tensor(content))
    architecture |= {"window": window, "width": columns + width}
    shape = (1,) if model.frozen else (columns + TUNED_WINDOWS * window,)
    return replace(model, architecture=architecture, input_shape=shape), dump_weights(pooling)
