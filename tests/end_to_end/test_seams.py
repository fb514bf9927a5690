"""A learner that the product lacks, on series with numbers for labels, goes through every command."""

import numpy as np
import pytest

import shiftune
import toys
from homes import search_here


def levels(count, seed, shifted=False):
    x, _ = toys.waves(count, seed, shifted)
    labels = np.random.default_rng(seed).uniform(1, 3, count)
    return (x + labels[:, None, None] * 2 - 4).astype(np.float32), labels


def test_it_is_drafted_checked_searched_reported_and_shipped(toy_seams, tmp_path):
    series = toys.write_domains(tmp_path, levels)
    assert "task: regression" in shiftune.init(series["source"], series["target"])
    spec = toys.spec_for(series, method=["dann", "ridge"], steps=100, search={"trials": 3})
    assert shiftune.doctor(spec).checks[0].result == "ok"
    best = search_here(spec, report=True)
    records = shiftune.trials("toy")
    assert {x.method for x in records if x.state == "complete"} == {"dann", "ridge", "source_only"}
    ridge = next(x for x in records if x.method == "ridge" and not x.is_baseline)
    for record in (best.trial, ridge):
        model = shiftune.pull("toy", tmp_path / str(record.number), trial=record.number)
        assert shiftune.evaluate(model, series["test"]).r2 == pytest.approx(record.audit_r2, abs=1e-5)
    assert ridge.audit_r2 > 0.8 and ridge.audit_accuracy is None
    truth = np.load(series["target"])["y"]
    asked = shiftune.suggest_labels("toy", count=3) or ["0"]
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"{x},{truth[int(x)]}\n" for x in asked))
    assert f"your {len(asked)} labels" in shiftune.best("toy", labels=tmp_path / "labels.csv").evidence
    assert "Verdict" in shiftune.report("toy", tmp_path / "report.html").read_text()
