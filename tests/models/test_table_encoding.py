"""How a table's inputs are read as numbers or categories, and what is said of unlike ones."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from column_toys import DAYS, FRAME, INPUTS, domains, inputs
from shiftune_models import train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.inference.exporting import export
from toys import readings


def test_codes_with_leading_zeros_are_categories(tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(code=["007", "7", "010", "120"] * 50))
    assert config.model.columns[0].categories == ("007", "010", "120", "7")


def test_codes_are_categories_in_a_file_that_has_lost_their_zeros(tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(code=[12, 13] * 100), FRAME.assign(code=["012", "013"] * 100))
    assert config.model.columns[0].categories == ("12", "13")


@pytest.mark.parametrize(
    "levels",
    [
        ["1 year", "2 years", "Month-to-month"],
        ["512MB", "1GB", "2GB"],
        ["0", "1", "2", "3+"],
        ["1.2.10", "1.3.11", "2.0.12"],
        ["Mark 10", "Mark 12", "Marlin 20"],
    ],
)
def test_levels_that_look_like_numbers_or_dates_are_categories(levels, tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(code=np.resize(levels, 200)))
    assert set(config.model.columns[0].categories) == set(levels)


def test_lists_of_words_in_parquet_are_categories(tmp_path):
    FRAME.assign(tags=[["u"], ["u", "v"]] * 100, more=[{"a": 1}] * 200).to_parquet(
        path := tmp_path / "t.parquet"
    )
    model = train(Config("source_only", DataConfig(str(path)), ModelConfig("mlp", (1,)), TrainConfig(2)))
    assert inputs(model.config) == {*INPUTS, "tags", "more"}


@pytest.mark.parametrize("as_text", [False, True])
def test_a_list_of_numbers_in_each_cell_is_a_vector_of_inputs(as_text, tmp_path):
    vectors = FRAME[["heat", "Speed rpm"]].to_numpy() / [1, 1000]
    frame = pd.DataFrame({"embedding": vectors.tolist(), "line": FRAME["line"], "label": FRAME["label"]})
    path = tmp_path / ("t.csv" if as_text else "t.parquet")
    frame.to_csv(path, index=False) if as_text else frame.to_parquet(path)
    data = DataConfig(str(path), str(path))
    model = train(Config("source_only", data, ModelConfig("mlp", (1,)), TrainConfig(60, batch_size=16)))
    assert model.config.model.input_shape == (5,) and evaluate(model, frame).accuracy > 0.9
    session = onnxruntime.InferenceSession(export(model, tmp_path / "m.onnx"))
    found = session.run(["probabilities"], {"embedding": vectors, "line": frame["line"].to_numpy()})[0]
    assert np.allclose(found, model.probabilities(frame), atol=1e-5)
    with pytest.raises(InputError, match="is not a list of 2 numbers"):
        model.predict(frame.assign(embedding=[[1.0, 2.0, 3.0]] * 200))


def test_arrows_lists_are_read_as_pythons_are(tmp_path):
    plain = FRAME.assign(embedding=FRAME[["heat", "Speed rpm"]].to_numpy().tolist()).set_axis(range(7, 207))
    plain.to_parquet(tmp_path / "plain.parquet")
    arrows = plain.astype({"embedding": pd.ArrowDtype(pa.list_(pa.float64()))})
    arrows.to_parquet(tmp_path / "arrows.parquet")
    data = DataConfig(str(tmp_path / "plain.parquet"))
    model = train(Config("source_only", data, ModelConfig("mlp", (1,)), TrainConfig(2)))
    for given in (arrows, tmp_path / "arrows.parquet"):
        assert np.array_equal(model.probabilities(given), model.probabilities(plain))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (FRAME.assign(heat=""), "no value in 'heat'"),
        (FRAME.assign(line=""), "no value in 'line'"),
        (FRAME.rename(columns={"heat": "haet"}), "no column 'heat'.*has 'haet'"),
    ],
)
def test_an_input_that_is_wholly_missing_is_an_error(target, message, table_model, tmp_path):
    for attempt in (lambda: domains(tmp_path, FRAME, target), lambda: table_model.predict(target)):
        with pytest.raises(InputError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"heat": FRAME["heat"] * 1000}, "'heat': its values are far larger"),
        ({"Speed rpm": FRAME["Speed rpm"] / 1000}, "'Speed rpm': its values are far smaller"),
        ({"line": FRAME["line"].mask(FRAME.index < 90, "west")}, "'line': 45% of its values are categories"),
    ],
)
def test_a_column_unlike_the_training_data_is_named(change, words, table_model, tmp_path, caplog):
    domains(tmp_path, FRAME, readings(200, 1, shifted=True))
    assert not caplog.records
    domains(tmp_path, FRAME, FRAME.assign(**change))
    table_model.predict(FRAME.assign(**change))
    assert caplog.text.count(words) == 2


def test_a_column_that_was_always_sparse_may_be_empty(tmp_path):
    config, _ = domains(
        tmp_path, FRAME.assign(rare=np.where(DAYS < 9, DAYS + 0.5, np.nan)), FRAME.assign(rare="")
    )
    assert "rare" in inputs(config)


def test_true_and_false_in_one_file_are_1_and_0_in_the_other(tmp_path):
    digits, words = FRAME.assign(ok=DAYS % 2), FRAME.assign(ok=np.where(DAYS % 2, "TRUE", "FALSE"))
    for source in (digits, words):
        assert domains(tmp_path, source, digits)[1].hashes() == domains(tmp_path, source, words)[1].hashes()


def test_percentages_follow_the_scale_that_the_model_learnt(tmp_path):
    share = DAYS % 50 + 20
    for learnt in (share, share / 100):
        model = train(domains(tmp_path, FRAME.assign(share=learnt))[0])
        typed = model.probabilities(FRAME.assign(share=[f"{x}%" for x in share]))
        assert np.array_equal(typed, model.probabilities(FRAME.assign(share=learnt)))
