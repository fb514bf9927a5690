"""A kind of input that the product lacks, written as a contributor would, goes from a search to a model.

Its samples are sequences of letters in FASTA files. Encoded, they have the rank of a series.
"""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import shiftune
import toys
from homes import search_here
from shiftune_models import Config, Predictor, export, train
from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.data.samples import Samples
from shiftune_models.inputs import KINDS
from shiftune_models.inputs.base import Encoding, InputKind, Networks, Reader, Views
from shiftune_models.nets.backbone import ADAMW, NO_AUGMENTATION, Backbone
from shiftune_models.nets.dense import Stages, dense

LENGTH = 12


class Sequences(Samples):
    kind = "sequences"

    def __init__(self, path):
        lines = path.read_text().splitlines()
        self.path = path
        self.letters = np.array([list(line) for line in lines[1::2]])
        self._headers = [line.removeprefix(">").split() for line in lines[::2]]
        self.ids = [header[0] for header in self._headers]

    def natural_shape(self):
        return self.letters.shape[1:]

    def chunks(self, model):
        alphabet = np.array(list(model.encoding["alphabet"]))
        yield np.float32(self.letters[:, None] == alphabet[:, None])

    def labels(self):
        return [header[1] for header in self._headers]


class FastaReader(Reader):
    formats = "a .fasta file"

    def read(self, found, data):
        return Sequences(found) if getattr(found, "suffix", None) == ".fasta" else None

    def contents(self, shape):
        return f"sequences of {shape[-1]} letters"


class OneHot(Encoding):
    def fit(self, model, opened, data):
        alphabet = "".join(np.unique(opened["source"].letters))
        return replace(
            model, input_shape=(len(alphabet), model.input_shape[-1]), encoding={"alphabet": alphabet}
        )


def letter_counts(shape, recipe):
    return Stages({"counts": nn.AdaptiveAvgPool1d(1), "features": dense(shape[0], 64, recipe)})


class SequenceNetworks(Networks):
    backbones = {  # noqa: RUF012
        "counts": Backbone(letter_counts, 200, recipe=recipe_with(augmentation=NO_AUGMENTATION), tuned=ADAMW)
    }


SEQUENCES = InputKind("sequences", FastaReader(), OneHot(), SequenceNetworks(), Views())


def write_fasta(path, seed, own_share):
    """Most letters of a sequence are its class's own, and the rest are random."""
    random = np.random.default_rng(seed)
    lines = []
    for number in range(180):
        label = "ACG"[number % 3]
        letters = np.where(random.random(LENGTH) < own_share, label, random.choice(list("ACGT"), LENGTH))
        lines += [f">{path.stem}{number} rich_in_{label}", "".join(letters)]
    path.write_text("\n".join(lines))
    return str(path)


def test_it_is_searched_tracked_picked_and_pulled(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, SEQUENCES.name, SEQUENCES)
    shares = {"source": 0.8, "target": 0.6, "test": 0.6}
    places = {x: write_fasta(tmp_path / f"{x}.fasta", n, shares[x]) for n, x in enumerate(shares)}
    assert "180 sequences of 12 letters" in shiftune.init(places["source"], places["target"])

    picked = search_here(toys.spec_for(places, steps=200, search={"trials": 2}), report=True)
    records = shiftune.trials("toy")
    assert {x.method for x in records if x.state == "complete"} == {"dann", "source_only"}
    assert shiftune.best("toy").trial.number == picked.trial.number

    shiftune.pull("toy", tmp_path / "model")
    model = Predictor.load(tmp_path / "model", "cpu")
    assert (model.config.model.kind, model.config.model.encoding) == ("sequences", {"alphabet": "ACGT"})
    accuracy = shiftune.evaluate(model, places["test"]).accuracy
    assert accuracy > 0.9 and accuracy == pytest.approx(picked.trial.audit_accuracy)
    assert model.predict(places["test"])["id"][0] == "test0"
    assert export(model, tmp_path / "model.onnx").exists()

    picked.config.save(tmp_path / "best.yaml")
    assert toys.same_weights(train(Config.load(tmp_path / "best.yaml"), device="cpu"), model)
