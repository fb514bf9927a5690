"""A task that the product lacks, written as a contributor would. It brings no way of choosing.

A sample has eight places, a to h, and its label marks spans of them, such as `b-d g-g`. An encoded label is a
mask, and a model's output is a list of spans, each with a confidence. Those lists differ in length.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import Head, Labels, Metrics, OutputFormat, SearchDefaults

PLACES = "abcdefgh"


def spans_of(mask):
    """Return the first place of each span, and the one after its last."""
    return np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2).tolist()


def lists(items):
    return np.fromiter(items, object)


def likely_spans(chances):
    return lists([(a, b, float(own[a:b].mean())) for a, b in spans_of(own > 0.5)] for own in chances)


class SpanLabels(Labels):
    def encode(self, typed, for_training=False):
        masks = np.zeros((len(typed.texts), len(PLACES)), np.int64)
        for mask, text in zip(masks, typed.texts, strict=True):
            for first, _, last in text.split():
                mask[PLACES.index(first) : PLACES.index(last) + 1] = 1
        return masks

    def write(self, label):
        return " ".join(f"{PLACES[start]}-{PLACES[end - 1]}" for start, end in spans_of(label))


class SpanHead(Head):
    width = len(PLACES)

    def loss(self, logits, labels):
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.float())

    def chance_loss(self, labels, balanced, weights=None):
        shares = np.average(labels, axis=0, weights=weights)
        return float(-np.mean(shares * np.log(shares) + (1 - shares) * np.log(1 - shares)))

    def activate(self, logits):
        return logits.sigmoid()

    def activate_onnx(self, nodes, logits):
        return nodes.add("Sigmoid", logits)

    def infer(self, logits):
        return likely_spans(super().infer(logits))


class SpanLists(OutputFormat):
    def predict(self, outputs):
        masks = np.zeros((len(outputs), len(PLACES)), np.int64)
        for mask, spans in zip(masks, outputs, strict=True):
            for start, end, _ in spans:
                mask[start:end] = 1
        return masks

    def certainty(self, outputs):
        return np.array([min((confidence for *_, confidence in spans), default=0) for spans in outputs])

    def columns(self, outputs):
        return {"spans": lists(map(SpanLabels().write, self.predict(outputs)))}

    def average(self, parts, shares=()):
        return likely_spans(super().average(map(self.predict, parts), shares))

    def to_arrays(self, outputs):
        every = np.array([span for spans in outputs for span in spans]).reshape(-1, 3)
        return {"spans": every, "counts": np.array([len(spans) for spans in outputs])}

    def from_arrays(self, arrays):
        parts = np.split(arrays["spans"], np.cumsum(arrays["counts"])[:-1])
        return lists([(int(start), int(end), sure) for start, end, sure in own.tolist()] for own in parts)


class Overlaps(Metrics):
    primary_name = "iou"
    names = ("iou",)

    def sample_scores(self, predictions, labels):
        union = (predictions | labels).sum(axis=1)
        return np.where(union, (predictions & labels).sum(axis=1) / union.clip(1), 1.0)


class SpanDefaults(SearchDefaults):
    served = "iou"


@dataclass(frozen=True)
class Spans(Task):
    name = "spans"
    defaults = SpanDefaults()
    labels = SpanLabels()
    head = SpanHead()
    outputs = SpanLists()
    metrics = Overlaps(labels, outputs)

    @classmethod
    def fit(cls, typed, role, data):
        return cls()


def readings(count, seed, offset=0.0):
    """Return a table in which a marked place reads high."""
    random = np.random.default_rng(seed)
    masks = random.random((count, len(PLACES))) < 0.3
    masks[np.arange(count), random.integers(len(PLACES), size=count)] = True
    table = pd.DataFrame(2 * masks + random.normal(offset, 0.4, masks.shape), columns=list(PLACES))
    return table.assign(label=[SpanLabels().write(mask.astype(int)) for mask in masks])
