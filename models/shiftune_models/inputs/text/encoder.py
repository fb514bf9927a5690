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
from shiftune_models.inputs.text.networks import TOKENIZER, TUNED_WINDOWS, Pooling, TextArchitecture, scaled
from shiftune_models.inputs.text.samples import column_width, decode_texts
from shiftune_models.inputs.text.words import VECTORIZERS, term_counts
from shiftune_models.nets.pretrained import Encoder
from shiftune_models.nets.runtime import RandomStream
from shiftune_models.nets.tracing import trace
from shiftune_models.sparse_rows import sparse_rows

if TYPE_CHECKING:
    from onnx import ModelProto

FOLDED = 2048  # words that networks read where there is no encoder
_BATCH_TOKENS = 4096
_MOST_UNKNOWN = 0.2  # of the tokens
Windows = list[list[int]]  # of one text


def _padded(windows: Windows, count: int, length: int) -> Array:
    found = np.full((count, length), -1, np.int64)
    for row, window in zip(found, windows, strict=False):
        row[: len(window)] = window
    return found


def own_span(encoding: Any) -> range:
    """Return where a text's own tokens lie, between the special ones."""
    places = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    return range(places[0], places[-1] + 1) if places else range(0)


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
        self._architecture = TextArchitecture.of(model)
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
                self.pooling = Pooling(self._architecture).requires_grad_(False).eval()
            self.pooling.load_state_dict(state)

    def _windows(self, texts: list[str]) -> list[Windows]:
        found = [self._tokenizer.encode(f"{self._architecture.prefix}{text}") for text in texts]
        tokens = [token for each in found for token in each.tokens]
        if sum(token.lower() in ("[unk]", "<unk>") for token in tokens) > _MOST_UNKNOWN * len(tokens):
            problem = f"{self.model.backbone} does not know the script of some texts."
            warn_once(f"{problem} Name a multilingual model.backbone.")
        return [_cut(each, self._architecture.window) for each in found]

    def _tuned_tokens(self, texts: list[str]) -> Array:
        length = self._architecture.window
        rows = []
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
        """Return the texts' features. Windows of about one length go together, to spend little on padding."""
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
        """Return the columns with the tokens, or if frozen, sparse rows of columns, features and terms."""
        texts, columns = decode_texts(samples, self.model)
        if not self.model.frozen:
            return np.hstack([columns, self._tuned_tokens(texts).reshape(len(texts), -1).astype(np.float32)])
        frequencies = term_counts(texts)
        frequencies.data[:] = 1 + np.log(frequencies.data) if self._architecture.counts else 1
        features = self._pooled(self.pooling, texts) if self.pooling else _folded(frequencies)
        leading = csr_array(np.hstack([columns, features.numpy()]))
        return sparse_rows(hstack([leading, frequencies], format="csr"))

    def onnx_before(self, head: "ModelProto", input_name: str) -> "ModelProto":
        """Return one graph that reads `tokens` for an encoder, `terms` for TF-IDF, and last any columns."""
        from onnx import TensorProto, helper

        from shiftune_models.io.onnx_nodes import Nodes

        def declared(name: str, kind: int, *shape: int | str) -> str:
            inputs.append(helper.make_tensor_value_info(name, kind, ["batch", *shape]))
            return name

        def sizes(*values: int) -> str:
            return nodes.constant(values, np.int64)

        nodes = Nodes("text")
        graph = head.graph
        inputs: list[Any] = []
        if not self.model.frozen:
            tokens = declared("tokens", TensorProto.INT64, TUNED_WINDOWS, self._architecture.window)
            features = nodes.add("Flatten", nodes.cast(tokens, np.float32))
        elif self.pooling:
            tokens = nodes.cast(declared("tokens", TensorProto.INT64, "windows", "length"), np.float32)
            body = trace(self.pooling, lambda x: x, (3, 5), tokens, "features", ("windows", "length"))
            features = nodes.include(body, "backbone/")
        if not self._tokenizer or any(ONNX_FREQUENCIES in node.input for node in graph.node):
            kind = TensorProto.FLOAT if self._architecture.counts else TensorProto.BOOL
            counts = nodes.cast(declared("terms", kind, TERMS), np.float32)
            one = nodes.constant(1, np.float32)
            logarithms = nodes.add("Log", nodes.add("Max", counts, one))
            nodes.add("Add", nodes.add("Min", counts, one), logarithms, output=ONNX_FREQUENCIES)
        if not self._tokenizer:
            words = nodes.add("Slice", ONNX_FREQUENCIES, sizes(0), sizes(BUCKETS), sizes(1))
            stacked = nodes.add("Reshape", words, sizes(0, -1, FOLDED))
            folded = nodes.unit_rows(nodes.add("ReduceMax", stacked, sizes(1), keepdims=0))
            features = nodes.add("Mul", folded, nodes.constant(FOLDED**0.5, np.float32))
        width = column_width(self.model)
        columns = [declared("columns", TensorProto.FLOAT, width)] if width else []
        nodes.add("Concat", *columns, features, axis=1, output="features")
        nodes.extend(graph.node)
        graph.CopyFrom(helper.make_graph(nodes, "text", inputs, graph.output, graph.initializer))
        return head

    def onnx_feed(self, samples: Array, inputs: Sequence[str]) -> dict[str, Array]:
        texts, _ = decode_texts(samples, self.model)
        if not self.model.frozen:
            return {"tokens": self._tuned_tokens(texts)}
        feed = {}
        if "terms" in inputs:
            counts = term_counts(texts).toarray()
            feed["terms"] = counts if self._architecture.counts else counts > 0
        if self.pooling:
            every = self._windows(texts)
            size = max(map(len, every)), max(len(window) for own in every for window in own)
            feed["tokens"] = np.stack([_padded(own, *size) for own in every])
        return feed

    def onnx_facts(self, inputs: Sequence[str]) -> dict[str, Any]:
        facts: dict[str, Any] = {"vectorizers": VECTORIZERS} if "terms" in inputs else {}
        if self._tokenizer:
            tokenizer = copy.deepcopy(self._tokenizer)
            tokenizer.enable_truncation(self._architecture.window)
            facts["tokenizer"] = json.loads(tokenizer.to_str())
            facts["prefix"] = self._architecture.prefix
        return facts
