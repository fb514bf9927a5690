"""A table as people really save it gives the clean table's result."""

import gzip
import re
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.io.numbers import parse_numbers
from shiftune_models.io.sheets import read_sheet
from shiftune_models.tasks import fit_task
from toys import opened_for


def parts(count=60, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "heat": random.normal(20, 9, count).round(2),
            "price": random.integers(500, 3_000_000, count),
            "share": random.integers(20, 30, count),
            "line": random.choice(["Nörth", "south", "crème"], count),
            "sealed": random.integers(2, size=count),
            "worn": random.choice(["true", "false"], count),
            "label": random.choice(["good", "bad"], count),
        }
    )


def read(path, **keys):
    opened, model = opened_for(DataConfig(str(path), **{"decimal": "", **keys}))
    samples = opened["source"]
    task = fit_task(samples.typed_labels(), "source", opened.data)
    encoded = np.concatenate(list(samples.chunks(model)))
    return (
        encoded.tolist(),
        [task.classes[x] for x in task.labels.encode(samples.typed_labels())],
        samples.ids,
    )


def saved(folder, content, name="t.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


CLEAN = parts().to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")
SEMICOLONS = parts().to_csv(index=False, sep=";", decimal=",")
SUMS = parts().sum(numeric_only=True).round(2)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(saved(tmp_path_factory.mktemp("clean"), CLEAN))


SAVED = {
    "a title": ("Plant 4 export; March\n\n" + CLEAN, ""),
    "a padded title": ("Plant 4 export,,,,,,\nExported by,Ann,,,,,\n,,,,,,\n" + CLEAN, ""),
    "a row of groups": ("Sensors,Sensors,Sensors,Part,Part,Part,Result\n" + CLEAN, ""),
    "a sep line": ("sep=;\n" + SEMICOLONS, ""),
    "Windows-1252": (SEMICOLONS.encode("cp1252"), "Windows-1252"),
    "UTF-16": (parts().to_csv(index=False, sep="\t").encode("utf-16"), ""),
    "UTF-16, big-endian": (("\ufeff" + CLEAN).encode("utf-16-be"), ""),
    "a semicolon in a name": (CLEAN.replace("heat", "heat; inlet; top"), ""),
    "units": (f"{HEADER}\n°C,$,%,,,,\n{BODY}", "row 2: passed over as units"),
    "totals": (CLEAN + f"Total,{SUMS.price},{SUMS.share},,,,\n", "row 62: passed over as totals"),
    "totals under a category": (CLEAN + f"{SUMS.heat},{SUMS.price},,Total,,,\n", "totals"),
    "totals as a label": (CLEAN + f"{SUMS.heat},{SUMS.price},{SUMS.share},,,,Total\n", "totals"),
    "totals without a word": (CLEAN + f"{SUMS.heat},{SUMS.price},{SUMS.share},,,,\n", "totals"),
    "sums and means": (CLEAN + f"0,{SUMS.price},24.5,south,1,true,Total\n", "totals"),
    "a NUL": (CLEAN.replace("good", "good\0", 1), ""),
    "a footnote": (CLEAN + "\nSource: www.example.com\n", "row 63: passed over as footnotes"),
    "a code fence": (f"```csv\n{CLEAN}```\n", "footnotes"),
    "a long text": (
        parts().assign(note=["x" * 300_000, *map("note {}".format, range(59))]).to_csv(index=False),
        "free text",
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_clean_result_and_says_what_it_passed_over(name, clean, tmp_path, caplog):
    content, words = SAVED[name]
    assert read(saved(tmp_path, content)) == clean
    assert words in caplog.text if words else not caplog.records


def test_a_packed_file_and_a_folder_of_parts(clean, tmp_path):
    assert read(saved(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz")) == clean
    (folder := tmp_path / "t.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    for number in range(12):
        parts()[5 * number : 5 * number + 5].to_parquet(folder / f"part-{number}.parquet", index=False)
    assert read(folder) == clean
    parts().to_parquet(tmp_path / "by_label", partition_cols=["label"], index=False)
    assert sorted(zip(*read(tmp_path / "by_label")[:2], strict=True)) == sorted(zip(*clean[:2], strict=True))


def test_an_accent_far_down_a_file_decides_its_encoding(tmp_path):
    sheet = read_sheet(saved(tmp_path, ("a,b\n" + "1,x\n" * 50_000 + "2,très\n").encode("cp1252")))
    assert sheet.cells.iloc[-1].tolist() == ["2", "très"]


def test_a_spreadsheets_error_is_a_gap(tmp_path):
    frame = parts().astype(object)
    frame.loc[3, ["heat", "line"]] = ""
    expected = read(saved(tmp_path, frame.to_csv(index=False)))
    frame.loc[3, ["heat", "line"]] = "#DIV/0!", "#REF!"
    assert read(saved(tmp_path, frame.to_csv(index=False))) == expected


def test_a_category_called_total_is_a_sample(tmp_path):
    frame = parts().replace("south", "total").sort_values("line")
    assert len(read(saved(tmp_path, frame.to_csv(index=False)))[0]) == 60
    frame = parts()
    frame.loc[59, "line"] = "Total"
    assert len(read(saved(tmp_path, frame.to_csv(index=False)))[0]) == 60


def test_a_last_row_with_gaps_is_a_sample(tmp_path):
    frame = parts().replace("south", "total knee").drop(columns="label")
    frame.loc[59, ["line", "worn"]] = "total knee", ""
    assert len(read_sheet(saved(tmp_path, frame.to_csv(index=False))).cells) == 60
    assert len(read_sheet(saved(tmp_path, "c,a,b\nParis,1,2\nParis,3,4\nNew York,,\n")).cells) == 3


@pytest.mark.parametrize(
    ("text", "header", "count"),
    [
        ("a,b,state\n1,2,CA\n3,4,ID\n5,6,TX\n", ["a", "b", "state"], 3),
        ("side,kind\nu,x\nu,file\nv,x\nu,y\n", ["side", "kind"], 4),
        ("a,b,kind\n1,2,file\n", ["a", "b", "kind"], 1),
        ("Report,2024\na,b\n1,2\n3,4\n", ["a", "b"], 2),
        ("genres\nWar|Drama\nKids|Fun\nWar|Drama\n", ["genres"], 3),
        ("t\n1,56\n2\n-3,1\n", ["t"], 3),
    ],
)
def test_the_header_is_told_from_samples_and_titles(text, header, count, tmp_path):
    cells = read_sheet(saved(tmp_path, text)).cells
    assert (list(cells), len(cells)) == (header, count)


@pytest.mark.parametrize("codes", [["1,2", "3,4"], ["1,2", "3,4", "A", "B", "C", "D"]])
def test_codes_with_commas_do_not_decide_the_decimal_mark(codes, tmp_path):
    frame = parts().assign(a=np.linspace(5.001, 5.591, 60).round(3), bays=np.resize(codes, 60))
    path = saved(tmp_path, frame[["a", "bays", "label"]].to_csv(index=False))
    assert opened_for(DataConfig(str(path), decimal=""))[1].columns[0].median == pytest.approx(5.296)


def test_ids_count_a_row_of_empty_cells_as_pandas_and_excel_do(tmp_path):
    frame = parts().astype(object)
    frame.loc[2] = None
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for path in (saved(tmp_path, frame.to_csv(index=False) + "\n"), tmp_path / "t.xlsx"):
        assert read(path)[2] == [str(row) for row in frame.dropna().index]


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["12 kg", "13.5kg", "7"], ".", [12, 13.5, 7]),
        (["$1,200", "-$5", "($30.50)", "$1,200,000.25"], ".", [1200, -5, -30.5, 1_200_000.25]),
        (["45%", "7.5 %"], ".", [45, 7.5]),
        (["461.22-", "5.", "7"], ".", [-461.22, 5, 7]),
        (["1,113", "987"], ".", [1113, 987]),
        (["1,113", "2,5"], ".", [1.113, 2.5]),
        (["1.113", "987"], ",", [1113, 987]),
        (["1.113", "0.5"], ",", [1.113, 0.5]),
        (["1.234,5 €", "1\u00a0234,5 €", "\u22123,5 €"], ".", [1234.5, 1234.5, -3.5]),
        (["1'234.5", "12,34,567.5", "\uff11\uff12", "1,5E-03"], ".", [1234.5, 1_234_567.5, 12, 0.0015]),
    ],
)
def test_numbers_as_people_type_them(cells, decimal, values):
    assert parse_numbers(pd.Series(cells, dtype="string"), decimal).values.tolist() == values


def test_a_point_groups_thousands_in_a_file_with_decimal_commas(tmp_path):
    rows = read(saved(tmp_path, "a;b;label\n1.113;0,5;x\n2.000;1,5;y\n113;2,5;x\n"))[0]
    assert rows == read(saved(tmp_path, "a,b,label\n1113,0.5,x\n2000,1.5,y\n113,2.5,x\n"))[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,113", "2,250", "3,007"], "row 2, column 'a': '1,113' has a comma that may mean either"),
        (["12 kg", "13 kg", "500 g"], "row 4, column 'a': '500 g' is not in kg"),
        (["12", "13", "5k"], "'5k' is not a finite number"),
        (["12", "13", "5 or"], "'5 or' is not a number"),
    ],
)
def test_a_number_that_is_truly_ambiguous_gets_a_message(cells, message, tmp_path):
    text = pd.DataFrame({"a": cells, "label": list("xyx")}).to_csv(index=False, sep=";")
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text))


def test_the_spec_settles_an_ambiguous_comma(tmp_path):
    path = saved(tmp_path, "a;label\n1,113;x\n2,250;y\n3,007;x\n")
    medians = [opened_for(DataConfig(str(path), decimal=mark))[1].columns[0].median for mark in ".,"]
    assert medians == [2250, 2.25]


def workbook(path, change=lambda page: None):
    parts().to_excel(path, sheet_name="Data", index=False)
    book = openpyxl.load_workbook(path)
    change(book.active)
    book.save(path)
    return path


def test_a_workbook_is_read_as_excel_shows_it(clean, tmp_path):
    def merge_and_hide(page):
        runs = parts()["line"]
        for row in np.flatnonzero(runs == runs.shift())[::5].tolist():
            page.merge_cells(f"D{row + 1}:D{row + 2}")
        hidden = page.parent.create_sheet("Old", 0)
        hidden.append(["a", "label"]), hidden.append([1, "x"])
        hidden.sheet_state = "hidden"
        cover = page.parent.create_sheet("Read me", 0)
        cover.append(["Exported on"]), cover.append(["5 May"])

    path = workbook(tmp_path / "t.xlsx", merge_and_hide)
    assert read(path) == clean

    assert read_sheet(path, "old").cells.to_numpy().tolist() == [[1, "x"]]


def test_the_sheet_is_chosen_by_name_and_a_wrong_name_is_refused(clean, tmp_path):
    def add_cover(page):
        cover = page.parent.create_sheet("Notes", 0)
        cover.append(["About", "this file"]), cover.append(["By", "Ann"])

    path = workbook(tmp_path / "t.xlsx", add_cover)
    assert read(path, sheet="data") == clean
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read(path, sheet="Dataa")


@pytest.mark.parametrize("cached", [b"", b"0"])
def test_a_formula_that_was_never_calculated_is_named(cached, tmp_path):
    path = workbook(tmp_path / "a.xlsx", lambda page: page.cell(5, 1, "=B5*2"))
    with zipfile.ZipFile(path) as written, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed:
        for name in written.namelist():
            changed.writestr(
                name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>" + cached + b"</v>", written.read(name))
            )
    with pytest.raises(InputError, match="cell A5: its formula has never been calculated"):
        read(tmp_path / "t.xlsx")


def test_excels_own_numbers_stay_what_they_are_beside_decimal_commas(tmp_path):
    pd.DataFrame({"a": [1.113, "2,5", 3.25], "label": list("xyx")}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx") == read(saved(tmp_path, "a,label\n1.113,x\n2.5,y\n3.25,x\n"))


def respelt(frame, choose, mark):
    """Each cell in one of the spellings that mean it."""
    swap = str.maketrans(",.", ".,") if mark == "," else {}

    def each(name, *forms):
        return [choose(forms).format(cell).translate(swap) for cell in frame[name]]

    return frame.assign(
        heat=each("heat", "{}", "{:.2f} °C", "{:.4e}"),
        price=each("price", "{}", "{:,}", "${:,.2f}"),
        share=each("share", "{}%", "{} %", "{:.1f}"),
        line=[choose([x, x, x.upper(), f" {x} ", unicodedata.normalize("NFD", x)]) for x in frame["line"]],
        sealed=[
            choose([str(x), str(bool(x)).upper(), ["no", "yes"][x]]) if n else x
            for n, x in enumerate(frame["sealed"])
        ],
        worn=[choose([x, x.title(), {"true": "Yes", "false": "NO"}[x]]) for x in frame["worn"]],
        label=[choose([x, f"{x} ", x.title()]) if n % 3 == 0 else x for n, x in enumerate(frame["label"])],
    )


@settings(max_examples=25)
@given(
    st.randoms(use_true_random=True),
    st.sampled_from(".,"),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "Export of 3 March\n\n", "sep={}\n"]),
)
def test_any_mix_of_spellings_gives_the_clean_encoding(
    clean, tmp_path_factory, random, mark, separator, encoding, title
):
    frame = respelt(parts(), random.choice, mark)[random.sample(list(parts()), 7)]
    text = title.format(separator) + frame.to_csv(index=random.random() < 0.5, sep=separator)
    found = read(saved(tmp_path_factory.mktemp("mix"), text.encode(encoding)))
    assert np.array_equal(found[0], clean[0]) and found[1:] == clean[1:]
