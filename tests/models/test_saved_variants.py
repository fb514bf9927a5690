"""The same samples, saved in other ways, give the same model and the same answers."""

import csv

import numpy as np
import pandas as pd
import pytest

import shiftune
from homes import search_here
from shiftune import InputError, Predictor
from shiftune.selection.label_files import label_form
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import Column
from shiftune_models.data.label_files import read_labels
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.inputs.tables.contents import Sheets
from shiftune_models.inputs.tables.encoding import encode_rows, fit_columns
from shiftune_models.io.sheets import frame_sheet, read_sheet
from shiftune_models.io.spellings import usual_spellings
from shiftune_models.tasks.classification.task import Classification

FILLER = ["the", "kettle", "lid", "box", "came", "with", "this", "café", "one", "last", "week"]


def pumps(seed):
    random = np.random.default_rng(seed)
    is_faulty = random.integers(0, 2, 90)
    return pd.DataFrame(
        {
            "heat": (random.normal(20, 1, 90) + 3 * is_faulty).round(2),
            "load": random.integers(100, 900, 90),
            "unit": random.choice(["mW", "MW", "kW"], 90),
            "label": np.where(is_faulty, "faulty", "sound"),
        }
    )


def reviews(seed):
    random = np.random.default_rng(seed)
    labels = random.choice(["good", "bad"], 90)
    ends = {"good": 'works "very" well', "bad": "broke, at once"}
    return pd.DataFrame(
        {"label": labels, "text": [f"{' '.join(random.choice(FILLER, 7))} {ends[x]}" for x in labels]}
    )


WAYS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "headless.csv": lambda frame, path: frame.to_csv(path, index=False, header=False),
    "headless.data": lambda frame, path: frame.to_csv(path, index=False, header=False, sep=" "),
    "aligned.txt": lambda frame, path: path.write_text(frame.to_string(index=False)),
    "raw.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", quoting=csv.QUOTE_NONE),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def saved(frame, folder, role, way):
    WAYS[way](frame, folder / f"{role}-{way}")
    return str(folder / f"{role}-{way}")


def searched(make, method, source_way, target_way, folder):
    source = saved(make(0), folder, "old", source_way)
    target = saved(make(1).drop(columns="label"), folder, "new", target_way)
    spec = {
        "name": folder.name,
        "method": method,
        "data": {"source": source, "target": target},
        "model": {"backbone": "tfidf"} if method == "tfidf" else {},
        "train": {"steps": 20},
        "search": {"trials": 1, "baselines": 0},
    }
    assert "The source has 90 " in shiftune.init(source, target)
    search_here(spec)
    return Predictor.load(shiftune.pull(folder.name, folder / "model")), target


@pytest.mark.parametrize(
    ("make", "method", "ways"),
    [
        (pumps, "linear", [("headless.data", "headless.csv"), ("aligned.txt", "headless.data")]),
        (reviews, "tfidf", [("headless.csv", "headless.csv"), ("raw.txt", "t.xlsx")]),
    ],
)
def test_init_search_predict_and_evaluate_agree(make, method, ways, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    clean, target = searched(make, method, "t.csv", "t.csv", folder)
    expected = clean.probabilities(target)
    assert shiftune.evaluate(clean, make(1)).accuracy > 0.85
    assert np.array_equal(clean.probabilities(saved(make(1), folder, "all", "headless.csv")), expected)
    for source_way, target_way in ways:
        folder = tmp_path_factory.mktemp("other")
        model, target = searched(make, method, source_way, target_way, folder)
        assert np.allclose(model.probabilities(target), expected, atol=1e-5)
        assert np.allclose(
            model.probabilities(saved(make(1)[:1], folder, "one", "headless.csv")), expected[:1], atol=1e-5
        )
        answers = saved(make(1), folder, "answers", source_way)
        assert shiftune.evaluate(model, answers).accuracy == shiftune.evaluate(clean, make(1)).accuracy


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("is_amount", [False, True])
def test_the_label_is_the_column_that_a_target_without_a_header_lacks(place, is_amount, tmp_path):
    inputs = ["heat", "load", "unit"]
    source = pumps(0).assign(**{"label": pumps(2)["heat"] / 40} if is_amount else {})
    source = source[[*inputs[:place], "label", *inputs[place:]]]
    target = pumps(1)[inputs].assign(heat=pumps(1)["heat"] + 2)
    paths = saved(source, tmp_path, "old", "headless.csv"), saved(target, tmp_path, "new", "headless.csv")
    opened = open_domains(DataConfig(*paths, decimal=""))
    assert opened["source"].labels() == source["label"].astype(str).tolist()
    assert [*opened["target"].sheet.cells] == [f"column_{n + 1}" for n in range(4) if n != place]


@pytest.mark.parametrize("form", ["order {} came late", "well, number {} broke at last"])
def test_a_target_may_be_bare_lines_of_text(form, tmp_path):
    texts = [form.format(n).replace("," * (n % 2), "") for n in range(30)]
    (tmp_path / "new.csv").write_text("\n".join(texts))
    data = DataConfig(label_column="label", text_column="text", header=("label", "text"))
    assert open_samples(tmp_path / "new.csv", "target", data).texts == texts


@pytest.mark.parametrize("source_way", ["t.csv", "headless.csv"])
@pytest.mark.parametrize("has_ids", [False, True])
def test_row_numbers_in_a_target_without_a_header_shift_no_column(source_way, has_ids, tmp_path):
    source = saved(pumps(0).reset_index() if has_ids else pumps(0), tmp_path, "old", source_way)
    target = pumps(1) if has_ids else pumps(1).drop(columns="label")
    target.to_csv(tmp_path / "new.csv", header=False)
    opened = open_domains(DataConfig(source, str(tmp_path / "new.csv"), decimal=""))
    heat = opened["source"].sheet.cells.columns[int(has_ids)]
    for samples in (opened["target"], open_samples(tmp_path / "new.csv", "input", opened.data)):
        assert samples.sheet.column(heat).astype(float).tolist() == target["heat"].tolist()


def test_a_source_without_a_header_takes_the_targets_names(tmp_path):
    target = saved(pumps(1).drop(columns="label"), tmp_path, "new", "t.csv")
    opened = open_domains(DataConfig(saved(pumps(0), tmp_path, "old", "headless.csv"), target, decimal=""))
    assert list(opened["source"].sheet.cells) == list(pumps(0))
    narrow = saved(pumps(1)[["heat", "load"]], tmp_path, "narrow", "headless.csv")
    with pytest.raises(InputError, match="has no header, and its 2 columns do not match the source's 4"):
        open_domains(DataConfig(saved(pumps(0), tmp_path, "old", "t.csv"), narrow))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"mW": 50, "MW": 40, "mw": 1}, {"mW": 51, "MW": 40}),
        ({"mW": 500, "MW": 3}, None),
        ({"5 mPa": 9, "5 MPa": 8}, None),
        ({"Co": 30, "CO": 20, "Mbps": 9, "MBps": 8}, None),
        ({"AA": 30, "Aa": 20, "aa": 10}, None),
        ({"Type A": 30, "Type a": 20}, None),
        ({"NY": 50, "ny": 20, "TX": 30, "tx": 9}, {"NY": 70, "TX": 39}),
        ({"CO": 300, "Co": 2}, {"CO": 302}),
        ({"Yes": 30, "yes": 25, "No": 9, "NO": 8}, {"Yes": 55, "No": 17}),
        ({"M": 30, "m": 25, "F": 9, "f": 8}, {"M": 55, "F": 17}),
        ({"OK": 30, "ok": 25, "NG": 9, "ng": 8}, {"OK": 55, "NG": 17}),
        ({"iPhone": 30, "iphone": 25, "North": 9, "north": 8}, {"iPhone": 55, "North": 17}),
    ],
)
def test_case_keeps_symbols_apart_and_not_words_or_slips(counts, expected):
    assert usual_spellings(counts) == (expected or counts)


def sheet_of(folder, **columns):
    return frame_sheet(pd.DataFrame(columns), folder / "t.csv")


def test_megawatts_are_no_milliwatts_except_to_a_model_that_merged_them(tmp_path):
    columns = fit_columns(Sheets([sheet_of(tmp_path, unit=["mW", "kW"] * 9, label=1)], [], []), DataConfig())
    new = sheet_of(tmp_path, unit=["mW", "MW", "KW"])
    assert encode_rows(new, columns, ".").tolist() == [[0, 1], [0, 0], [1, 0]]
    assert encode_rows(new, [Column("unit", categories=("kW", "mW"))], ".").tolist() == [
        [0, 1],
        [0, 1],
        [1, 0],
    ]


def test_a_unit_beside_a_number_or_in_a_name_keeps_its_prefix(tmp_path):
    cells = [f"{n} mJ" for n in range(30)]
    columns = fit_columns(Sheets([sheet_of(tmp_path, work=cells, label=1)], [], []), DataConfig())
    with pytest.raises(InputError, match="'3 MJ' is not in mJ"):
        encode_rows(sheet_of(tmp_path, work=["3 MJ"]), columns, ".")
    assert encode_rows(sheet_of(tmp_path, work=["3 MJ"]), [Column("work", unit="mj")], ".").tolist() == [[3]]
    both = sheet_of(tmp_path, power_mW=[1], power_MW=[2], t=[3], T=[4])
    assert [both.column(name).item() for name in ("power_mW", "power_MW", "t", "T")] == [1, 2, 3, 4]
    assert sheet_of(tmp_path, power_MW=[2]).find("power_mW") is None


def test_a_column_does_not_stand_in_for_one_that_differs_in_case(tmp_path):
    source = pumps(0).rename(columns={"heat": "T", "load": "t"})
    paths = saved(source, tmp_path, "old", "t.csv"), saved(source[["t", "unit"]], tmp_path, "new", "t.csv")
    opened = open_domains(DataConfig(*paths, decimal=""), drafting=True)
    assert opened.data.ignore_columns == ("T",)
    for samples in (opened["target"], open_samples(paths[1], "input", opened.data)):
        assert [samples.sheet.find(name) for name in ("t", "T", "UNIT")] == ["t", None, "unit"]


IDS = ["=B", "'=B", "''=B", "-5", "'-5", "@x", "'tis"]


@pytest.mark.parametrize("way", ["t.csv", "t.xlsx"])
def test_ids_and_labels_keep_their_apostrophes(way, tmp_path):
    frame = pd.DataFrame({"key": IDS, "n": 1})
    frame = frame if way == "t.csv" else frame[1:]  # a workbook holds =B as a formula
    assert read_sheet(tmp_path / saved(frame, tmp_path, "new", way)).column("key").tolist() == [*frame["key"]]
    task, labels = Classification(("=a", "'=a")), dict(enumerate([0, 1, 1, 0, 0, 1, 0]))
    rows = [(IDS[row], task.classes[label]) for row, label in labels.items()]
    form = label_form([], rows)
    assert not any(cell[0] in "=@" for row in csv.reader(form.splitlines()) for cell in row)
    for text in (form, "id,label\n" + "".join(f"{name},{label}\n" for name, label in rows)):
        (tmp_path / "labels.csv").write_text(text)
        assert read_labels(tmp_path / "labels.csv", IDS, task, True) == labels
