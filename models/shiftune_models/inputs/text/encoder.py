"""From texts to what trains: a frozen encoder's features and the terms, or else tokens to fine-tune on."""

import json
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.terms import BUCKETS, TERMS, packed_terms
from shiftune_models.errors import warn_once
from shiftune_models.inputs.text.networks import FOLDED, TOKENIZER, TUNED_WINDOWS, Pooling, scaled
from shiftune_models.inputs.text.samples import column_width, decode_texts
from shiftune_models.inputs.text.words import VECTORIZERS, present_terms
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.nets.tracing import trace

if TYPE_CHECKING:
    from onnx import ModelProto

_BATCH_TOKENS, _MOST_UNKNOWN = 4096, 0.2
Windows = list[list[int]]  # of one text


def _padded(windows: Windows, count: int, length: int) -> Array:
    found = np.full((count, length), -1, np.int64)
    for row, window in zip(found, windows, strict=False):
        row[: len(window)] = window
    return found


class TextEncoder(Encoder):
    def __init__(self, model: ModelConfig, weights: bytes) -> None:
        super().__init__(model, weights)
        state = safetensors.torch.load(weights)
        self._tokenizer: Any = None
        self.pooling: Pooling | None = None
        if TOKENIZER in state:
            from tokenizers import Tokenizer

            self._tokenizer = Tokenizer.from_buffer(state.pop(TOKENIZER).numpy().tobytes())
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(model.architecture["window"])  # the rest are its `overflowing`
        if state and model.frozen:
            with RandomStream(0, torch.device("cpu")).active():  # leaves the caller's random numbers alone
                self.pooling = Pooling(model.architecture).requires_grad_(False).eval()
            self.pooling.load_state_dict(state)

    def _windows(self, texts: list[str]) -> list[Windows]:
        found = [self._tokenizer.encode(self.model.architecture["prefix"] + text) for text in texts]
        tokens = [token for each in found for token in each.tokens]
        if sum(token.lower() in ("[unk]", "<unk>") for token in tokens) > _MOST_UNKNOWN * len(tokens):
            warn_once(
                f"{self.model.backbone} does not know the script of some texts. Name a multilingual "
                "model.backbone."
            )
        return [[part.ids for part in (each, *each.overflowing) if part.ids] or [[0]] for each in found]

    def _tuned_tokens(self, texts: list[str]) -> Array:
        length, rows = self.model.architecture["window"], []
        for windows in self._windows(texts):
            if len(windows) > TUNED_WINDOWS:
                warn_once(
                    f"A fine-tuned encoder reads {TUNED_WINDOWS} windows of {length} tokens, spread evenly "
                    "over a longer text. A frozen one reads all of it."
                )
                windows = [windows[round(n)] for n in np.linspace(0, len(windows) - 1, TUNED_WINDOWS)]
            rows.append(_padded(windows, TUNED_WINDOWS, length))
        return np.stack(rows)

    def _pooled(self, pooling: Pooling, texts: list[str]) -> Tensor:
        """Windows of about one length go together, so that little is spent on padding."""
        device = next(pooling.parameters()).device
        every = [(number, window) for number, own in enumerate(self._windows(texts)) for window in own]
        every.sort(key=lambda pair: len(pair[1]))
        sums = []
        for _, alike in groupby((window for _, window in every), lambda x: int(4 * np.log2(len(x) + 8))):
            windows = list(alike)
            batches = torch.from_numpy(_padded(windows, len(windows), len(windows[-1])))
            sums += [
                pooling.sums(x.to(device)).cpu() for x in batches.split(_BATCH_TOKENS // len(windows[-1]))
            ]
        owners = torch.tensor([number for number, _ in every])
        return scaled(torch.zeros(len(texts), sums[0].shape[1]).index_add_(0, owners, torch.cat(sums)))

    def encode_batch(self, samples: Array) -> Array:
        texts, columns = decode_texts(samples, self.model)
        if not self.model.frozen:
            return np.hstack([columns, self._tuned_tokens(texts).reshape(len(texts), -1).astype(np.float32)])
        present = present_terms(texts)
        if self.pooling:
            features = self._pooled(self.pooling, texts)
        else:
            features = scaled(
                torch.from_numpy(present[:, :BUCKETS].reshape(len(texts), -1, FOLDED).any(axis=1))
            )
        return np.hstack([columns, features.numpy(), packed_terms(present)])

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        """Its inputs are `tokens` for an encoder, `terms` unless that is fine-tuned, and last any columns."""
        from onnx import TensorProto, helper

        from shiftune_models.io.onnx_nodes import Nodes

        def declared(name: str, kind: int, *shape: int | str) -> Any:
            return helper.make_tensor_value_info(name, kind, ["batch", *shape])

        def shape(*sizes: int) -> str:
            return nodes.constant(sizes, np.int64)

        nodes, graph = Nodes("text"), head.graph
        if not self.model.frozen:
            inputs = [declared("tokens", TensorProto.INT64, TUNED_WINDOWS, self.model.architecture["window"])]
            features = nodes.add("Flatten", nodes.cast("tokens", np.float32))
        elif self.pooling:
            inputs = [declared("tokens", TensorProto.INT64, "windows", "length")]
            body = trace(self.pooling, lambda x: x, (3, 5), "tokens", "features", ("windows", "length"))
            nodes.add("Cast", "tokens", to=TensorProto.FLOAT, output=(given := "backbone/given"))
            for node in body.graph.node:
                node.input[:] = [given if name == "tokens" else name for name in node.input]
            body.graph.input[0].name = given
            features = nodes.include(body, "backbone/")
        else:
            inputs = []
            words = nodes.add("Slice", nodes.cast("terms", np.float32), shape(0), shape(BUCKETS), shape(1))
            folded = nodes.add(
                "ReduceMax", nodes.add("Reshape", words, shape(0, -1, FOLDED)), shape(1), keepdims=0
            )
            features = nodes.add("Mul", nodes.unit_rows(folded), nodes.constant(FOLDED**0.5, np.float32))
        inputs += [declared("terms", TensorProto.BOOL, TERMS)] * self.model.frozen
        columns = [declared("columns", TensorProto.FLOAT, column_width(self.model))] * bool(
            self.model.columns
        )
        nodes.add("Concat", *(each.name for each in columns), features, axis=1, output="features")
        nodes.extend(graph.node)
        graph.CopyFrom(helper.make_graph(nodes, "text", inputs + columns, graph.output, graph.initializer))
        return head

    def onnx_feed(self, samples: Array) -> dict[str, Array]:
        texts, _ = decode_texts(samples, self.model)
        if not self.model.frozen:
            return {"tokens": self._tuned_tokens(texts)}
        if not self.pooling:
            return {"terms": present_terms(texts)}
        every = self._windows(texts)
        size = max(map(len, every)), max(len(window) for own in every for window in own)
        return {"tokens": np.stack([_padded(own, *size) for own in every]), "terms": present_terms(texts)}

    def onnx_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"vectorizers": VECTORIZERS} if self.model.frozen else {}
        if self._tokenizer:
            facts |= {
                "tokenizer": json.loads(self._tokenizer.to_str()),
                "prefix": self.model.architecture["prefix"],
            }
        return facts
