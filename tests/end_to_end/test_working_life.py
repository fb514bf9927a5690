"""After the search: rules, drift, adapting again, and clearing up. Trials run in this process."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import shiftune
import toys
from homes import search_here, search_with, without_ray
from shiftune.cli import app
from shiftune.system.cache import using_cache
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import local_uri, open_client
from shiftune.tracking.reader import StoredSearch

CATCH = {"flag": "=bad", "catch": "99%"}


def spec(places, name="toy", **sections):
    return toys.spec_for(places, name, ["linear", "trees"], **sections)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def artifact(name, trial, file):
    search = StoredSearch(name)
    return Artifacts(search.client, search.run_of(trial)).folder / file


def fill_in(ids, places, path):
    truth = pd.read_csv(places["target"])["label"]
    truth[[*map(int, ids)]].rename_axis("id").to_csv(path)
    return path


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    def readings(*arguments):
        return toys.readings(*arguments).pipe(lambda x: x[["line", "label"]].assign(heat=x["heat"]))

    return toys.write_tables(tmp_path_factory.mktemp("noisy"), 600, 0.3, readings)


@pytest.fixture(scope="module")
def finished_home(noisy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "made"))
        search_here(spec(noisy))
    return (folder / "made").rename(folder / "kept")


@pytest.fixture
def best(finished_home, home):
    """Return the winner of the search `toy`, which each test gets in a home of its own."""
    shutil.copytree(finished_home, home)
    return shiftune.best("toy")


def test_a_rule_is_a_guess_until_labels_set_it_and_then_holds_everywhere(noisy, tmp_path, monkeypatch):
    import mlflow.pyfunc

    best = search_here(spec(noisy, decision=CATCH), report=True)
    assert (best.config.decision.labels, best.config.decision.flag) == (0, ("=bad",))
    assert (
        shiftune.evaluate(shiftune.pull("toy", tmp_path / "guess"), noisy["test"]).accuracy
        == best.trial.audit_accuracy
    )

    ids = shiftune.suggest_labels("toy", count=100)
    best = shiftune.best("toy", labels=fill_in(ids, noisy, tmp_path / "labels.csv"))
    assert 20 < best.config.decision.labels < 40  # as in a random sample
    assert "AUROC" in best.evidence
    result = shiftune.evaluate(model := shiftune.pull("toy", tmp_path / "model"), noisy["test"])
    assert result.per_class["=bad"]["recall"] >= 0.98
    assert best.estimate.low <= result.auroc <= best.estimate.high

    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    served, rows = (
        mlflow.pyfunc.load_model(shiftune.promote("toy", alias="live").uri),
        pd.read_csv(noisy["test"]),
    )
    expected = shiftune.Predictor.load(model).predict(rows, probabilities=True)
    pd.testing.assert_frame_equal(served.predict(rows, {"probabilities": True}), expected)
    assert shiftune.train(best.config, track=False).config.decision == best.config.decision
    assert "samples being flagged" in shiftune.report("toy", tmp_path / "r.html").read_text()


@pytest.mark.parametrize("metric", ["macro_f1", "ROC AUC"])
def test_the_named_metric_is_the_score_on_validation_labels(metric, noisy, tmp_path):
    keys = {"target_validation": noisy["test"]}
    best = search_here(spec(noisy, data_keys=keys, selection={"metric": metric}, decision=CATCH))
    result = shiftune.evaluate(shiftune.pull("toy", tmp_path / "model"), noisy["test"])
    assert best.estimate.metric == ("auroc" if "AUC" in metric else metric)
    assert best.trial.score == pytest.approx(getattr(result, best.estimate.metric), abs=0.01)
    assert best.config.decision.labels > 170


def test_a_regression_can_serve_its_mean_error(amounts, tmp_path):
    keys = {"target_validation": amounts["test"]}
    best = search_here(spec(amounts, data_keys=keys, selection={"metric": "mae"}))
    result = shiftune.evaluate(shiftune.pull("toy", tmp_path / "model"), amounts["test"])
    assert best.estimate.metric == "mae"
    assert best.estimate.low < result.mae < best.estimate.value < 1.1 * result.mae  # It was the best of many.


def test_predictions_in_mlflow_cover_the_whole_target(images, tmp_path):
    rows = toys.readings(4000, 1, shifted=True)
    pd.concat([rows, rows[:50]]).to_csv(tmp_path / "target.csv", index=False)
    (tmp_path / "made").mkdir()
    tables = toys.write_tables(tmp_path / "made") | {"target": str(tmp_path / "target.csv")}
    for name, places, own in (
        ("rows", tables, spec(tables, "rows")),
        ("shapes", images, toys.spec_for(images, "shapes")),
    ):
        winner = search_here(own).trial.number
        made = shiftune.predict(shiftune.pull(name, tmp_path / name), places["target"], tmp_path / "p.csv")
        stored = pd.read_csv(artifact(name, winner, "target_predictions.csv"))
        pd.testing.assert_frame_equal(stored, pd.read_csv(made), atol=1e-4)
    assert {
        len(pd.read_csv(artifact("rows", x.number, "target_predictions.csv")))
        for x in shiftune.trials("rows")
    } == {4050}


def test_drift_and_adapting_again(tables, tmp_path):
    best = search_here(spec(tables))
    model = shiftune.pull("toy", tmp_path / "model")
    calm = command("drift", model, tables["test"], "--json")
    assert (calm.exit_code, json.loads(calm.stdout)["estimate"]) == (0, best.estimate.to_dict())
    pd.read_csv(tables["test"]).eval("heat = heat + 9").to_csv(new := tmp_path / "latest.csv", index=False)
    moved = command("drift", model, new)
    assert (moved.exit_code, "heat (higher" in moved.stdout) == (3, True)
    assert "shiftune adapt" in moved.stderr

    with without_ray():
        again = shiftune.adapt(model, new, output=tmp_path / "new", show_progress=False)
        assert shiftune.adapt("toy", new, show_progress=False).search == again.search
        assert shiftune.trials(again.search)[0].params == best.trial.params or best.trial.is_baseline
        assert again.trial.audit_accuracy is None
        assert not shiftune.drift(tmp_path / "new", new).shifted
        shutil.copy(tables["test"], new)  # next month, under the same name
        later = shiftune.adapt(again.search, new, show_progress=False)
    assert later.search != again.search and later.search.count("latest") == 1


def test_each_source_in_turn_plays_the_target(tables, cluster):
    own = spec(
        tables,
        data_keys={"source": [tables["source"], "gone.csv", tables["test"]], "source_weights": [1, 0, 1]},
    )
    own["data"] |= {"target": "unread.csv", "audit": "unread.csv"}
    checks = shiftune.leave_one_out(own, show_progress=False)
    assert checks.to_frame()["source"].tolist() == ["source.csv", "test.csv"]
    assert all(0.9 < x.pick <= x.best for x in checks)
    assert shiftune.best(checks[0].search).config.data.source == (tables["test"],)


def test_list_and_compare(tables):
    assert shiftune.list_searches() == []
    first = search_here(spec(tables, "a"))
    search_here(spec(tables, "b", search={"seed": 1}))
    listed = json.loads(command("list", "--json").stdout)["searches"]
    assert [(x["name"], x["state"]) for x in listed] == [("b", "finished"), ("a", "finished")]
    assert (listed[1]["winner"], listed[1]["verdict"]) == (first.trial.number, first.verdict)
    found = shiftune.compare("a", "b")
    assert (found.differences["search.seed"], found.same_score, found.agreement > 0.9) == ([0, 1], True, True)
    search_here(spec(tables | {"target": tables["test"]}, "c"))
    assert shiftune.compare("a", "c").agreement is None
    assert "different targets" in command("compare", "a", "c").stdout


def test_delete_and_clean_keep_what_is_needed(tables, vectors, home, tmp_path, monkeypatch):
    import mlflow.pyfunc

    search_here(spec(tables, "kept"))
    uri = shiftune.promote("kept", alias="live").uri
    needed = set(home.glob("data/*.np*"))
    search_here(
        spec(vectors, "gone", storage=str(tmp_path / "apart"), study=f"sqlite:///{tmp_path}/study.db")
    )
    assert shiftune.clean().files == []
    with pytest.raises(shiftune.InputError, match="needs its files for kept version 1"):
        shiftune.delete("kept")
    assert not shiftune.delete("gone", confirm=lambda question: False)
    files = artifact("gone", 0, "model")
    assert command("delete", "gone").exit_code == 0
    assert not files.exists() and not list((tmp_path / "apart").rglob("*.*"))
    assert [x.name for x in shiftune.list_searches()] == ["kept"]

    planned = shiftune.clean(dry_run=True)
    assert planned.bytes > 0 and set(home.glob("data/*.np*")) > needed
    with using_cache(), pytest.raises(shiftune.ShiftuneError, match="is using the prepared data"):
        shiftune.clean()
    assert shiftune.clean().files == planned.files
    assert set(home.glob("data/*.np*")) == needed
    shiftune.clean(everything=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    assert len(mlflow.pyfunc.load_model(uri).predict(pd.read_csv(tables["test"]))) == 300
    assert len(search_here(spec(tables, "kept"), trials=3).members) == 1
    # The name is free again, even for other data.
    search_here(spec(tables, "gone", storage=str(tmp_path / "apart"), study=f"sqlite:///{tmp_path}/study.db"))
    assert len(shiftune.trials("gone")) == 4


def test_delete_refuses_a_search_that_runs_or_is_anothers_or_is_registered_apart(
    tables, tmp_path, monkeypatch
):
    store = f"sqlite:///{tmp_path}/shared.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)

    def meanwhile():
        with pytest.raises(shiftune.ShiftuneError, match="is running"):
            shiftune.delete("toy")

    search_with(meanwhile, spec(tables))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_REGISTRY_URI", registry := f"sqlite:///{tmp_path}/registry.db")
        shiftune.promote("toy", alias="live")
    with pytest.raises(shiftune.InputError, match="the registry needs"):
        shiftune.delete("toy")
    type(open_client(store))(store, registry).delete_registered_model("toy")
    monkeypatch.setenv("SHIFTUNE_HOME", str(tmp_path / "other"))
    with pytest.raises(shiftune.InputError, match="was not run from this home"):
        shiftune.delete("toy")
    assert shiftune.delete(shiftune.list_searches()[0].reference)
    assert shiftune.list_searches() == []


def test_results_are_data_frames(best):
    table = shiftune.trials("toy").to_frame()
    assert table.loc[best.trial.number, "view"] == best.trial.params["view"]
    assert np.array_equal(table["number"], range(len(table)))
    assert best.to_frame().loc["verdict", "toy"] == best.verdict


def test_mlflow_shows_the_winner_and_follows_the_labels(best, tmp_path):
    def starred():
        runs = client.search_runs([experiment], "tags.role = 'winner'")
        assert [x.info.run_id for x in client.search_runs([experiment], "run_name LIKE '★%'")] == [
            runs[0].info.run_id
        ]
        return [x.info.run_id for x in runs]

    client = open_client(local_uri())
    experiment = (search := StoredSearch("toy")).experiment_id
    assert starred() == [best.trial.run_id]
    tags = client.get_experiment(experiment).tags
    assert best.trial.run_id in tags["mlflow.note.content"]
    view = json.loads(tags["mlflow.sharedViewState.shiftune-charts"])
    assert client.search_runs([experiment], order_by=[f"{view['orderByKey']} DESC"])[0].data.metrics[
        "best_score"
    ]
    assert json.loads(view["state"])["compareRunCharts"][0]["xaxis"]["key"] == "log10_alpha_max"

    client.set_tag(search.parent.info.run_id, "mlflow.note.content", "Mine")
    other = next(x for x in shiftune.trials("toy") if x.method != best.trial.method)
    answers = pd.read_csv(artifact("toy", other.number, "target_predictions.csv"))
    answers.to_csv(tmp_path / "labels.csv", index=False)
    chosen = shiftune.best("toy", labels=tmp_path / "labels.csv").trial
    assert starred() == [chosen.run_id] != [best.trial.run_id]
    assert StoredSearch("toy").parent.data.tags["mlflow.note.content"] == "Mine"


def test_deleting_a_search_leaves_the_one_that_was_adapted_from_it_whole(tables):
    rows = pd.read_csv(tables["source"])
    with without_ray():
        estimator = shiftune.ShiftClassifier(1, method="linear", name="old")
        estimator.fit(rows.drop(columns="label"), rows["label"], X_target=rows.drop(columns="label"))
        shiftune.adapt("old", tables["target"], name="new")
    shiftune.delete("old")
    best = search_here(StoredSearch("new").spec(), trials=2)
    assert shiftune.train(best.config, track=False).classes == ("-1", "=bad")


def test_deleting_in_a_copy_leaves_the_originals_search(tables, home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    search_here(own := spec(tables, storage=str(tmp_path / "apart")))
    with monkeypatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(copy := shutil.copytree(home, tmp_path / "copy")))
        assert shiftune.delete("toy") and not (copy / "searches/toy").exists()
    search_here(own, trials=3)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    with pytest.raises(shiftune.InputError, match="is not in the MLflow store"):
        shiftune.delete("toy")


def test_clean_leaves_files_that_it_did_not_make(home):
    (home / "data").mkdir(parents=True)
    for name in ("source.csv", "x.npy", f"{'a' * 64}.npy"):
        (home / "data" / name).write_text("1")
    assert len(shiftune.clean(everything=True).files) == 1
    assert {path.name for path in home.glob("data/*.*")} == {"source.csv", "x.npy"}


def test_a_file_of_labels_serves_its_own_target_alone(best, noisy, tmp_path):
    path = fill_in(shiftune.suggest_labels("toy"), noisy, tmp_path / "labels.csv")
    shiftune.best("toy", labels=path)
    search_here(spec(noisy | {"source": noisy["test"]}, "same"))
    assert shiftune.best("same", labels=path).estimate.labels > 5
    search_here(spec(noisy | {"target": noisy["test"]}, "next"))
    with pytest.raises(shiftune.InputError, match="whose target is other data"):
        shiftune.best("next", labels=path)


def test_a_rule_is_not_lost_by_pulling_over_it(best, tmp_path):
    folder = tmp_path / "model"
    rule = shiftune.decide(shiftune.pull("toy", folder), costs={"=bad": 5}).config.decision
    assert "flags" not in str(rule)
    for replacing in (
        lambda: shiftune.pull("toy", folder),
        lambda: shiftune.train(best.config, folder, track=False),
    ):
        with pytest.raises(shiftune.InputError, match="costs that the new one lacks"):
            replacing()
    assert shiftune.Predictor.load(folder).config.decision == rule
