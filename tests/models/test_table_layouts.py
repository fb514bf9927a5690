"""Quotes, spaces, missing headers and rows of totals: every sample is read, and nothing else."""

import csv
import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftune_models.errors import InputError
from shiftune_models.io.array_files import open_arrays
from shiftune_models.io.cells import as_text
from shiftune_models.io.sheets import read_sheet

RANDOM = np.random.default_rng(0)
PUMPS = pd.DataFrame(
    {
        "customer": [f"Firm{'x' * (n % 3)}{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(60)],
        "heat": RANDOM.normal(20, 3, 60).round(2),
        "count": RANDOM.integers(5, 900, 60),
        "line": RANDOM.choice(["north", "south"], 60),
    }
)
TEXT = PUMPS.to_csv(index=False)


def cells_of(folder, text, name="t.csv"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return read_sheet(folder / name).cells


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    "cells", [["a", '"', '"', "b"], ['"', "a", "b"], ['"Hi" she said', "b"], ['"so it', "a", "b", '5"']]
)
def test_a_lone_quote_is_text(cells, place, separator, tmp_path):
    rows = [[f"row {n}", "xy"[n % 2]] for n in range(48)]
    for row, cell in zip(rows, cells * 48, strict=False):
        row.insert(place, cell)
    found = cells_of(tmp_path, joined([["one", "two", "three"], *rows], separator))
    assert found.to_numpy().tolist() == rows


def test_lone_quotes_and_quoted_cells_share_a_file(tmp_path):
    found = cells_of(tmp_path, 'one,two,three\n1,"a, b","\n2,c,"\n3,"d\ne",f\n4,","\n5,g,"\n')
    assert found["two"].tolist() == ["a, b", "c", "d\ne", '"', "g"]
    assert found["three"].tolist() == ['"', '"', "f", '"', '"']


def test_a_quoted_text_may_be_indented_with_tabs(tmp_path):
    frame = pd.DataFrame({"kind": "code", "body": [f"def f{n}():\n\treturn {n}" for n in range(20)]})
    found = cells_of(tmp_path, frame.to_csv(index=False, sep="\t"))
    assert found["body"].tolist() == frame["body"].tolist()


def test_a_short_row_is_not_split_within_its_quotes(tmp_path):
    with pytest.raises(InputError, match="line 3: it has 2 cells"):
        cells_of(tmp_path, 'one,two,three\n1,a,b\n2,"c, d"\n3,e,f\n')


@settings(max_examples=60, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from(["well", ", ", "\n", '"', " ", "1,000"]), max_size=8), min_size=3),
    st.sampled_from(",\t"),
    st.booleans(),
)
def test_rightly_quoted_text_is_read_as_it_was_written(tmp_path_factory, texts, separator, is_first):
    rows = [["text", "key"], *([f"so {''.join(x)} far", f"k{n}"] for n, x in enumerate(texts))]
    rows = [row if is_first else row[::-1] for row in rows]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    assert cells_of(tmp_path_factory.mktemp("quoted"), text.getvalue()).to_numpy().tolist() == rows[1:]


SPACED = PUMPS.assign(line=PUMPS["line"].replace("south", "south side"))
GAPPY = SPACED.astype(str).mask(np.eye(60, 4, -50, dtype=bool) | np.eye(60, 4, -2, dtype=bool), "")
STAMPED = pd.DataFrame(
    {"time": pd.date_range("2024", periods=60, freq="min"), "Speed rpm": PUMPS["count"] % 90}
)
SPACINGS = {
    "single": (PUMPS, PUMPS.to_csv(index=False, sep=" ")),
    "quoted": (SPACED, SPACED.to_csv(index=False, sep=" ")),
    "single with gaps": (GAPPY, GAPPY.to_csv(index=False, sep=" ")),
    "runs": (PUMPS, TEXT.replace(",", "   ").replace("\n", " \r\n  ")),
    "tabs and spaces": (PUMPS, TEXT.replace(",", " \t", 30).replace(",", " ")),
    "aligned": (SPACED, SPACED.astype(str).to_string(index=False)),
    "aligned with gaps": (GAPPY, GAPPY.to_string(index=False)),
    "aligned with row numbers": (SPACED, SPACED.astype(str).to_string()),
    "a tab among spaces": (
        SPACED,
        SPACED.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).replace(',"', '\t"').replace(",", "   "),
    ),
    "aligned times": (STAMPED, STAMPED.to_string(index=False)),
    "a title": (PUMPS, "Plant 4 export of last March\n\n" + TEXT.replace(",", " ")),
    "a comment for a header": (PUMPS, "# made today, by hand\n# " + TEXT.replace(",", " ")),
    "a rule": (PUMPS, TEXT.replace(",", "  ").replace("\n", "\n-----  ----  -----  ----\n", 1)),
    "R": (PUMPS, PUMPS.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC)),
    "categories alone": (
        PUMPS[["customer", "line"]],
        PUMPS[["customer", "line"]].to_csv(index=False, sep=" "),
    ),
}


@pytest.mark.parametrize("name", SPACINGS)
def test_columns_between_spaces_are_a_table(name, tmp_path):
    frame, text = SPACINGS[name]
    found = cells_of(tmp_path, text, "t.dat")
    assert list(found) == list(frame)
    assert found.to_numpy().tolist() == frame.astype(str).to_numpy().tolist()


def test_numbers_that_happen_to_line_up_stay_apart(tmp_path):
    rows = [["1", str(n), "-0.0007", "100.0", "518.67"] for n in range(1, 61)]
    assert cells_of(tmp_path, joined(rows, " ").replace("\n", "  \n")).to_numpy().tolist() == rows


def test_a_header_that_numpy_wrote_names_the_first_column_too(tmp_path):
    np.savetxt(tmp_path / "t.csv", [[1, 2.5], [0, 3.5]], "%g", ",", header="label,heat")
    assert read_sheet(tmp_path / "t.csv").column("label").tolist() == ["1", "0"]


def test_spaces_may_separate_numbers_with_decimal_commas(tmp_path):
    found = cells_of(tmp_path, PUMPS.to_csv(index=False, sep=" ", decimal=","))
    assert found["heat"].str.replace(",", ".").astype(float).tolist() == PUMPS["heat"].tolist()


@pytest.mark.parametrize("name", ["text", "review text"])
@pytest.mark.parametrize("form", ["{} kg", "order {} came late", "2024-01-{} 10:00"])
def test_a_lone_column_with_spaces_in_its_cells_stays_one(name, form, tmp_path):
    cells = [form.format(n) for n in range(10, 30)]
    if len(name.split()) != len(form.split()):
        assert cells_of(tmp_path, "\n".join([name, *cells])).to_dict("list") == {name: cells}


SPECTRA = pd.DataFrame(RANDOM.random((60, 4)).round(3), columns=[400, 410, 425, 430])
REVIEWS = pd.DataFrame(
    {"mood": PUMPS["line"], "body": [f"it broke after {x} was here" for x in PUMPS["customer"]]}
)
TABLES = {
    "mixed": PUMPS,
    "numbers as names": SPECTRA,
    "pandas' names": pd.DataFrame(RANDOM.integers(0, 3, (60, 8))),
    "years": pd.DataFrame(RANDOM.integers(1900, 2100, (60, 2)), columns=[2019, 2020]).assign(
        side=PUMPS["line"]
    ),
    "categories": pd.DataFrame(RANDOM.choice(list("xyz"), (60, 3)), columns=["cap", "stem", "kind"]),
    "text": REVIEWS,
    "a name that is a class too": REVIEWS.rename(columns={"mood": "north"}),
    "a rare category first": PUMPS.assign(customer=["Gov", *["Private"] * 59], count=PUMPS["count"] + 30),
    "few different rows": pd.DataFrame({"colour": ["red", "blue"] * 30, "kind": ["apple", "plum"] * 30}),
    "pandas' names for text": pd.DataFrame({0: REVIEWS["body"], 1: [0, 1] * 30}),
    "flags": pd.DataFrame({"worn": [0, 1] * 30, "sealed": [1, 1, 0] * 20, "line": PUMPS["line"]}),
    "answers": pd.DataFrame(
        {"loan": ["unknown", "no", "yes", "no"] * 15, "late": "no", "age": PUMPS["count"]}
    ),
    "a code first": pd.DataFrame({"heat": [-9999.5, *PUMPS["heat"][1:]], "line": PUMPS["line"]}),
    "gaps at the top": PUMPS.astype(object).mask(np.eye(60, 4, 2, dtype=bool)),
    "mostly zeros": pd.DataFrame(np.eye(60, 9, -1, dtype=int) + np.eye(60, 9, -9, dtype=int)).add_prefix("p"),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("has_header", [True, False])
def test_a_header_is_told_from_a_first_sample(name, has_header, tmp_path):
    frame = TABLES[name]
    found = cells_of(tmp_path, frame.to_csv(index=False, header=has_header))
    numbered = [f"column_{n + 1}" for n in range(frame.shape[1])]
    assert list(found) == ([*map(str, frame)] if has_header else numbered)
    assert found.to_numpy().tolist() == frame.fillna("").astype(str).to_numpy().tolist()


def test_a_workbook_may_lack_a_header_too(tmp_path):
    PUMPS.to_excel(tmp_path / "t.xlsx", index=False, header=False, startrow=2, startcol=1)
    assert read_sheet(tmp_path / "t.xlsx").cells.to_numpy().tolist() == PUMPS.to_numpy().tolist()


HEAT, COUNT = PUMPS["heat"], PUMPS["count"]


@pytest.mark.parametrize(
    "row",
    [
        "Total,18.2,23,north",
        "Mean,21.7,120,",
        f"Mean,{HEAT.mean():.1f},120,north",
        "Average,,7,",
        "Total S.A.,19.1,800,",
        "Acme Holding Group Ltd,,,",
        "Sum,,,",
    ],
)
@pytest.mark.parametrize("place", [1, 30, 61])
def test_a_row_that_sums_nothing_up_is_a_sample(row, place, tmp_path):
    lines = TEXT.splitlines()
    lines.insert(place, row)
    assert len(cells_of(tmp_path, "\n".join(lines))) == 61


@pytest.mark.parametrize(
    "rows",
    [
        f"Total,{HEAT.sum():.1f},{COUNT.sum()},",
        f'Grand total,,"{COUNT.sum():,}",north',
        f"Mean,{HEAT.mean():.1f},{COUNT.mean():.0f},",
        f"Sum,{HEAT.sum()},{COUNT.sum()},\nAverage,{HEAT.mean()},{COUNT.mean()},\nCount,60,60,",
        f",{HEAT.sum():.2f},{COUNT.sum()},",
    ],
)
def test_sums_and_means_are_no_samples(rows, tmp_path):
    assert cells_of(tmp_path, TEXT + rows)["customer"].tolist() == PUMPS["customer"].tolist()


@pytest.mark.parametrize("has_subtotals", [True, False])
@pytest.mark.parametrize("count", [60, 42_000])
def test_totals_are_found_across_pages(count, has_subtotals, tmp_path):
    frame = pd.DataFrame({"line": "north", "heat": np.resize(HEAT, count), "count": np.resize(COUNT, count)})
    text = "line,heat,count\n"
    for rows in np.array_split(np.arange(count), 3):
        part = frame.iloc[rows]
        text += part.to_csv(index=False, header=False)
        text += f"Subtotal,{part['heat'].sum():.2f},{part['count'].sum()}\n" * has_subtotals
    text += f"{'Total' * has_subtotals},{frame['heat'].sum():.2f},{frame['count'].sum()}\n"
    assert cells_of(tmp_path, text)["line"].tolist() == ["north"] * count


def test_a_total_may_come_first(tmp_path):
    text = TEXT.replace("\n", f"\nTotal,{HEAT.sum():.2f},{COUNT.sum()},\n", 1)
    assert cells_of(tmp_path, text)["customer"].tolist() == PUMPS["customer"].tolist()


def test_a_category_called_average_keeps_all_its_rows(tmp_path):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"grade": random.choice(["Poor", "Average", "Good"], 900), "stars": random.integers(1, 6, 900)}
    )
    assert len(cells_of(tmp_path, frame.to_csv(index=False))) == 900


@pytest.mark.parametrize("row", ["Firmq,pending,pending,west", "Firmq,<0.1,<5,"])
def test_a_first_sample_without_numbers_is_no_row_of_units(row, tmp_path):
    assert len(cells_of(tmp_path, TEXT.replace("\n", f"\n{row}\n", 1))) == 61


@pytest.mark.parametrize("last", ["note: it broke at once", "it " * 30 + "broke", "#1 kettle of the year"])
def test_a_last_text_with_empty_cells_is_no_footnote(last, tmp_path):
    frame = REVIEWS[["body", "mood"]].assign(stars=3)
    frame.loc[7, "body"] = "#2 of my kettles broke"
    assert cells_of(tmp_path, frame.to_csv(index=False) + f"{last},,\n")["body"].iloc[-1] == last


@pytest.mark.parametrize("is_shared", [True, False])
def test_excels_escapes_become_their_characters(is_shared, tmp_path):
    stored = ["a_x000D_\nb", "a_x0009_b", "a_x005F_x000D_b", "tile_x0100_y", "_xD83D__xDE00_", "'=B"]
    pd.DataFrame({"first_x0020_name": stored, "n": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as written,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed,
    ):
        for name in written.namelist():
            content = written.read(name)
            if not is_shared and name.endswith("sheet1.xml"):
                content = content.replace(b't="s"><v>2</v>', b't="inlineStr"><is><t>a_x000D_\nb</t></is>')
            changed.writestr(name, content)
    found = as_text(read_sheet(tmp_path / "t.xlsx").column("first name")).tolist()
    assert found == ["a\r\nb", "a\tb", "a_x000D_b", "tile_x0100_y", "😀", "'=B"]


def refused_in_little_memory(read, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read()
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


HUGE = {
    "t.csv.gz": (b"a,b\n1,", b"x", b"\n"),
    "t.tsv.zst": (b'a\tb\n1\t"', b"x" * 999 + b"\n", b'"\n'),
    "t.jsonl.zst": (b'{"a": "', "é".encode(), b'"}\n'),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_huge_cell_is_refused_while_it_is_packed(name, tmp_path):
    start, pattern, end = HUGE[name]
    with pa.output_stream(tmp_path / name) as stream:
        for block in (start, *[pattern * (10**6 // len(pattern))] * 100, end):
            stream.write(block)
    refused_in_little_memory(lambda: read_sheet(tmp_path / name), "over 4,000,000 characters, the limit")


def test_a_huge_cell_of_a_workbook_or_a_parquet_file_is_refused(tmp_path):
    pd.DataFrame({"a": ["seed", "y"], "b": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as written,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed,
    ):
        for name in written.namelist():
            changed.writestr(name, written.read(name).replace(b"seed", b"x" * 10**7))
    pd.DataFrame({"a": ["x" * 5 * 10**6, "y"]}).to_parquet(tmp_path / "small.parquet")
    pd.DataFrame({"a": ["x" * 14 * 10**7, *"y" * 99]}).to_parquet(tmp_path / "large.parquet")
    for name in ("t.xlsx", "small.parquet", "large.parquet"):
        refused_in_little_memory(lambda: read_sheet(tmp_path / name), "4,000,000 characters")  # noqa: B023


def test_a_long_cell_within_the_limit_is_read(tmp_path):
    text = "x" * 3_000_000
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(json.dumps({"a": text}).encode()))
    assert read_sheet(tmp_path / "t.jsonl.gz").column("a").tolist() == [text]


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_an_array_that_claims_more_than_it_holds_is_refused(name, tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (18 * 2**18, 1024)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    (tmp_path / "x.npy").write_bytes(content.getvalue() + bytes(64))
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    refused_in_little_memory(lambda: open_arrays(tmp_path / name), r"18\.0 GiB.*holds only 64 bytes")
