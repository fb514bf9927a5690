from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from shiftune_models import InputError, Predictor, evaluate, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import Column
from shiftune_models.data.batches import BatchStream
from shiftune_models.data.splits import grouped_mask
from shiftune_models.inputs.opening import open_samples
from shiftune_models.inputs.tables.encoding import encode_rows
from shiftune_models.io.sheets import frame_sheet, read_sheet
from shiftune_models.tasks import fit_task
from shiftune_models.tasks.strata import round_robin
from toys import blobs, config_for, opened_for, readings, same_weights, shapes


def read(path, **keys):
    opened, model = opened_for(DataConfig(str(path), **keys))
    return np.concatenate(list(opened["source"].chunks(model))).tolist(), opened["source"].labels()


def classes_of(samples):
    return fit_task(samples.typed_labels(), "source", DataConfig()).labels.classes


def written(folder, text):
    (folder / "t.csv").write_text(text)
    return folder / "t.csv"


def untidy(frame, path):
    text = frame.rename(columns=lambda name: f" {name.upper()} ").to_csv(sep=";", index=False)
    path.write_text("\n" + text.replace("\n", "\n\n;;;;\n"), "utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.tsv", lambda frame, path: frame.to_csv(path, sep="\t", index=False)),
        ("t.csv", lambda frame, path: frame.to_csv(path, na_rep="N/A")),
        ("t.csv", lambda frame, path: frame.iloc[:, ::-1].to_csv(path, sep="|", index=False)),
        ("t.csv", lambda frame, path: frame.to_csv(path, quoting=1, index=False)),
        ("T.CSV", untidy),
        ("t.parquet", lambda frame, path: frame.astype({"line": "category"}).to_parquet(path)),
        ("t.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(name, write, tmp_path):
    frame = readings(40, 0).replace("=bad", "007")
    frame.to_csv(tmp_path / "clean.csv", index=False)
    write(frame, tmp_path / name)
    assert read(tmp_path / name) == read(tmp_path / "clean.csv")
    assert read(tmp_path / name)[1] == frame["label"].tolist()


def test_numbers_gaps_and_categories_are_encoded_as_by_hand(tmp_path):
    text = "Size, cm;kind;label\n1,5;Oak;NA\n;oak ;1.0\n5,5;fir;1\n"
    values, labels = read(written(tmp_path, text), decimal=",")
    assert values == [[0, 1, -1, 0], [0, 1, 0, 1], [1, 0, 1, 0]]
    assert labels == ["NA", "1.0", "1"]  # beside one other label, NA is a class


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,label\n1,x\n2,y\n3o,x\n", r"row 4, column 'a': '3o' is not a finite number"),
        ("heat,Heat,label\n1,1,x\n", "two columns named"),
        ("a,b\n1,x\n", "data.label_column"),
        ("label,a,b\nx,1,2\ny,3\n", "line 3: it has 2 cells"),
        ('a,label\n1,"x\n2,y\n', "unexpected end"),
        ("a,label\n", "no rows"),
        ("", "no rows"),
        ("a,label\n" + "1,x\n" * 19_999 + "1,5,x\n", "line 20001"),
        ("a,label\n" + "".join(f"text {n},x\n" for n in range(40)), "no column to learn from"),
        ("c," * 5000 + "label\n", "4,000 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_table_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=rf"(?s)t\.csv.*{message}"):
        read(written(tmp_path, text))


@pytest.mark.parametrize("labels", [np.arange(300) * 7, np.arange(40) / 7])
def test_numbers_that_measure_something_are_no_classes(labels, tmp_path):
    np.savez(tmp_path / "prices.npz", x=labels[:, None], y=labels)
    pd.DataFrame({"a": labels, "label": labels}).to_csv(tmp_path / "prices.csv", index=False)
    for file in tmp_path.glob("prices.*"):
        with pytest.raises(InputError, match="labels for regression"):
            classes_of(open_samples(file, "source"))


def test_categories_match_by_value():
    def flags(cells):
        sheet = frame_sheet(pd.DataFrame({"code": cells}), Path("t.csv"))
        return encode_rows(sheet, [Column("code", categories=("01", "02", "NA"))], ".").tolist()

    assert flags([1.0, 2.0, np.nan]) == flags(["True", "2", ""]) == np.eye(3).tolist()
    assert flags(["other"]) == [[0, 0, 0]]


def test_a_named_index_is_a_column_on_every_page(tmp_path):
    pd.DataFrame({"a": 0.0}, pd.RangeIndex(5000, 30_000, name="key")).to_parquet(tmp_path / "t.parquet")
    assert read_sheet(tmp_path / "t.parquet").column("key").tolist() == list(range(5000, 30_000))


@pytest.mark.parametrize(
    ("data", "message"),
    [((np.ones((2, 9, 9)), [None, None]), "no label in any row"), (np.ones((9, 9, 3)), "one image")],
)
def test_bad_data_in_memory_is_refused(data, message, teacher):
    with pytest.raises(InputError, match=message):
        evaluate(teacher, data)


def test_labels_left_in_the_target_change_nothing(tables, table_model, tmp_path):
    target = pd.read_csv(tables["target"], dtype=str).sort_values("label")
    target.assign(label=["", "nonsense"] * 150).to_csv(tmp_path / "t.csv", index=False)
    other = train(config_for("dann", tables | {"target": str(tmp_path / "t.csv")}, steps=60), device="cpu")
    assert same_weights(other, table_model)


def test_a_stored_model_matches_columns_by_name(tables, table_model, tmp_path):
    table_model.save(tmp_path / "model")
    model, frame = Predictor.load(tmp_path / "model"), readings(300, 2, True)
    shuffled = frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra="x")
    assert np.array_equal(model.probabilities(shuffled), table_model.probabilities(tables["test"]))
    assert evaluate(model, frame).accuracy == (model.predict(frame)["label"] == frame["label"]).mean() > 0.9
    with pytest.raises(InputError, match="input data has no column 'heat'"):
        model.predict(frame.drop(columns="heat"))


def test_columns_that_are_kept_out_reach_no_input(tmp_path):
    frame = readings(40, 0)
    frame.to_csv(tmp_path / "clean.csv", index=False)
    frame.assign(key=range(40), leak=frame["label"]).to_csv(tmp_path / "t.csv", index=False)
    assert read(tmp_path / "t.csv", id_column="KEY", ignore_columns=("leak",)) == read(tmp_path / "clean.csv")
    with pytest.raises(InputError, match="no column 'laek'"):
        read(tmp_path / "t.csv", ignore_columns=("laek",))


def test_a_group_stays_on_one_side_of_the_split():
    groups, labels = np.arange(300) // 10, np.arange(300) // 100
    held_out = grouped_mask(labels, list(map(str, groups)), None, 0.1)
    assert not set(groups[held_out]) & set(groups[~held_out])
    assert set(labels[held_out]) == set(labels[~held_out]) == {0, 1, 2}


def test_balanced_sampling_draws_each_class_equally_and_every_row_in_time():
    labels, rows = (np.arange(510) < 10).astype(int), np.arange(510)
    stream = BatchStream(rows[:, None], rows, 51, (0,), torch.device("cpu"), labels, strata=labels)
    assert torch.cat([stream.labels(step) for step in range(300)]).float().mean() == 0.5
    assert len(torch.cat([stream.rows_at(step) for step in range(300)]).unique()) == 510


def test_rows_can_be_taken_a_class_at_a_time():
    assert round_robin(np.array([1, 1, 1, 0, 2, 0])).tolist() == [3, 0, 4, 5, 1, 2]


@pytest.mark.parametrize("make", [blobs, shapes])
def test_arrays_datasets_and_npy_files_train_the_same_model(make, images, vectors, tmp_path):
    data = images if make is shapes else vectors
    config, (x, y) = config_for("dann", data, steps=3), np.load(data["source"]).values()
    np.save(tmp_path / "target.npy", np.load(data["target"])["x"])
    expected = train(config, device="cpu")
    for source in ((x, y), torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))):
        found = train(config, source=source, target=tmp_path / "target.npy", device="cpu")
        assert same_weights(found, expected)
