"""What a column means is decided once, and training, `predict`, ONNX and the served model all follow it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftune_models import train
from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inference.evaluation import evaluate
from shiftune_models.inference.exporting import export
from shiftune_models.inference.prediction_files import predict
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.opening import open_domains
from shiftune_models.io.sheets import read_sheet
from shiftune_models.serving import Served
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.resolution import choose_model
from shiftune_models.validation.scoring import scored_rows
from toys import readings, same_weights, save, shapes


def domains(folder, source, target=None, **keys):
    """As a spec with two paths has them."""
    frames = {
        "source": source,
        "target": source.drop(columns="label", errors="ignore") if target is None else target,
    }
    for role, frame in frames.items():
        frame.to_csv(folder / f"{role}.csv", index=False)
    data = DataConfig(*(str(folder / f"{role}.csv") for role in frames), **{"decimal": "", **keys})
    opened = open_domains(data)
    model = choose_model(ModelChoices(), opened, opened.data)
    prepared, model, _ = prepare_data(opened, opened.data, model, ArrayStore(folder / "store"))
    return Config("source_only", opened.data, model, TrainConfig(60, batch_size=16)), prepared.domains


def inputs(config):
    return {column.name for column in config.model.columns}


FRAME = readings(200, 0)
INPUTS = set(FRAME) - {"label"}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["1", "1.0", "1.0", "0"], ("0", "1")),
        (["Good", "good ", "Good", "bad"], ("Good", "bad")),
        (["1", "TRUE", "1", "0", "0", "false"], ("0", "1")),
        (["Yes", "Yes", "true", "No"], ("No", "Yes")),
        (["007", "7"], ("007", "7")),
        (["NA", "EU", "None"], ("EU", "NA", "None")),
        (["None", "10%", "20%"], ("10%", "20%", "None")),
        (list("abcdeABCDE"), tuple("ABCDEabcde")),
    ],
)
def test_spellings_of_one_label_are_one_class(labels, classes, tmp_path):
    source = domains(tmp_path, FRAME.assign(label=np.resize(labels, 200)))[1].source
    assert (source.task.classes, len(source.labels)) == (classes, 200)


def test_other_labelled_data_matches_by_spelling_but_007_is_not_7():
    task = Classification(("7", "1", "Good"))
    assert task.encode(TypedLabels(["7.0", "TRUE", "good", "007"], Path())).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("classes", "gap"), [("01", "NA"), ("01", "?"), ("01", ""), ("xy", ""), ("xy", "#N/A")]
)
def test_a_row_without_a_label_is_left_out_and_counted(classes, gap, tmp_path, caplog):
    frame = FRAME.assign(label=np.resize(list(classes), 200))
    expected = domains(tmp_path, frame[7:], FRAME)[1].hashes()
    frame.loc[:6, "label"] = gap
    assert domains(tmp_path, frame, FRAME)[1].hashes() == expected
    assert "7 of 200 rows have no label" in caplog.text


def test_unlabelled_samples_of_an_array_are_left_out_too(teacher, tmp_path):
    x, y = shapes(30, 5)
    expected = evaluate(teacher, (x[3:], y[3:]))
    assert evaluate(teacher, save(tmp_path / "a.npz", x, np.where(np.arange(30) < 3, np.nan, y))) == expected
    assert evaluate(teacher, (x, [None] * 3 + y[3:].tolist())) == expected


DAYS = np.random.default_rng(0).permutation(200)
DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")
SPELLINGS = [
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%-d %b %Y",
    "%B %-d, %Y",
    "%d-%b-%y",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%S",
    "%Y/%m/%d %H:%M",
]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "serial", "gap"])
def test_a_date_is_no_input_and_the_latest_rows_are_held_out(spelling, tmp_path):
    cells = {"serial": 45292 + DAYS, "gap": DATES.strftime("%d/%m/%Y").where(DAYS != 50, "")}.get(spelling)
    frame = FRAME.assign(seen=DATES.strftime(spelling) if cells is None else cells, heat=DAYS + 0.5)
    config, found = domains(tmp_path, frame)
    assert (inputs(config), config.data.time_column) == (INPUTS, "seen")
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert found.source.held_out[heat.argsort()].tolist() == [False] * 180 + [True] * 20


def test_dates_whose_order_is_in_doubt_are_refused(tmp_path):
    with pytest.raises(InputError, match="may have the day or the month first"):
        domains(tmp_path, FRAME.assign(seen=[f"{1 + n % 11}/{1 + n % 7}/24" for n in range(200)]))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", np.arange(200)),
        ("No.", np.arange(1, 201)),
        ("position", DAYS),
        ("kept", np.sort(np.random.default_rng(0).choice(600, 200, replace=False))),
        ("Row", np.arange(200) % 100),
        ("Nr", np.sort(np.random.default_rng(0).choice(9000, 200, replace=False))),
        ("ticket", np.arange(200) * 10 + 5000),
    ],
)
def test_whatever_numbers_the_rows_is_no_input(name, values, tmp_path, caplog):
    assert inputs(domains(tmp_path, FRAME.sort_values("label").assign(**{name: values}))[0]) == INPUTS
    assert f"{name!r} (row numbers)" in caplog.text


def test_measurements_in_whole_numbers_stay_inputs_and_the_spec_can_insist(tmp_path):
    random = np.random.default_rng(0)
    whole = {
        "hour": np.arange(200) % 24,
        "cycle": np.arange(200) % 100,
        "salary": random.integers(41_000, 44_000, 200),
        "runtime_ms": random.integers(26_000, 54_000, 200),
        "age": random.integers(18, 90, 200),
        "income": random.integers(10**4, 10**5, 200),
    }
    config, _ = domains(tmp_path, FRAME.assign(**whole, day=DAYS), number_columns=("day",))
    assert inputs(config) == {*INPUTS, *whole, "day"}


def trial(values, name, noise=0.05):
    """Return rows whose label follows the values, with a few slips near the threshold."""
    blurred = values + np.random.default_rng(0).normal(0, noise * np.ptp(values), len(values))
    label = np.where(blurred > np.median(values), "cured", "ill")
    return FRAME[["heat"]].assign(**{name: values}, label=label)


@pytest.mark.parametrize(
    ("name", "source", "target", "noise"),
    [
        ("x", 25 * np.arange(200), 25 * (DAYS // 2), 0),
        ("x", 25 * np.arange(200), 25 * np.arange(200), 0),
        ("x", 25 * np.arange(200), 25 * np.arange(200, 400), 0.05),
        ("x", 25 * DAYS, 25 * DAYS, 0),
        ("x", np.arange(200), DAYS // 2, 0),
        ("x", np.arange(200), np.arange(200), 0.05),
        ("x", np.arange(300, 500), np.arange(300, 500), 0),
        ("age", np.arange(200), np.arange(200), 0),
        ("salary", 41_000 + 10 * np.arange(200), 41_000 + 10 * DAYS, 0),
        ("x", 45_000 + DAYS // 2, 52_000 + DAYS // 2, 0),
        ("Unnamed: 3", DAYS % 7, DAYS % 7, 0),
    ],
)
def test_a_measurement_is_an_input_however_it_is_sorted_or_named(name, source, target, noise, tmp_path):
    config, _ = domains(tmp_path, trial(source, name, noise), trial(target, name).drop(columns="label"))
    assert inputs(config) == {"heat", name}


def test_a_count_from_zero_is_a_measurement_if_the_target_has_only_some_of_its_values(tmp_path):
    target = FRAME[["heat"]].head(120).assign(x=np.sort(DAYS[:120]))
    assert inputs(domains(tmp_path, trial(np.arange(200), "x", 0), target)[0]) == {"heat", "x"}


def test_the_size_of_an_engine_is_no_group(tmp_path):
    source, target = (FRAME.assign(engine=size + 200 * (DAYS % 4)) for size in (1200, 1250))
    assert inputs(domains(tmp_path, source, target)[0]) == {*INPUTS, "engine"}


@pytest.mark.parametrize("step", [1, 10])
def test_numbers_that_go_on_in_the_target_are_no_input(step, tmp_path):
    source = FRAME.sort_values("label").assign(ref=5000 + step * np.arange(200))
    assert inputs(domains(tmp_path, source, FRAME.assign(ref=9000 + step * np.arange(200)))[0]) == INPUTS


def test_a_date_and_a_time_of_day_order_the_rows_together(tmp_path):
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS * 17, "min")
    clock = {"Date": moments.strftime("%Y-%m-%d"), "Time": moments.strftime("%H:%M")}
    config, found = domains(tmp_path, FRAME.assign(**clock, heat=DAYS + 0.5))
    assert (inputs(config), config.data.time_column, config.data.id_column) == (
        INPUTS,
        ("Date", "Time"),
        None,
    )
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert found.source.held_out[heat.argsort()].tolist() == [False] * 180 + [True] * 20


BY_CLASS = np.where(FRAME["label"] == "=bad", 4.5, 1.0)
BODIES = 50 + DAYS / 4


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("sample_weight", BY_CLASS, 1.0),
        ("Sample Weight", 0.5 + DAYS / 100, 0.5 + DAYS / 100),
        ("sampleWeights", 1 + DAYS, None),
        ("survey_weight", 10 * BODIES, 10 * BODIES),
        ("weight", BY_CLASS, None),
        ("weight", BY_CLASS, BY_CLASS),
        ("w", 0.5 + DAYS / 50, 1),
    ],
)
def test_sample_weights_are_taken_as_such_and_are_no_input(name, source, target, tmp_path):
    label = "label" if name == "weight" else "state"  # a weight that the target lacks might be the label
    frame = FRAME.assign(**{name: source}).rename(columns={"label": label})
    unlabelled = FRAME.drop(columns="label").assign(**{} if target is None else {name: target})
    config, _ = domains(tmp_path, frame, unlabelled)
    assert (inputs(config), config.data.weight_column, config.data.label_column) == (INPUTS, name, label)


@pytest.mark.parametrize(
    ("name", "values"),
    [("weight", BODIES), ("wt", 0.5 + DAYS / 199), ("sample_weight", BODIES), ("birth_weight", BY_CLASS)],
)
def test_the_weight_of_a_body_stays_an_input(name, values, tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(**{name: values}))
    assert (inputs(config), config.data.weight_column) == ({*INPUTS, name}, None)


@pytest.mark.parametrize("name", ["patient", "Subject ID", "session", "store_id"])
@pytest.mark.parametrize("form", ["{}", "P{:03}"])
def test_groups_that_are_new_in_the_target_are_held_out_whole_and_are_no_input(name, form, tmp_path):
    source, target = (FRAME.assign(**{name: [*map(form.format, DAYS // 10 + n)]}) for n in (0, 20))
    config, found = domains(tmp_path, source.assign(heat=DAYS + 0.5), target)
    assert (inputs(config), config.data.group_column) == (INPUTS, name)
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert set(found.source.held_out[heat.argsort()].reshape(20, 10).sum(axis=1)) == {0, 10}


def test_the_coarsest_groups_are_held_out_and_those_that_the_target_shares_are_inputs(tmp_path):
    source = FRAME.assign(session=DAYS // 5, patient=DAYS // 20, site=DAYS % 4, visits=DAYS // 10)
    target = source.assign(session=DAYS // 5 + 40, patient=DAYS // 20 + 10, visits=DAYS // 10 + 20)
    config, _ = domains(tmp_path, source, target)
    assert (inputs(config), config.data.group_column) == ({*INPUTS, "site", "visits"}, "patient")


def test_groups_that_cannot_be_held_out_are_only_left_out(tmp_path):
    config, _ = domains(tmp_path, FRAME.assign(patient=DAYS % 2), FRAME.assign(patient=2))
    assert (inputs(config), config.data.group_column) == (INPUTS, None)


def test_several_columns_of_flags_for_labels_are_refused_by_name(tmp_path):
    rows = FRAME.drop(columns="label")
    with pytest.raises(InputError, match=r"'bent', 'rusty' all labels.*multi-label"):
        domains(tmp_path, rows.assign(rusty=DAYS % 2, bent=DAYS // 100), rows)


def test_a_counter_in_a_frame_is_no_input_either(tmp_path):
    config = replace(domains(tmp_path, FRAME)[0], model=ModelConfig("mlp", (1,)))
    frame = FRAME.sort_values("label", ignore_index=True)
    assert same_weights(train(config, source=frame.reset_index()), train(config, source=frame))


@pytest.mark.parametrize("in_target", [{}, {"outcome": ""}, {"outcome": "?"}])
def test_a_copy_of_the_label_is_left_out_and_named(in_target, tmp_path, caplog):
    source = FRAME.assign(outcome=FRAME["label"].map({"=bad": "scrap", "-1": "ship"}))
    assert inputs(domains(tmp_path, source, FRAME.assign(**in_target))[0]) == INPUTS
    assert "'outcome' (a copy of the label)" in caplog.text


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


def test_a_date_without_separators_is_known_by_its_name(tmp_path):
    config, found = domains(tmp_path, FRAME.assign(date=DATES.strftime("%d%m%Y"), heat=DAYS + 0.5))
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert inputs(config) == INPUTS and found.source.held_out[heat.argsort()][180:].all()


def test_lists_of_words_in_parquet_are_categories(tmp_path):
    FRAME.assign(tags=[["u"], ["u", "v"]] * 100, more=[{"a": 1}] * 200).to_parquet(
        path := tmp_path / "t.parquet"
    )
    model = train(Config("source_only", DataConfig(str(path)), ModelConfig("mlp", (1,)), TrainConfig(2)))
    assert inputs(model.config) == {*INPUTS, "tags", "more"}


def test_no_row_of_a_small_batch_is_taken_for_a_total_or_sways_another(tmp_path):
    frame = FRAME.assign(line=np.resize(["Poor", "Average", "New York"], 200), side=["u", "v"] * 100)
    model = train(domains(tmp_path, frame)[0])
    batch = frame[:4].assign(line=["Poor", "New York", "Poor", "Average"], side=["u", "v", "u", ""])
    sums = frame[:4].assign(**dict.fromkeys(frame.select_dtypes("number"), (0, 0, 1, 1)))
    for rows in (batch, sums):
        alone = np.concatenate([model.probabilities(rows[n : n + 1]) for n in range(4)])
        assert np.allclose(model.probabilities(rows), alone, atol=1e-6)
    typed = frame[:1].assign(heat="1.113", unused="1,2")
    assert np.array_equal(model.probabilities(typed), model.probabilities(frame[:1].assign(heat=1.113)))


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


def test_the_id_column_matches_however_it_is_spelt_and_may_not_be_missing(tmp_path):
    keys = [f"P{n}" for n in range(200)]
    config, _ = domains(
        tmp_path, FRAME.assign(pump_id=keys), FRAME.assign(**{"Pump Id": keys}), id_column="pump_id"
    )
    model = train(config)
    assert model.predict(tmp_path / "target.csv")["id"].tolist() == keys
    for attempt in (
        lambda: model.predict(FRAME),
        lambda: domains(tmp_path, FRAME.assign(pump_id=keys), FRAME, id_column="pump_id"),
    ):
        with pytest.raises(InputError, match="no column 'pump_id'"):
            attempt()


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


def test_repeated_rows_count_once_and_stay_on_one_side(tmp_path):
    frame = pd.concat([FRAME] * 3, ignore_index=True).assign(batch=np.arange(600) // 20 * 1.5)
    for keys in ({"ignore_columns": ("batch",)}, {"group_column": "batch"}):
        config, found = domains(
            tmp_path,
            pd.concat([frame[:450], readings(50, 9).assign(batch=np.arange(50) + 0.1)]),
            frame,
            **keys,
        )
        open_array = ArrayStore(tmp_path / "store").open
        source = open_array(found.source.digest)
        trained, validated = (
            [row.tobytes() for row in source[x]]
            for x in (found.source.training_rows, found.source.validation_rows)
        )
        assert len(set(validated)) == len(validated) > 0 and not set(validated) & set(trained)
        scored = open_array(found.target.digest)[scored_rows(config, found, open_array)]
        assert len(np.unique(scored, axis=0)) == len(scored) == 128


def test_what_predict_writes_is_read_back_and_parquet_holds_it_exactly(tmp_path):
    frame = FRAME.replace({"=bad": "+ve", "-1": "-ve"})
    model = train(domains(tmp_path, frame)[0])
    expected = model.predict(frame)
    written = predict(model, frame, tmp_path / "p.csv")
    assert set(pd.read_csv(written)["label"]) == {"'+ve", "'-ve"}
    assert read_sheet(written).column("label").tolist() == expected["label"].tolist()
    pd.testing.assert_frame_equal(pd.read_parquet(predict(model, frame, tmp_path / "p.parquet")), expected)


def test_an_answer_keeps_the_frames_index(table_model):
    frame = FRAME.sample(frac=0.5, random_state=0)
    for predictor in (table_model, Served(table_model)):
        assert (frame.assign(guess=predictor.predict(frame)["label"]).eval("guess == label")).mean() > 0.9
    totalled = pd.concat([frame, frame.sum(numeric_only=True).to_frame("Total").T])
    assert table_model.predict(totalled).index.tolist() == frame.index.tolist()


@pytest.fixture(scope="module")
def three_ways(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    frame = FRAME.assign(worn=np.where(DAYS % 2, "Yes", "No"), code=["01", "02"] * 100)
    model = train(domains(folder, frame.assign(heat=frame["heat"].map("{} °C".format)))[0])
    return frame.drop(columns="label"), model, onnxruntime.InferenceSession(export(model, folder / "m.onnx"))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 199), min_size=1, max_size=12), st.randoms(use_true_random=True))
def test_predict_onnx_and_the_served_model_agree_whatever_the_batch(three_ways, rows, random):
    frame, model, session = three_ways
    expected, batch = model.probabilities(frame)[rows], frame.iloc[rows]
    spellings = {"Yes": ["true", "1", "YES "], "No": ["False", "0.0"], "01": ["1", "01"], "North": ["north"]}
    for name in ("worn", "code", "line"):
        batch = batch.assign(**{name: [random.choice(spellings.get(x, [x])) for x in batch[name]]})
    assert np.allclose(model.probabilities(batch), expected, atol=1e-5)
    assert np.allclose(Served(model).predict(batch)["confidence"], expected.max(axis=1), atol=1e-5)
    found = session.run(["probabilities"], {x.name: batch[x.name].to_numpy() for x in session.get_inputs()})[
        0
    ]
    assert np.allclose(found, expected, atol=1e-5)
