"""Several labels a sample are read alike in every form, and told apart from classes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array

import shiftune
from label_toys import NAMES, cells, faults, names_in
from shiftune.specs.spec import load_spec
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.opening import open_domains, open_samples, with_labels
from shiftune_models.tasks import fit_task, guess_task
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.training.preparation import prepare_data
from toys import opened_for

TABLE, FLAGS = faults(60, 0)
COLUMNS = pd.DataFrame(FLAGS, columns=NAMES)
ONE_HOT = np.eye(3, dtype=int)[np.arange(60) % 3]


def written(table, path):
    writers = {
        ".csv": lambda: table.to_csv(path, index=False),
        ".parquet": lambda: table.to_parquet(path),
        ".jsonl": lambda: table.to_json(path, orient="records", lines=True),
        ".xlsx": lambda: table.to_excel(path, index=False),
    }
    writers[path.suffix]()
    return str(path)


def read(source, target=None, **keys):
    """Return the task that the source's labels are found to call for, and those labels."""
    opened = open_domains(DataConfig(str(source), str(target or source), **keys))
    typed = opened["source"].typed_labels()
    task = fit_task(typed, "source", opened.data)
    return task, task.labels.encode(typed)


def prepared(folder, source, target=TABLE, suffix=".csv", **keys):
    """Return all that a model is made from: its columns, its task, and hashes of its samples and labels."""
    places = written(source, folder / f"s{suffix}"), written(target, folder / "t.csv")
    opened, model = opened_for(DataConfig(*places, **keys))
    found, model, _ = prepare_data(opened, opened.data, model, ArrayStore(folder / "store"))
    return model.columns, found.domains.labelled.task, found.hashes()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    found = prepared(tmp_path_factory.mktemp("cells"), TABLE.assign(label=cells(FLAGS)))
    assert [column.name for column in found[0]] == list(TABLE) and found[1].classes == NAMES
    return found


def carelessly(row, names):
    return " ; ".join(names[::-1]).upper() + ";" * bool(names) if row % 5 == 0 else ";".join(names)


@pytest.mark.parametrize(
    ("labels", "suffix"),
    [
        *((cells(FLAGS, separator), ".csv") for separator in ("|", ",", ", ", "; ")),
        ([text or "None" for text in cells(FLAGS)], ".csv"),
        ([text or None for text in cells(FLAGS)], ".parquet"),
        ([carelessly(*each) for each in enumerate(names_in(FLAGS))], ".xlsx"),
        *(([*map(write, names_in(FLAGS))], ".csv") for write in (json.dumps, str, np.array, set, tuple)),
        *((names_in(FLAGS), suffix) for suffix in (".parquet", ".jsonl")),
    ],
)
def test_each_way_to_list_them_in_a_cell_gives_the_same_data(labels, suffix, expected, tmp_path):
    assert prepared(tmp_path, TABLE.assign(label=labels), suffix=suffix) == expected


@pytest.mark.parametrize("pair", [(0, 1), (0.0, 1.0), (False, True), ("no", "Yes"), ("", "x")])
def test_columns_of_flags_give_the_same_data(pair, expected, tmp_path):
    columns = COLUMNS.map(pair.__getitem__).iloc[:, ::-1]
    assert prepared(tmp_path, TABLE.join(columns)) == expected


def test_no_form_of_the_labels_becomes_an_input_even_if_the_target_has_it(expected, tmp_path):
    both = TABLE.join(COLUMNS).assign(label=cells(FLAGS))
    for stated in (None, NAMES):
        assert prepared(tmp_path, both, both, label_column=stated) == expected
    assert prepared(tmp_path, both, both.assign(bent="secret"), label_column=NAMES) == expected
    with pytest.raises(InputError, match=r"If 'bent', .* are all labels"):
        prepared(tmp_path, TABLE.join(COLUMNS), TABLE.join(COLUMNS))


def test_init_says_what_it_found_and_its_spec_reads_the_same(tmp_path):
    places = written(TABLE.join(COLUMNS), tmp_path / "s.csv"), written(TABLE, tmp_path / "t.csv")
    text = shiftune.init(*places, output=tmp_path / "spec.yaml")
    assert f"multi-label: its 3 labels ('bent', 'leaking', 'worn out') have {FLAGS.sum(0).min()} to" in text
    data = load_spec(tmp_path / "spec.yaml")
    assert (data.task, data.data.to_config().label_column) == ("multilabel", NAMES)
    assert shiftune.init(*places, label_column=NAMES[:2]).count('["bent", "leaking"]') == 1


@pytest.mark.parametrize(
    "names",
    [
        ["Smith, John", "Smith, Jane", "Doe, John"],
        ["Cancer, lung", "Cancer, skin", "Cancer", "Healthy"],
        ["shirt", "shirt|red", "shoe|red", "shoe|blue", "shirt|blue"],
        ["1", "1,5", "2", "2,5", "5"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
        ["(0, 10)", "(10, 20)", "(20, inf)"],
        ["[0.0, 0.5]", "[0.5, 1.0]"],
        [",", ".", ";", "O"],
        ["[other]", "cat", "dog"],
        ["none", "mild", "severe", ""],
    ],
)
def test_a_separator_in_a_name_makes_no_list(names):
    assert guess_task(TypedLabels(names * 30, Path())) is None


@pytest.mark.parametrize(
    ("texts", "classes"),
    [
        (["cat", "dog", "cat;dog"], ("cat", "dog")),
        (["Home, Garden;Toys", "Toys", "Home, Garden", "Toys;Books"], ("Books", "Home, Garden", "Toys")),
        (["cat", "cat;asleep"], ("asleep", "cat")),
        (["0", "1", "2", "0,1", "1,2"], ("0", "1", "2")),
        (["[0, 10]", "[2]", "[]"], ("0", "2", "10")),
        (["[1, 0, 1]", "[0, 1, 0]"], ("0", "1", "2")),
        (['["a;b", "c"]', '["c"]'], ("a;b", "c")),
    ],
)
def test_lists_are_recognised_and_read_back_as_they_are_written(texts, classes):
    typed = TypedLabels(texts, Path())
    task = fit_task(typed, "source", DataConfig(task=guess_task(typed)))
    assert (task.name, task.labels.classes) == ("multilabel", classes)
    for flags in task.labels.encode(typed).tolist():
        assert task.labels.read(task.labels.write(flags), "labels.csv") == flags


@pytest.mark.parametrize("separator", [" ", "+", "/", "_", " & ", " and "])
def test_names_that_may_join_others_need_the_task_to_be_stated(separator):
    typed = TypedLabels(["a", "b", "c", f"a{separator}b", f"c{separator}a"], Path())
    with pytest.raises(InputError, match=r"task: multilabel.*task: classification"):
        fit_task(typed, "source", DataConfig())
    assert len(fit_task(typed, "source", DataConfig(task="classification")).classes) == 5
    if separator == " ":
        task = fit_task(typed, "source", DataConfig(task="multilabel"))
        assert task.labels.encode(typed)[3:].tolist() == [[1, 1, 0], [1, 0, 1]]


def test_one_hot_labels_are_classes(tmp_path):
    source = written(TABLE.join(pd.DataFrame(ONE_HOT, columns=NAMES)), tmp_path / "s.csv")
    np.savez(tmp_path / "s.npz", x=TABLE, y=ONE_HOT)
    for task, labels in (read(source, written(TABLE, tmp_path / "t.csv")), read(tmp_path / "s.npz")):
        assert (task.name, labels.tolist()) == ("classification", ONE_HOT.argmax(1).tolist())


def test_an_empty_cell_is_not_labelled_where_others_say_none(tmp_path, caplog):
    texts = ["", "?", *(text or "none" for text in cells(FLAGS)[2:])]
    assert read(written(TABLE.assign(label=texts), tmp_path / "a.csv"))[1].tolist() == FLAGS[2:].tolist()
    gapped = TABLE.join(COLUMNS.assign(bent=COLUMNS["bent"].where(COLUMNS.index > 1)))
    assert read(written(gapped, tmp_path / "b.csv"), label_column=NAMES)[1].tolist() == FLAGS[2:].tolist()
    assert caplog.text.count("2 of 60 rows have no label, and are left out") == 2


def test_a_half_done_sheet_is_not_taken_for_samples_without_labels(tmp_path):
    task, _ = read(written(TABLE.assign(label=cells(FLAGS)), tmp_path / "s.csv"))
    data = DataConfig(task="multilabel")
    half_done = written(TABLE.assign(label=["bent"] * 10 + [""] * 50), tmp_path / "a.csv")
    with pytest.raises(InputError, match="50 of 60 rows have an empty label"):
        with_labels(open_samples(half_done, "evaluation", data), data, task)


def test_a_row_without_labels_keeps_its_weight(tmp_path):
    source = written(TABLE.assign(label=cells(FLAGS), sample_weight=np.arange(60) + 1), tmp_path / "s.csv")
    assert open_domains(DataConfig(source, source))["source"].weights().tolist() == [*range(1, 61)]


def test_what_is_no_flag_is_named(tmp_path):
    source = written(TABLE.join(COLUMNS.assign(bent=[0, -1] * 30)), tmp_path / "s.csv")
    with pytest.raises(InputError, match="row 3, column 'bent': '-1' is no flag"):
        read(source, label_column=NAMES)
    outputs = written(TABLE.assign(label=TABLE.iloc[:, :2].to_numpy().tolist()), tmp_path / "a.csv")
    with pytest.raises(InputError, match="lists of measurements"):
        read(outputs)


class Items(list):
    classes = NAMES


@pytest.mark.parametrize(
    ("given", "classes"),
    [
        *(((TABLE.to_numpy(), y), ("0", "1", "2")) for y in (FLAGS, FLAGS > 0, csr_array(FLAGS))),
        ((TABLE, torch.tensor(FLAGS).float()), ("0", "1", "2")),
        ((TABLE, [np.flatnonzero(row).tolist() for row in FLAGS]), ("0", "1", "2")),
        *(((x, y), NAMES) for x in (TABLE, TABLE.to_numpy()) for y in (COLUMNS, cells(FLAGS))),
        ((TABLE.to_numpy(), [*map(set, names_in(FLAGS))]), NAMES),
        (TABLE.assign(label=names_in(FLAGS)), NAMES),
        (Items(zip(TABLE.to_numpy(), torch.tensor(FLAGS).float(), strict=True)), NAMES),
        (Items(zip(TABLE.to_numpy(), map(np.flatnonzero, FLAGS), strict=True)), NAMES),
        ([{"text": f"part {n} is here", "labels": x} for n, x in enumerate(names_in(FLAGS))], NAMES),
    ],
    ids=lambda value: type(value[1]).__name__ if isinstance(value, tuple) else type(value).__name__,
)
def test_labels_in_memory(given, classes, tmp_path):
    task, labels = read(save_data(given, "source", tmp_path))
    assert (task.classes, labels.tolist()) == (classes, FLAGS.tolist())


def test_texts_images_and_series_take_both_forms(tmp_path):
    paths = [f"{number}.png" for number in range(60)]
    for path in paths:
        Image.new("L", (8, 8)).save(tmp_path / path)
    texts = [f"the part with the number {number} was sent back" for number in range(60)]
    for inputs in (pd.DataFrame({"path": paths}), pd.DataFrame({"text": texts})):
        for table in (inputs.join(COLUMNS), inputs.assign(label=cells(FLAGS))):
            task, labels = read(written(table, tmp_path / "s.csv"))
            assert (task.classes, labels.tolist()) == (NAMES, FLAGS.tolist())

    moments = faults(480, 0)[0]
    long = np.repeat(FLAGS, 8, axis=0)
    for table in (moments.join(pd.DataFrame(long, columns=NAMES)), moments.assign(label=cells(long))):
        places = written(table, tmp_path / "s.csv"), written(moments, tmp_path / "t.csv")
        assert read(*places, window=8, stride=8)[1].tolist() == FLAGS.tolist()
        assert opened_for(DataConfig(*places, window=8))[1].input_shape == (6, 8)
