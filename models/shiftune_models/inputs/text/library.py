"""Where text encoders come from, and what their sentence-transformers folders say of them."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError, first_words
from shiftune_models.inputs.base import Library
from shiftune_models.inputs.text import networks
from shiftune_models.inputs.text.encoder import FOLDED, TextEncoder, own_span
from shiftune_models.inputs.text.networks import Pooling, PoolingConfig, TextArchitecture, TunedText
from shiftune_models.inputs.text.samples import column_width
from shiftune_models.io import hub
from shiftune_models.nets.runtime import RandomStream, dump_weights

TFIDF = "tfidf"  # the backbone that needs no download
_OR_TFIDF = f"or set model.backbone: {TFIDF}, which needs no download."
_WINDOW, _TUNED_WINDOW = 512, 256  # tokens
# By the flags that older folders have, in the order in which their results are joined.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_USUAL_MODULES = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "1_Pooling"}]


class TextLibrary(Library):
    kept = ("checked", "counts", "as_published")
    freezes_by_default = True

    def describe(self, name: str, kept: Mapping[str, bool]) -> TextArchitecture:
        known = TextArchitecture("terms", tokenizes=True, counts=kept.get("counts", True))
        if name == TFIDF:
            return known
        try:
            config = hub.stored_config(name, _Folder(name).subfolder)
        except Exception as error:  # each hub client raises its own
            cure = f"Check the name and the network, give a folder that holds it, {_OR_TFIDF}"
            raise InputError(f"Cannot find the text encoder {name} ({first_words(error)}). {cure}") from error
        as_published = kept.get("as_published", True)
        return replace(known, library="transformers", config=config, as_published=as_published)

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        """Return the model with its whole architecture, and the weights, among which is the tokenizer."""
        stored = TextArchitecture.of(model)
        architecture = self.describe(model.backbone, {key: getattr(stored, key) for key in self.kept})
        columns = column_width(model)
        if model.backbone == TFIDF:
            architecture = replace(architecture, width=columns + FOLDED)
            return model.with_architecture(architecture), safetensors.torch.save({})
        try:
            with RandomStream(0, torch.device("cpu")).active(), torch.no_grad():
                architecture, pooling = _download(model, architecture)
        except Exception as error:  # the library's own
            problem = f"Cannot use {model.backbone} as a text encoder ({first_words(error)})."
            raise InputError(f"{problem} Check the network, name another, {_OR_TFIDF}") from error
        shape = (1,) if model.frozen else (columns + networks.TUNED_WINDOWS * architecture.window,)
        return replace(model.with_architecture(architecture), input_shape=shape), dump_weights(pooling)

    def body(self, model: ModelConfig) -> TunedText:
        return TunedText(model)

    def encoder(self, model: ModelConfig, weights: bytes) -> TextEncoder:
        return TextEncoder(model, weights)


def _download(model: ModelConfig, architecture: TextArchitecture) -> tuple[TextArchitecture, Pooling]:
    folder = _Folder(model.backbone)
    tokenizers = hub.transformers().AutoTokenizer
    tokenizer = tokenizers.from_pretrained(folder.name, subfolder=folder.subfolder, trust_remote_code=False)
    backend = tokenizer.backend_tokenizer
    example = tokenizer("a")["input_ids"]  # which also clears any stored padding and truncation
    longest = min(_WINDOW, tokenizer.model_max_length)
    architecture = replace(architecture, prefix=folder.usual_prompt)
    layer_weights = {}
    if architecture.as_published:
        longest = folder.longest(tokenizer.model_max_length) or longest
        prefix, prompt_tokens = folder.prepare_tokenizer(backend)
        architecture = replace(architecture, prefix=prefix, pooling=folder.pooling(prompt_tokens))
        layer_weights = folder.layer_weights()
    network = hub.build_model(architecture.config or {}, folder.name, folder.subfolder)
    pooling = Pooling(architecture, network).eval()
    pooling.layers.load_state_dict(layer_weights)
    width = column_width(model) + pooling(torch.tensor([[example]])).shape[1]

    places = getattr(pooling.model.config, "max_position_embeddings", longest)
    places -= 2 * hasattr(getattr(pooling.model, "embeddings", None), "padding_idx")  # RoBERTa counts from 2
    window = min(longest, places, longest if model.frozen else _TUNED_WINDOW)
    shortest = backend.encode("a")
    if window <= len(shortest) - len(own_span(shortest)):
        raise ValueError(f"its prompt leaves no room for text among {window} tokens")
    content = bytearray(backend.to_str(), "utf-8")
    pooling.register_buffer(networks.TOKENIZER, torch.frombuffer(content, dtype=torch.uint8))
    return replace(architecture, window=window, width=width), pooling


class _Folder:
    """An encoder's folder or repository. One without sentence-transformers' files is pooled by the mean."""

    def __init__(self, name: str) -> None:
        self.name = name
        # The E5 family was trained with a prompt that its folders do not state.
        self.usual_prompt = "query: " if "e5" in Path(name).name.lower().split("-") else ""
        self._listed = self._json("modules.json")
        self._modules = [(x["type"].rpartition(".")[2], x["path"]) for x in self._listed or _USUAL_MODULES]
        self.subfolder: str = self._modules[0][1]  # of the network and its tokenizer

    def _file(self, *parts: str) -> Path | None:
        return hub.find_file(self.name, str(PurePosixPath(*parts)))

    def _json(self, *parts: str) -> Any:
        file = self._file(*parts)
        return json.loads(file.read_bytes()) if file else {}

    def _layers(self) -> list[tuple[str, str]]:
        """Return the modules after the pooling. A folder without one makes no embeddings of its own."""
        kinds = [kind for kind, _ in self._modules]
        if "Pooling" not in kinds:
            return []
        known = [("Transformer",), ("Pooling",), ("Dense", "LayerNorm", "Normalize", "Dropout")]
        for number, kind in enumerate(kinds):
            if kind not in known[min(number, 2)]:
                raise ValueError(f"shiftune cannot run its module {kind}")
        return [(kind, path) for kind, path in self._modules[2:] if kind != "Dropout"]

    def pooling(self, prompt_tokens: int) -> PoolingConfig:
        layers = [
            ({} if kind == "Normalize" else self._json(path, "config.json")) | {"type": kind}
            for kind, path in self._layers()
        ]
        path = dict(self._modules).get("Pooling")
        own = {} if path is None else self._json(path, "config.json")
        if path is not None and self._listed and not own:
            raise ValueError(f"it lacks {path}/config.json")
        flagged = [mode for flag, mode in _MODES.items() if own.get(f"pooling_mode_{flag}")]
        modes = own.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        if not set(modes) <= set(_MODES.values()):
            raise ValueError(f"shiftune does not know its pooling, {modes}")
        width = self._json("config_sentence_transformers.json").get("truncate_dim")
        includes_prompt = own.get("include_prompt", True)
        return PoolingConfig(tuple(modes), includes_prompt, tuple(layers), width, prompt_tokens)

    def layer_weights(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for number, (kind, path) in enumerate(self._layers()):
            if kind == "Normalize":
                continue
            file = self._file(path, "model.safetensors") or self._file(path, "pytorch_model.bin")
            if not file:
                raise ValueError(f"it lacks {path}/model.safetensors")
            if file.suffix == ".bin":
                own = torch.load(file, "cpu", weights_only=True)
            else:
                own = safetensors.torch.load_file(file)
            weights |= {f"{number}.{key}": values for key, values in own.items()}
        return weights

    def longest(self, of_tokenizer: int) -> int | None:
        """Return how many tokens it reads at once, if it says so. Newer folders tell their tokenizer."""
        stated = self._json(self.subfolder, "sentence_bert_config.json").get("max_seq_length")
        if stated:
            return int(stated)
        return of_tokenizer if self._listed and of_tokenizer < 2**31 else None

    def _prompt(self) -> str:
        """Return its default prompt, or else one that suits classification."""
        config = self._json("config_sentence_transformers.json")
        prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
        names = [(config.get("default_prompt_name") or "").lower(), "classification"]
        if len(prompts) > 1 and all(prompts.values()):  # it never read a text without one
            names.append("query")
        return str(next((prompts[name] for name in names if name in prompts), self.usual_prompt))

    def prepare_tokenizer(self, backend: Any) -> tuple[str, int]:
        """Give a fast tokenizer the folder's lower-casing and prompt.

        The prompt joins the special tokens that begin every window. Its end, from its last space on, may
        merge with the text's first word, so that is returned as a prefix, with the prompt's count of tokens.
        """
        from tokenizers import normalizers, processors

        if self._json(self.subfolder, "sentence_bert_config.json").get("do_lower_case"):
            usual = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *usual])
        prompt = self._prompt()
        count = own_span(backend.encode(prompt)).stop if prompt else 0
        fixed = prompt.rpartition(" ")[0].rstrip()
        if fixed:
            found = backend.encode(fixed)
            end = own_span(found).stop
            parts = {"start": slice(end), "end": slice(end, None)}
            special = [{"id": n, "ids": found.ids[x], "tokens": found.tokens[x]} for n, x in parts.items()]
            backend.post_processor = processors.TemplateProcessing("start $A end", special_tokens=special)
        return prompt.removeprefix(fixed), count
