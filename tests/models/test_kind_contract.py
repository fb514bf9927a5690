"""What every kind of input has to do. A new one needs a fixture of its name, with a source and a target."""

import numpy as np
import pandas as pd
import pytest
import torch

from shiftune_models import train
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.data.batches import to_float
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, find_descriptors, kind_of
from shiftune_models.inputs.opening import open_pages, open_samples
from shiftune_models.serving import Served
from shiftune_models.tasks import fit_task
from shiftune_models.validation.survey import Survey
from toys import config_for, opened_for, trained


@pytest.fixture(params=[*KINDS, "series"])
def case(request, toy_seams):
    places = request.getfixturevalue(request.param)
    opened, model = opened_for(DataConfig(places["source"], places["target"]))
    return KINDS[request.param], places, opened, model


def encoded(samples, model):
    return np.concatenate(list(samples.chunks(model)))


def test_it_alone_claims_its_data_and_its_model(case):
    kind, _, opened, model = case
    assert {samples.kind for samples in opened.values()} == {kind.name}
    assert kind_of(model) is kind and kind.describe(opened["source"], model)


def test_its_encoding_has_the_models_shape_and_a_fingerprint_of_its_content(case):
    _, places, opened, model = case
    values = encoded(opened["source"], model)
    assert values.shape == (len(opened["source"].ids), *model.input_shape)
    assert values.dtype in (np.uint8, np.float32) and np.isfinite(values).all()
    again = open_samples(places["source"], "source")
    assert (
        again.fingerprint(model) == opened["source"].fingerprint(model) != opened["target"].fingerprint(model)
    )


def test_its_encoding_survives_a_config_file(case, tmp_path):
    _, places, opened, model = case
    config_for("dann", places, model=model).save(tmp_path / "config.yaml")
    stored = Config.load(tmp_path / "config.yaml").model
    assert np.array_equal(encoded(opened["target"], stored), encoded(opened["target"], model))


def test_another_kinds_data_is_refused(case, request):
    kind, _, _, model = case
    for other in set(KINDS) - {kind.name}:
        with pytest.raises(InputError, match="Give the same kind of data"):
            next(open_pages(request.getfixturevalue(other)["source"], DataConfig(), model))


def test_each_augmentation_that_a_backbone_allows_exists_and_keeps_the_shape(case):
    kind, _, opened, model = case
    batch = to_float(torch.tensor(encoded(opened["source"], model)[:4]))
    for backbone in kind.backbones.values():
        for name in set(backbone.recipe["augmentation"].allowed.options) - {"none"}:
            assert kind.augmentations[name](batch).shape == batch.shape


def test_neighbours_share_their_label_more_often_than_by_chance(case):
    _, _, opened, model = case
    source, target = (encoded(samples, model) for samples in opened.values())
    task = fit_task(opened["source"].typed_labels(), "source")
    labels = task.encode(opened["target"].typed_labels())
    survey = Survey.of(*find_descriptors(model, source, target), task.shares(labels), None)
    assert task.agreement(labels, survey.neighbours) > 0.2


def test_a_sample_can_be_shown(case):
    kind, _, opened, model = case
    image = kind.as_image(encoded(opened["source"], model)[0])
    assert image.ndim == 3 and len(image) in (1, 3)


def test_dsn_trains_on_it_and_shows_what_it_rebuilds(case, tmp_path):
    _, places, _, model = case
    pictures = trained(config_for("dsn", places, steps=3, model=model), tmp_path).pictures()
    assert {row.ndim for row in pictures["reconstructions"].rows.values()} == {4}


def test_a_served_model_takes_its_samples_in_memory(case):
    kind, places, _, model = case
    predictor = train(config_for("source_only", places, steps=2, model=model), device="cpu")
    given = pd.read_csv(places["test"]) if places["test"].endswith(".csv") else np.load(places["test"])["x"]
    pd.testing.assert_frame_equal(Served(predictor).predict(given), predictor.predict(places["test"]))
    assert len(Served(predictor).predict(kind.example_request(predictor.config))) == 1
