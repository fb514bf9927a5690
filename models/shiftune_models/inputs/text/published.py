"""What a sentence-transformers folder says of its encoder: its length, prompt, pooling and last layers."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from shiftune_models.io import hub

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


def usual_prompt(name: str) -> str:
    """Return the prompt that the E5 family was trained with, which its folders do not state."""
    return "query: " * ("e5" in Path(name).name.lower().split("-"))


class Published:
    """The folder or repository `name`. An encoder without such files is pooled by the mean."""

    def __init__(self, name: str) -> None:
        self._name = name
        listed = self._json("modules.json")
        self._is_listed = bool(listed)
        self._modules = [(x["type"].rpartition(".")[2], x["path"]) for x in listed or _USUAL_MODULES]
        self.subfolder: str = self._modules[0][1]  # of the network and its tokenizer

    def _file(self, *parts: str) -> Path | None:
        return hub.find_file(self._name, str(PurePosixPath(*parts)))

    def _json(self, *parts: str) -> Any:
        file = self._file(*parts)
        return json.loads(file.read_bytes()) if file else {}

    def _after_network(self) -> list[tuple[str, str]]:
        """Return the pooling and what follows it. A folder without one makes no embeddings of its own."""
        kinds = [kind for kind, _ in self._modules]
        if "Pooling" not in kinds:
            return []
        for number, kind in enumerate(kinds):
            known = [("Transformer",), ("Pooling",), ("Dense", "LayerNorm", "Normalize", "Dropout")]
            if kind not in known[min(number, 2)]:
                raise ValueError(f"shiftune cannot run its module {kind}")
        return [module for module in self._modules[1:] if module[0] != "Dropout"]

    def pooling(self) -> dict[str, Any]:
        """Return what builds `Pooling`."""
        modules = self._after_network()
        configs: list[Any] = [
            {} if x == "Normalize" else self._json(path, "config.json") for x, path in modules
        ]
        if modules and self._is_listed and not configs[0]:
            raise ValueError(f"it lacks {modules[0][1]}/config.json")
        own = configs[0] if configs else {}
        flagged = [mode for flag, mode in _MODES.items() if own.get(f"pooling_mode_{flag}")]
        modes = own.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        if not set(modes) <= set(_MODES.values()):
            raise ValueError(f"shiftune does not know its pooling, {modes}")
        described = [config | {"type": kind} for (kind, _), config in zip(modules, configs, strict=True)]
        return {
            "modes": modes,
            "includes_prompt": own.get("include_prompt", True),
            "layers": described[1:],
            "width": self._json("config_sentence_transformers.json").get("truncate_dim"),
        }

    def layer_weights(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for number, (kind, path) in enumerate(self._after_network()[1:]):
            if kind != "Normalize":
                weights |= {f"{number}.{key}": values for key, values in self._weights(path).items()}
        return weights

    def _weights(self, path: str) -> Mapping[str, Tensor]:
        file = self._file(path, "model.safetensors")
        if file:
            return safetensors.torch.load_file(file)
        file = self._file(path, "pytorch_model.bin")
        if not file:
            raise ValueError(f"it lacks {path}/model.safetensors")
        return dict(torch.load(file, "cpu", weights_only=True))

    def longest(self, tokenizer: Any) -> int | None:
        """Return how many tokens it reads at once, if it says so. Newer folders tell their tokenizer."""
        stated = self._json(self.subfolder, "sentence_bert_config.json").get("max_seq_length")
        is_in_tokenizer = self._is_listed and tokenizer.model_max_length < 2**31
        return int(stated) if stated else tokenizer.model_max_length if is_in_tokenizer else None

    def prompt(self) -> str:
        """Return its default prompt, or else one that suits classification."""
        config = self._json("config_sentence_transformers.json")
        prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
        names = [(config.get("default_prompt_name") or "").lower(), "classification"]
        if len(prompts) > 1 and all(prompts.values()):  # it never read a text without one
            names.append("query")
        return str(next((prompts[name] for name in names if name in prompts), usual_prompt(self._name)))

    def prepare_tokenizer(self, tokenizer: Any) -> tuple[str, int]:
        """Give a fast tokenizer the folder's lower-casing and prompt.

        The prompt joins the special tokens that begin every window. Its end, from its last space on, may
        merge with the text's first word, so that is returned as a prefix, with the prompt's count of tokens.
        """
        from tokenizers import normalizers, processors

        backend = tokenizer.backend_tokenizer
        if self._json(self.subfolder, "sentence_bert_config.json").get("do_lower_case"):
            usual = [backend.normalizer] if backend.normalizer else []
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *usual])
        prompt = self.prompt()
        if not prompt:
            return "", 0
        count = own_span(backend.encode(prompt)).stop
        fixed = prompt.rpartition(" ")[0].rstrip()
        if fixed:
            found = backend.encode(fixed)
            end = own_span(found).stop
            parts = {"start": slice(end), "end": slice(end, None)}
            special = [
                {"id": key, "ids": found.ids[x], "tokens": found.tokens[x]} for key, x in parts.items()
            ]
            backend.post_processor = processors.TemplateProcessing("start $A end", special_tokens=special)
        return prompt.removeprefix(fixed), count


def own_span(encoding: Any) -> range:
    """Return where a text's own tokens lie, between the special ones."""
    is_own = [sequence is not None for sequence in encoding.sequence_ids]
    start = is_own.index(True) if any(is_own) else 0
    return range(start, start + sum(is_own))
