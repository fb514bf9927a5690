"""From texts to what trains: a frozen encoder's features and the terms, or else tokens to fine-tune on."""

import copy
import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from scipy.sparse import csr_array, hstack
from torch import Tensor

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.terms import BUCKETS, ONNX_FREQUENCIES, TERMS
from shiftune_models.errors import warn_once
from shiftune_models.inputs.text.networks import COUNTS, FOLDED, TOKENIZER, TUNED_WINDOWS, Pooling, scaled
from shiftune_models.inputs.text.published import own_span
from shiftune_models.inputs.text.samples import column_width, decode_texts
from shiftune_models.inputs.text.words import VECTORIZERS, term_counts
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.nets.tracing import trace
from shiftune_models.sparse_rows import sparse_rows

if TYPE_CHECKING:
    from onnx import ModelProto

_BATCH_TOKENS, _MOST_UNKNOWN = 4096, 0.2
Windows = list[list[int]]  # of one text


def _padded(windows: Windows, count: int, length: int) -> Array:
    found = np.full((count, length), -1, np.int64)
    for row, window in zip(found, windows, strict=False):
        row[: len(window)] = window
    return found


def _cut(encoding: Any, length: int) -> Windows:
    """Return windows that each have the special tokens. The library's own overflow can lose some."""
    ids = encoding.ids
    if len(ids) <= length:
        return [ids or [0]]
    span = own_span(encoding)
    own = ids[span.start : span.stop]
    step = length - (len(ids) - len(own))
    return [ids[: span.start] + own[n : n + step] + ids[span.stop :] for n in range(0, len(own), step)]


def _folded(frequencies: csr_array) -> Tensor:
    """Return the words in few enough columns for a network, each with the highest of its frequencies."""
    words = frequencies[:, :BUCKETS].tocoo()
    folded = np.zeros((words.shape[0], FOLDED), np.float32)
    np.maximum.at(folded, (words.row, words.col % FOLDED), words.data)
    return scaled(torch.from_numpy(folded))


class TextEncoder(Encoder):
    def __init__(self, model: ModelConfig, weights: bytes) -> None:
        super().__init__(model, weights)
        self._counts = bool(model.architecture.get(COUNTS))
        state = safetensors.torch.load(weights)
        self._tokenizer: Any = None
        self.pooling: Pooling | None = None
        if TOKENIZER in state:
            from tokenizers import Tokenizer

            self._tokenizer = Tokenizer.from_buffer(state.pop(TOKENIZER).numpy().tobytes())
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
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
        return [_cut(each, self.model.architecture["window"]) for each in found]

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
            rows = max(_BATCH_TOKENS // len(windows[-1]), 1)
            sums += [pooling.sums(batch.to(device)).cpu() for batch in batches.split(rows)]
        owners = torch.tensor([number for number, _ in every])
        totals = torch.zeros(len(texts), sums[0].shape[1]).index_add_(0, owners, torch.cat(sums))
        return pooling.features(totals.to(device)).cpu()

    def encode_batch(self, samples: Array) -> Array:
        """A frozen one gives sparse rows, of the columns, the features and the terms' frequencies."""
        texts, columns = decode_texts(samples, self.model)
        if not self.model.frozen:
            return np.hstack([columns, self._tuned_tokens(texts).reshape(len(texts), -1).astype(np.float32)])
        frequencies = term_counts(texts)
        frequencies.data[:] = 1 + np.log(frequencies.data) if self._counts else 1
        features = self._pooled(self.pooling, texts) if self.pooling else _folded(frequencies)
        leading = csr_array(np.hstack([columns, features.numpy()]))
        return sparse_rows(hstack([leading, frequencies], format="csr"))

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        """Its inputs are `tokens` for an encoder, `terms` for TF-IDF, and last any columns."""
        from onnx import TensorProto, helper

        from shiftune_models.io.onnx_nodes import Nodes

        def declared(name: str, kind: int, *shape: int | str) -> Any:
            return helper.make_tensor_value_info(name, kind, ["batch", *shape])

        def shape(*sizes: int) -> str:
            return nodes.constant(sizes, np.int64)

        nodes, graph = Nodes("text"), head.graph
        reads_terms = not self._tokenizer or any(ONNX_FREQUENCIES in node.input for node in graph.node)
        terms = [declared("terms", TensorProto.FLOAT if self._counts else TensorProto.BOOL, TERMS)]
        if reads_terms and self._counts:
            one = nodes.constant(1, np.float32)
            logarithms = nodes.add("Log", nodes.add("Max", "terms", one))
            nodes.add("Add", nodes.add("Min", "terms", one), logarithms, output=ONNX_FREQUENCIES)
        elif reads_terms:
            nodes.add("Cast", "terms", to=TensorProto.FLOAT, output=ONNX_FREQUENCIES)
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
            words = nodes.add("Slice", ONNX_FREQUENCIES, shape(0), shape(BUCKETS), shape(1))
            folded = nodes.add(
                "ReduceMax", nodes.add("Reshape", words, shape(0, -1, FOLDED)), shape(1), keepdims=0
            )
            features = nodes.add("Mul", nodes.unit_rows(folded), nodes.constant(FOLDED**0.5, np.float32))
        inputs += terms * reads_terms
        columns = [declared("columns", TensorProto.FLOAT, column_width(self.model))] * bool(
            self.model.columns
        )
        nodes.add("Concat", *(each.name for each in columns), features, axis=1, output="features")
        nodes.extend(graph.node)
        graph.CopyFrom(helper.make_graph(nodes, "text", inputs + columns, graph.output, graph.initializer))
        return head

    def onnx_feed(self, samples: Array, inputs: Sequence[str]) -> dict[str, Array]:
        texts, _ = decode_texts(samples, self.model)
        if not self.model.frozen:
            return {"tokens": self._tuned_tokens(texts)}
        feed = {}
        if "terms" in inputs:
            counts = term_counts(texts).toarray()
            feed["terms"] = counts if self._counts else counts > 0
        if self.pooling:
            every = self._windows(texts)
            size = max(map(len, every)), max(len(window) for own in every for window in own)
            feed["tokens"] = np.stack([_padded(own, *size) for own in every])
        return feed

    def onnx_facts(self, inputs: Sequence[str]) -> dict[str, Any]:
        facts: dict[str, Any] = {"vectorizers": VECTORIZERS} if "terms" in inputs else {}
        if self._tokenizer:
            tokenizer = copy.deepcopy(self._tokenizer)
            tokenizer.enable_truncation(self.model.architecture["window"])
            facts["tokenizer"] = json.loads(tokenizer.to_str())
            facts["prefix"] = self.model.architecture["prefix"]
        return facts
