import html
import re
import shutil

import pytest

import shiftune
import toys
from homes import search_here
from shiftune.system.home import data_cache

NAME = "<b>heat</b>"


def renamed(*given):
    return toys.readings(*given).rename(columns={"heat": NAME})


def test_the_report_gives_an_ensembles_importances_while_the_cache_has_the_data(tmp_path):
    places = toys.write_tables(tmp_path, make=renamed)
    best = search_here(toys.spec_for(places, method=None, steps=2, search={"trials": 5, "baselines": 0}))
    assert best.members
    page = shiftune.report("toy", tmp_path / "report.html").read_text()
    rows = re.findall(r'anywhere">(.*?)</td><td class="number">(.*?)</td><td class="number">(.*?)<', page)
    shown = {html.unescape(name): (float(importance), float(shift)) for name, importance, shift in rows}
    explained = shiftune.explain(shiftune.pull("toy", tmp_path / "model"), places["target"])
    assert shown == {
        x["name"]: pytest.approx((x["importance"], x["shift"]), abs=0.04) for x in explained.columns
    }
    assert NAME not in page and shown[NAME][0] > 3 * shown["line"][0]

    shutil.rmtree(data_cache())
    assert 'id="reliance"' not in shiftune.report("toy", tmp_path / "report.html").read_text()
