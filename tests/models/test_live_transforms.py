"""Data sets as a search's data: their forms, and their random transforms."""

import gc
import random

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset

import shiftune
from homes import search_here
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.functions.sources import open_files
from shiftune_models.inputs import fit_encoding
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.resolution import start_learner
from toys import CLASSES, blobs, readings, reviews, shapes, waves


class Items(Dataset):
    def __init__(self, x, y, transform):
        self.x, self.y, self.transform = x, y, transform
        self.read = []

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        self.read.append(index)
        return self.transform(self.x[index]), self.y[index]


def noisy(x):
    """Draw from all three global generators."""
    return torch.tensor(x) + 0.01 * (torch.rand(x.shape) + random.random() + np.random.rand())


def speckled(x):
    return Image.fromarray(x // 2 * 2 + np.random.randint(2, size=x.shape, dtype=np.uint8))


def learner_on(source, target, folder, **keys):
    places = {role: str(save_data(x, role, folder)) for role, x in (("source", source), ("target", target))}
    opened, store = open_domains(DataConfig(**places, **keys)), ArrayStore(folder)
    model = fit_encoding(choose_model(ModelChoices(), opened, opened.data), opened, opened.data)
    prepared, model, _ = prepare_data(opened, opened.data, model, store)
    config = Config("dann", opened.data, model, TrainConfig(4, batch_size=40))
    return start_learner(config, prepared, store.open, torch.device("cpu"))


@pytest.mark.parametrize(
    ("make", "transform", "keys"),
    [
        (blobs, noisy, {}),
        (waves, noisy, {"kind": "series"}),
        (shapes, lambda x: noisy(x[None] / np.float32(255)), {}),
        (shapes, speckled, {}),
    ],
    ids=["vectors", "series", "tensors", "pictures"],
)
def test_a_batch_is_a_fresh_draw_of_its_own_training_rows(make, transform, keys, tmp_path):
    x, y = make(30, 0)
    source = Items(x, np.where(np.arange(30) % 7, y, -1), transform)  # Some have no label.
    target = Items(*make(30, 1), transform)
    learner = learner_on(source, target, tmp_path, **keys)
    domains = learner.prepared.domains
    source.read.clear()
    for stream, part in ((learner._labelled, domains.source), (learner._target, domains.target)):
        stored = learner.open_array(part.digest)[stream.rows_at(0)]
        fixed = stored / 255 if stored.dtype == np.uint8 else stored
        batch = stream.inputs(0)
        assert 1e-3 < abs(batch.numpy() - fixed).max() < 0.06
        assert len(batch.unique(dim=0)) == len(batch) > 30  # A row that comes twice is drawn twice.
        assert torch.equal(batch, stream.inputs(0))
    assert set(source.read) == set(domains.source.draws.items[domains.source.training_rows])


def test_copies_of_a_sample_stay_on_one_side_of_the_split(tmp_path):
    once = Items(*blobs(30, 0), noisy)
    twice = ConcatDataset([once, once])
    source = learner_on(twice, blobs(30, 1)[0], tmp_path).prepared.domains.source
    samples = source.draws.items % 30
    assert not set(samples[source.held_out]) & set(samples[~source.held_out])


def test_the_fixed_draw_depends_on_neither_the_program_nor_the_targets_labels(tmp_path):
    x, y = blobs(12, 0)
    first = save_data(Items(x, y, noisy), "target", tmp_path)
    torch.rand(1)
    state = torch.get_rng_state()
    assert save_data(Items(x, y[::-1], noisy), "target", tmp_path) == first
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(InputError, match="inside your function"):
        open_files(first, "target", DataConfig())


def test_train_gives_the_trials_weights_and_never_leaves_the_transforms_out(tmp_path):
    def data():
        return {"source": Items(*blobs(90, 0), noisy), "target": Items(*blobs(90, 1, True), noisy)}

    spec = {"name": "live", "method": "dann", "search": {"trials": 1}, "train": {"steps": 20}}
    best = search_here(spec | {"data": data()})
    shiftune.pull("live", tmp_path / "pulled")
    gc.collect()
    with pytest.raises(InputError, match="Give each such data set again"):
        shiftune.train(best.config)
    shiftune.train(best.config, tmp_path / "trained", device="cpu", **data())
    pulled, trained = (next((tmp_path / x).glob("*.safetensors")) for x in ("pulled", "trained"))
    assert pulled.read_bytes() == trained.read_bytes()


def test_items_may_be_mappings_or_texts(tmp_path):
    x, y = shapes(6, 0)
    pictures = [{"file": "a", "image": Image.fromarray(one), "label": n} for one, n in zip(x, y, strict=True)]
    rows = [{"inbox": 1.5 * n, "site": "north", "label": n} for n in y]
    texts = Items(["it is good", "it is bad", "so so"] * 2, y, str)
    for given, kind in ((pictures, "images"), (rows, "tables"), (texts, "tables")):
        samples = open_samples(save_data(given, "source", tmp_path), "source")
        assert (samples.kind, samples.labels()) == (kind, list("012012"))


@pytest.mark.parametrize("form", [None, "torch", "numpy", "transformed"])
def test_hugging_face_images(form, tmp_path):
    datasets = pytest.importorskip("datasets")
    x, y = shapes(30, 0)
    given = datasets.Dataset.from_dict({"image": [*map(Image.fromarray, x)], "shape": y})
    given = given.cast_column("shape", datasets.ClassLabel(names=list(CLASSES)))

    def transform(batch):
        return batch | {"pixel_values": [noisy(np.float32(one) / 255) for one in batch["image"]]}

    given = given.with_transform(transform) if form == "transformed" else given.with_format(form)
    learner = learner_on(given, given, tmp_path)
    assert learner.task.labels.classes == CLASSES
    assert (learner.prepared.domains.source.draws is not None) == (form == "transformed")
    assert learner.step()


@pytest.mark.parametrize("form", [None, "torch", "numpy", "pandas"])
@pytest.mark.parametrize("make", [readings, reviews])
def test_hugging_face_tables_and_texts(make, form, tmp_path):
    datasets = pytest.importorskip("datasets")
    frame = make(20, 0)
    given = datasets.Dataset.from_pandas(frame).class_encode_column("label").with_format(form)
    saved = pd.read_parquet(save_data(given, "source", tmp_path))
    pd.testing.assert_frame_equal(saved, pd.read_parquet(save_data(frame, "source", tmp_path)))
