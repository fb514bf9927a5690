"""What the report says that the winner relies on."""

import base64
import html
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import shiftune
import toys
from homes import search_here
from report_toys import photos
from shiftune.commands.report import render
from shiftune.system.home import data_cache
from shiftune.tracking.reader import StoredSearch

NAME = "<b>heat</b>"


def renamed(*given):
    return toys.readings(*given).rename(columns={"heat": NAME})


def refitted():
    """Return the search as if the trial that trained on labels had won."""
    search = StoredSearch("toy")
    search.selection = replace(search.selection, winner=search.refit.number)
    return search


def test_the_report_gives_an_ensembles_importances_while_the_cache_has_the_data(tmp_path):
    places = toys.write_tables(tmp_path, make=renamed)
    best = search_here(toys.spec_for(places, method=None, steps=2, search={"trials": 5, "baselines": 0}))
    assert best.members
    page = shiftune.report("toy", tmp_path / "report.html").read_text()
    rows = re.findall(r"<tr><td>(.*?)</td><td.*?>(.*?)</td><td.*?>(.*?)<", page.replace(">none<", ">0<"))
    shown = {html.unescape(name): (float(importance), float(shift)) for name, importance, shift in rows}
    explained = shiftune.explain(shiftune.pull("toy", tmp_path / "model"), places["target"])
    assert shown == {
        x["name"]: pytest.approx((x["importance"], x["shift"]), abs=0.04) for x in explained.columns
    }
    assert NAME not in page and shown[NAME][0] > 3 * shown["line"][0]
    assert html.unescape(re.search("has moved: <b>(.*?)</b>", page)[1]).split(", ") == explained.moved

    script = "import shiftune, sys; shiftune.report('toy', sys.argv[1]); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "again.html"]).strip() == b"False"
    )

    shutil.rmtree(data_cache())
    assert 'id="reliance"' not in shiftune.report("toy", tmp_path / "report.html").read_text()


def test_the_words_behind_a_class_are_those_that_explain_finds_by_deleting_them(tmp_path):
    def repeated(*given):
        """Repeats are not scored, so a row of the scoring sample is not the cache's row."""
        table = toys.reviews(*given)
        return table.loc[[*table.index, *table.index[:40]]]

    places = toys.write_tables(tmp_path, 150, make=repeated)
    search_here(toys.spec_for(places, method="tfidf", model={"backbone": "tfidf"}))
    page = render(StoredSearch("toy"))
    rows = re.findall(r"<tr><td>(good|bad)</td><td>(\w+)</td><td.*?>(.*?)</td>", page)
    explained = shiftune.explain(shiftune.pull("toy", tmp_path / "model"), places["target"])
    for answer, words in (("good", toys.PRAISE), ("bad", toys.BLAME)):
        ours = [word for own, word, _ in rows if own == answer][:4]
        assert {*ours} == {*words} == {*[x.word for x in explained.words if x.answer == answer][:4]}
    texts = repeated(150, 1, True)["review"].tolist()
    quoted = re.findall(r'"note">(\d+)</span><br><q>(.*?)</q>', page)
    assert len(quoted) == 12 and all(texts[int(name)] == text for name, text in quoted)

    repeated(150, 1, True).reset_index()["label"].rename_axis("id")[:30].to_csv(tmp_path / "labels.csv")
    shiftune.best("toy", labels=tmp_path / "labels.csv")
    assert "<td>good</td><td>superb</td>" in render(refitted())


def test_the_nearest_pictures_are_of_the_same_colour_and_have_their_own_labels(tmp_path, tiny_resnet):
    def colour(encoded):
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
        return toys.COLOURS[pixels.mean(axis=(0, 1)).argmax()]

    search_here(photos(tmp_path) | {"method": "linear", "model": {"backbone": tiny_resnet, "frozen": True}})
    pages = [render(StoredSearch("toy"))]
    lines = [f"{name},{name.partition('/')[0]}" for name in shiftune.suggest_labels("toy")]
    (tmp_path / "labels.csv").write_text("\n".join(["id,label", *lines]))
    shiftune.best("toy", labels=tmp_path / "labels.csv")
    for page in (*pages, render(refitted())):
        samples = page.split('class="samples')[1].split("<h3>")[0].split("<div>")[1:]
        assert len(samples) == 12
        for sample in samples:
            own, *nearest = map(colour, re.findall('base64,(.*?)"', sample))
            assert [own] * 3 == nearest == re.findall('<figcaption class="note">(.*?)<', sample)
