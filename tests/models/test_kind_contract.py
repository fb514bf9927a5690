"""What every kind of input has to do. A new one needs a fixture of its name, with a source and a target."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import torch

import scene_toys
from shiftune_models import export, train
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.batches import to_float
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, find_descriptors, kind_of
from shiftune_models.inputs.base import InputKind
from shiftune_models.inputs.networks import build_encoder, fetch_backbone, find_backbone
from shiftune_models.inputs.opening import open_domains, open_pages, open_samples
from shiftune_models.serving import Served
from shiftune_models.tasks import fit_task
from shiftune_models.tasks.strata import neighbour_agreement
from shiftune_models.validation.shift import measure_shift
from toys import drafted, trained

# Only a user's own model reads tensors, and test_own_model.py tries that.
TRAINED = [name for name in KINDS if name != "tensors"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return dict(zip(("source", "target", "test"), map(str, scene_toys.write_pair(folder)), strict=True))


# A scene's label is a mask or boxes, and its shape is an image's. test_scene_models.py tries its models.
with_plain_labels = pytest.mark.parametrize("case", [x for x in TRAINED if x != "scenes"], indirect=True)


@pytest.fixture(params=TRAINED, scope="module")
def case(request):
    places = request.getfixturevalue(request.param)
    config = drafted("dann", places, 3, {"backbone": KINDS[request.param].networks.fallback})
    return KINDS[request.param], places, open_domains(config.data, config.model), config


def encoded(samples, model):
    """As the part that trains reads them."""
    found = np.concatenate(list(samples.chunks(model)))
    if not model.has_encoder:
        return found, model
    model, weights = fetch_backbone(model)
    return model.trained_part(build_encoder(model, weights).encode(found)), model


def test_a_kind_has_at_most_15_members():
    members = {x.name for x in fields(InputKind)} | {x for x in dir(InputKind) if not x.startswith("__")}
    assert len(members) <= 15
    assert all(type(kind) is InputKind for kind in KINDS.values())


def test_it_alone_claims_its_data_and_its_model(case):
    kind, _, opened, config = case
    assert {samples.kind for samples in opened.values()} == {kind.name}
    assert kind_of(config.model) is kind and kind.reader.describe(opened["source"], config.model)


def test_its_encoding_has_the_models_shape_and_a_fingerprint_of_its_content(case):
    _, places, opened, config = case
    values, model = encoded(opened["source"], config.model)
    assert values.shape == (len(opened["source"].ids), *model.trained_shape)
    assert values.dtype in (np.uint8, np.float32) and np.isfinite(values).all()
    again = open_samples(places["source"], "source", config.data)
    assert (
        again.fingerprint(model) == opened["source"].fingerprint(model) != opened["target"].fingerprint(model)
    )


def test_the_store_gives_back_what_it_read(case, tmp_path):
    _, _, opened, config = case
    store, read = ArrayStore(tmp_path), np.concatenate(list(opened["source"].chunks(config.model)))
    stored = store.prepare(opened["source"], config.model)
    for digest, order in ((stored.digest, stored.order), (store.put(read[:7]), range(7))):
        assert [row.tobytes() for row in store.open(digest)] == [read[n].tobytes() for n in order]


def test_its_encoding_survives_a_config_file(case, tmp_path):
    _, places, opened, config = case
    config.save(tmp_path / "config.yaml")
    stored = Config.load(tmp_path / "config.yaml")
    again = open_samples(places["target"], "target", stored.data)
    assert np.array_equal(encoded(again, stored.model)[0], encoded(opened["target"], config.model)[0])


@with_plain_labels
def test_a_config_stores_its_name_and_may_leave_it_out(case):
    kind, _, _, config = case
    document = config.to_dict()
    assert document["model"].pop("kind") == kind.name
    assert Config.from_dict(document).model.kind == kind.name


def test_a_model_that_is_written_by_hand_for_a_table_becomes_one_of_tables(table_model):
    assert table_model.config.model.kind == "tables"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "imgaes"}, "images"),
        ({"input_shape": (1, 2, 3, 4)}, "No kind of input has the model.input_shape"),
        ({"architecture": {"width": "wide"}}, "model.architecture.width must be of type int"),
    ],
)
def test_a_wrong_model_is_refused_by_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        find_backbone(ModelConfig(**{"backbone": "mlp", "input_shape": (4,)} | keys))


def test_another_kinds_data_is_refused(case, request):
    kind, _, _, config = case
    # An array of series is one of grey images too, and any images are scenes.
    alike = {"images": {"series"}, "scenes": {"images", "series"}}.get(kind.name, set())
    for other in set(TRAINED) - {kind.name} - alike:
        with pytest.raises(
            InputError,
            match=r"Give the same kind of data|has no column|the model reads|is a table|their masks",
        ):
            for page in open_pages(request.getfixturevalue(other)["source"], config.data, config.model):
                next(page.chunks(config.model))


def test_each_augmentation_that_a_backbone_allows_exists_and_keeps_the_shape(case):
    kind, _, opened, config = case
    batch = to_float(torch.tensor(encoded(opened["source"], config.model)[0][:4]))
    for backbone in kind.networks.backbones.values():
        for name in set(backbone.recipe["augmentation"].allowed.options) - {"none"}:
            assert kind.augmentations.transforms[name](batch).shape == batch.shape


@with_plain_labels
def test_neighbours_share_their_label_more_often_than_by_chance(case):
    _, _, opened, config = case
    (source, model), (target, _) = (encoded(samples, config.model) for samples in opened.values())
    task = fit_task(opened["source"].typed_labels(), "source", config.data)
    labels = task.labels.encode(opened["target"].typed_labels())
    domain_shift = measure_shift(*find_descriptors(model, source, target), task.labels.shares(labels), None)
    assert neighbour_agreement(labels, domain_shift.neighbours) > 0.2


def test_a_sample_can_be_shown(case):
    kind, _, opened, config = case
    image = kind.views.as_image(next(opened["source"].chunks(config.model))[0])
    assert image.ndim == 3 and len(image) in (1, 3)


def test_each_drift_indicator_has_a_row_for_each_sample(case):
    kind, _, opened, config = case
    samples = next(opened["source"].chunks(config.model))[:5]
    indicators = kind.views.drift_indicators(config.model, samples)
    assert {(values.ndim, len(values)) for values in indicators.values()} == {(2, 5)}


@with_plain_labels
def test_dsn_trains_on_it_and_shows_what_it_rebuilds(case, tmp_path):
    pictures = trained(replace(case[3], method="dsn"), tmp_path).pictures()
    assert {row.ndim for row in pictures["reconstructions"].rows.values()} == {4}


@with_plain_labels
def test_a_served_model_takes_its_samples_in_memory(case):
    kind, places, _, config = case
    predictor = train(replace(config, method="source_only"), device="cpu")
    given = pd.read_csv(places["test"]) if places["test"].endswith(".csv") else np.load(places["test"])["x"]
    pd.testing.assert_frame_equal(Served(predictor).predict(given), predictor.predict(places["test"]))
    assert len(Served(predictor).predict(kind.memory.example_request(predictor.config))) == 1


@with_plain_labels
def test_it_has_regression_which_exports(case, tmp_path):
    _, places, _, config = case
    if places["source"].endswith(".csv"):
        table = pd.read_csv(places["source"])
        source = table.assign(label=pd.factorize(table["label"])[0] + np.linspace(0, 0.1, len(table)))
    else:
        source = tuple(np.load(places["source"]).values())
    config = replace(config, data=replace(config.data, task="regression"))
    predictor = train(config, source=source, device="cpu")
    found = predictor.predict(places["test"])
    assert list(found) == ["id", "value", "low", "high"] and (found["low"] < found["high"]).all()
    assert export(predictor, tmp_path / "model.onnx").exists()
