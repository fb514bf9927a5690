"""Labels train a trial like any other, and choose among all. No Ray runs here."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import shiftune
import toys
from homes import search_here, without_ray
from shiftune.cli import app
from shiftune.commands.results import leaders
from shiftune.commands.search import Options, run
from shiftune.engine.executor import InProcess
from shiftune.engine.refitting import Refitting
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache
from shiftune.tracking import layout, refits
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.mlflow_store import default_uri
from shiftune.tracking.reader import StoredSearch
from shiftune_models.data.store import ArrayStore
from shiftune_models.validation.scoring import sample_size

ROWS = 400  # The scoring sample has only 128 of them.


def swapped(seed, is_target, count=ROWS):
    """Return a table whose classes trade places in the target, which only labels can show."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=count)
    frame = pd.DataFrame(random.normal(size=(count, 4)) + 4 * np.eye(3, 4)[labels]).add_prefix("sensor_")
    return frame.assign(label=np.array(list("bca" if is_target else "abc"))[labels])


def write_data(folder):
    folder.mkdir(exist_ok=True)
    names = ("source", "target", "test")
    for seed, name in enumerate(names):
        swapped(seed, name != "source").to_csv(folder / f"{name}.csv", index=False)
    return {name: str(folder / f"{name}.csv") for name in names}


def spec_in(project, trials=4, **data_keys):
    data = {name: str(project / f"{name}.csv") for name in ("source", "target", "test")}
    return toys.spec_for(data, method=None, steps=20, search={"trials": trials}, data_keys=data_keys)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "made"
    write_data(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "home"))
        search_here(spec_in(folder))
    return folder.rename(folder.with_name("kept"))


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """A copy of a searched project, with its data. So every test here is also of one that has moved."""
    folder = shutil.copytree(finished, tmp_path / "project")
    monkeypatch.setenv("SHIFTUNE_HOME", str(folder / "home"))
    monkeypatch.chdir(folder)
    return folder


def label(ids, name="labels.csv"):
    truth = pd.read_csv("target.csv")["label"].rename_axis("id")
    truth[[*map(int, ids)]].to_csv(name)
    return name


def refit_numbers():
    return [trial.number for trial in shiftune.trials("toy") if trial.labels]


def test_labels_for_any_row_train_a_trial_that_every_command_takes(project):
    before = shiftune.best("toy")
    assert sample_size(before.config) < ROWS and before.trial.audit_accuracy < 0.1
    best = shiftune.best("toy", labels=label(range(40)))
    assert (best.trial.number, best.trial.method, best.trial.labels) == (10001, "refit", 40)
    assert (best.verdict, best.estimate.labels, best.members) == ("helped", 40, before.members)
    assert best.trial.audit_accuracy > 0.9 and best.estimate.low < best.trial.audit_accuracy
    assert shiftune.best("toy") == best and shiftune.trials("toy")[-1] == best.trial

    pulled = shiftune.Predictor.load(shiftune.pull("toy", "model"))
    answers = pulled.predict("test.csv")["label"]
    assert np.mean(answers == pd.read_csv("test.csv")["label"]) == pytest.approx(best.trial.audit_accuracy)
    best.config.save("best.yaml")
    again = shiftune.train("best.yaml", device="cpu")
    assert np.allclose(again.probabilities("test.csv"), pulled.probabilities("test.csv"), atol=1e-5)
    assert shiftune.export(pulled, "model.onnx").exists()
    assert shiftune.compare("toy", "toy").agreement == 1
    assert "trained on 40 labels of the target" in shiftune.report("toy", "report.html").read_text()
    assert "trained on 40 labels" in CliRunner().invoke(app, ["trials", "toy"]).output
    search = StoredSearch("toy")
    version = shiftune.promote("toy", alias="champion").version
    assert search.client.get_model_version("toy", version).run_id == best.trial.run_id


def shown():
    """Return what the parent run says, and the trials whose runs show an estimate."""
    search = StoredSearch("toy")
    tags, metrics = search.parent.data.tags, search.parent.data.metrics
    facts = [tags[name] for name in ("winner", "baseline", "verdict", "evidence", "estimate")]
    facts += [metrics[name] for name in ("winner_score", "baseline_score", "winner_audit_accuracy")]
    files = Artifacts(search.client, search.parent).folder
    facts += [shiftune.Config.load(files / f"{role}.yaml").origin.trial for role in ("winner", "baseline")]
    tags = {x.number: search.run_of(x.number).data.tags for x in search.trials()}
    described = [n for n, own in tags.items() if "The winner" in own.get("mlflow.note.content", "")]
    return facts, [n for n, own in tags.items() if "estimate" in own], described


def test_mlflow_shows_each_new_state_in_full(project):
    for options in ({}, {"labels": label(range(40))}, {"forget_labels": True}):
        best = shiftune.best("toy", **options)
        winner, baseline = best.trial, best.baseline
        facts = [*map(str, (winner.number, baseline.number, best.verdict, best.evidence, best.estimate))]
        facts += [winner.score, baseline.score, winner.audit_accuracy, winner.number, baseline.number]
        assert shown() == (facts, [winner.number], [winner.number])


def test_the_parent_keeps_no_figure_of_an_earlier_winner_and_a_users_description_stays(project):
    search = StoredSearch("toy")
    own = search.trial(search.selection.winner)
    search.client.log_metric(search.parent.info.run_id, "winner_audit_auroc", 0.9)
    search.client.set_tag(own.run_id, "mlflow.note.content", "Mine")
    shiftune.best("toy", labels=label(range(40)))
    shiftune.best("toy", forget_labels=True)
    search.refresh()
    assert np.isnan(search.parent.data.metrics["winner_audit_auroc"])
    first, rest = search.run_of(own.number).data.tags["mlflow.note.content"].split("\n\n")
    assert first.startswith("**The winner.** Expect accuracy") and rest == "Mine"


def test_rounds_add_up_and_a_forgotten_or_corrected_label_never_counts_again(project, caplog):
    own = shiftune.best("toy")
    first = shiftune.best("toy", labels=label(range(20), "first.csv"))
    assert shiftune.best("toy", labels="first.csv") == first and refit_numbers() == [10001]
    second = shiftune.best("toy", labels=label(range(20, 40), "second.csv"))
    assert (second.trial.number, second.trial.labels, len(second.config.labels)) == (10002, 40, 40)

    wrong = next(x for x in "abc" if x != second.config.labels["3"])
    Path("corrected.csv").write_text(f"id,label\n3,{wrong}\n")
    third = shiftune.best("toy", labels="corrected.csv")
    assert (third.trial.number, third.config.labels["3"]) == (10003, wrong)
    search = StoredSearch("toy")
    assert [search.is_outdated(search.trial(number)) for number in refit_numbers()] == [True, True, False]
    assert not any(trial.labels for trial in leaders("toy"))

    assert shiftune.best("toy", forget_labels=True) == own
    assert shiftune.best("toy", trial=10002).estimate.labels == 0
    assert "Trial 10002 trained on labels that were forgotten" in caplog.text
    fresh = shiftune.best("toy", labels=label(range(100, 130)))
    assert (fresh.trial.number, sorted(map(int, fresh.config.labels))) == (10004, [*range(100, 130)])


def test_labels_that_say_nothing_do_not_flatter_the_trial_that_learnt_them(project):
    noise = np.random.default_rng(0).choice(list("abc"), 90)
    pd.Series(noise, name="label").rename_axis("id").to_csv("noise.csv")
    shiftune.best("toy", labels="noise.csv")
    search = StoredSearch("toy")
    judged = search.labelled.outputs(10001).predictions[list(search.labels)]
    assert np.mean(judged == list(search.labels.values())) < 0.5  # A third is chance.
    assert shiftune.best("toy", trial=10001).estimate.value < 0.5


def test_the_chances_of_suggested_rows_are_kept_however_their_labels_come_back(project):
    asked = shiftune.suggest_labels("toy", count=20)
    scored = StoredSearch("toy").data.target_ids
    others = [row for row in map(str, range(ROWS)) if row not in scored][:5]
    shiftune.best("toy", labels=label([*others, *reversed(asked)]))
    chances = StoredSearch("toy").label_rounds.chances
    assert sorted(chances) == sorted(asked) and all(0 < chance < 1 for chance in chances.values())
    later = shiftune.suggest_labels("toy", count=5, output="form.csv")
    assert sorted(pd.read_csv("form.csv", dtype=str)["id"]) == sorted([*later, *asked, *others])


def test_unknown_ids_and_two_labels_for_one_are_named(project):
    for rows, message in (("5,a\n999,b", "no sample '999'"), ("399,a\n399,b", "'399' has two different")):
        Path("labels.csv").write_text(f"id,label\n{rows}\n")
        with pytest.raises(shiftune.InputError, match=message):
            shiftune.best("toy", labels="labels.csv")
    assert not refit_numbers() and not StoredSearch("toy").has_labels


def test_an_extended_search_is_not_steered_by_labels_and_ends_by_using_them(project, tmp_path, monkeypatch):
    unlabelled = shutil.copytree(project, tmp_path / "unlabelled")
    shiftune.best("toy", labels=label(range(40)))
    best = search_here(spec_in(project, trials=6))
    assert best.trial.labels == best.estimate.labels == 40 and best == shiftune.best("toy")
    assert best.members == shiftune.best("toy", trial=StoredSearch("toy").own_selection.winner).members
    searched = [(x.number, x.method, x.params, x.score) for x in shiftune.trials("toy") if not x.labels]
    monkeypatch.setenv("SHIFTUNE_HOME", str(unlabelled / "home"))
    search_here(spec_in(unlabelled, trials=6))
    assert searched == [(x.number, x.method, x.params, x.score) for x in shiftune.trials("toy")]


@pytest.mark.parametrize("how", ["moved", "changed", "shuffled"])
def test_without_its_data_labels_only_choose_and_the_named_command_trains(how, project, caplog):
    name, target = label(shiftune.suggest_labels("toy")), Path("target.csv")
    content, options = target.read_bytes(), []
    if how == "moved":
        options = ["--target", str(target.rename("elsewhere.csv"))]
    elif how == "changed":
        pd.concat([pd.read_csv(target), swapped(9, True, 5)]).to_csv(target, index=False)
    else:
        pd.read_csv(target)[::-1].to_csv(target, index=False)
    best = shiftune.best("toy", labels=name)
    assert best.estimate.labels == 30 and not refit_numbers()
    if how != "shuffled":
        first, second = (x.split()[1:] for x in caplog.text.splitlines() if x.startswith("  shiftune "))
        assert [CliRunner().invoke(app, x).exit_code for x in (first, second + options)] == [0, 0]
        assert shiftune.evaluate("model", "test.csv").accuracy > 0.85
    target.write_bytes(content)
    assert shiftune.best("toy", labels=name).trial.labels == 30


def test_a_trial_whose_run_was_cut_off_is_none_and_is_deleted_with_the_search(project):
    own, search = shiftune.best("toy"), StoredSearch("toy")
    refits._claim_number(search, 10001, "refit")  # as far as a killed command got
    assert shiftune.best("toy") == own
    assert shiftune.best("toy", labels=label(range(40))).trial.number == 10001
    assert refits._claim_number(StoredSearch("toy"), 10001, "refit")[0] == 10002
    shiftune.delete("toy")
    assert not search.client.search_runs([search.experiment_id])
    assert not list((project / "home").rglob(layout.BY_ID))


def test_a_refit_outlives_the_runs_that_it_was_built_on(project):
    best, search = shiftune.best("toy", labels=label(range(40))), StoredSearch("toy")
    search.client.delete_run(search.trial(search.own_selection.winner).run_id)
    assert shiftune.best("toy").trial == best.trial and shiftune.pull("toy", "model").exists()


def test_labels_still_choose_where_their_training_fails(project, monkeypatch, caplog):
    monkeypatch.setattr(Refitting, "train", lambda *arguments: 1 / 0)
    assert shiftune.best("toy", labels=label(shiftune.suggest_labels("toy"))).estimate.labels == 30
    assert "No model is trained on the labels here" in caplog.text


def test_target_train_is_held_back_from_the_trials_and_trains_the_last(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path)
    swapped(5, True, 40).to_csv("few.csv", index=False)
    spec = spec_in(tmp_path, target_train="few.csv")
    best = search_here(spec, report=True)
    assert (best.trial.labels, best.estimate.labels, best.verdict) == (40, 40, "helped")
    assert best.trial.audit_accuracy > 0.9 > 0.1 > best.baseline.audit_accuracy
    pulled = shiftune.Predictor.load(shiftune.pull("toy", "model"))
    again = shiftune.train(best.config, device="cpu")
    assert np.allclose(again.probabilities("test.csv"), pulled.probabilities("test.csv"), atol=1e-5)
    assert search_here(spec) == best and refit_numbers() == [10001]
    assert shiftune.best("toy", labels=label(range(10))).trial.labels == 50
    assert shiftune.best("toy", forget_labels=True) == best
    with without_ray():
        assert shiftune.adapt("toy", "test.csv", trials=1, show_progress=False).estimate.labels == 0
    swapped(6, True, 40).to_csv("few.csv", index=False)
    with pytest.raises(shiftune.InputError, match="the content of the target_train has changed"):
        search_here(spec)


def test_a_job_refits_on_its_uploads_and_names_the_files_that_they_copy(tmp_path):
    here, uploaded = tmp_path / "here", tmp_path / "uploads"
    write_data(here)
    swapped(5, True, 40).to_csv(here / "few.csv", index=False)
    spec = load_spec(spec_in(here, target_train=str(here / "few.csv")))
    uploads = {str(here / file.name): str(file) for file in here.rename(uploaded).iterdir()}
    with without_ray():
        best = run(spec, Options(default_uri(), show_progress=False, report=False, uploads=uploads))
    assert best.trial.labels == 40 and best.trial.audit_accuracy > 0.9
    assert str(uploaded) not in str(best.config.to_dict())
    uploaded.rename(here)
    assert shiftune.evaluate(shiftune.train(best.config, device="cpu"), here / "test.csv").accuracy > 0.9


def test_a_refit_is_not_audited_on_its_labels_and_repeats_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path)
    for name in ("source.csv", "target.csv"):
        table = pd.read_csv(name)
        table.assign(sensor_0=table["sensor_0"].mask(table.index % 9 == 0, -9999)).to_csv(name, index=False)
    noise = np.random.default_rng(0).choice(list("abc"), ROWS)
    pd.read_csv("target.csv").assign(label=noise).to_csv("target.csv", index=False)
    search_here(spec_in(tmp_path, audit="target.csv"))
    assert "-9999" in caplog.text
    caplog.clear()
    shiftune.best("toy", labels=label(range(300)))
    assert not caplog.text
    answers = shiftune.Predictor.load(shiftune.pull("toy", "model", trial=10001)).predict("target.csv")
    expected = np.mean((answers["label"] == noise)[300:])
    assert shiftune.best("toy", trial=10001).trial.audit_accuracy == pytest.approx(expected)


def test_an_estimator_trains_on_the_labels_that_it_has_of_the_target():
    source, target = swapped(0, False), swapped(1, True)
    y, truth = source.pop("label"), target.pop("label")
    model = shiftune.ShiftClassifier(trials=4, steps=20)
    model.fit(source, y, X_target=target, y_target=truth.where(target.index < 40))
    assert model.score(target[40:], truth[40:]) > 0.9
    assert (model.best_.trial.method, model.best_.estimate.labels) == ("refit", 40)
    with pytest.raises(ValueError, match="the class 'd', which y lacks"):
        model.fit(source, y, X_target=target, y_target=["d"] * ROWS)


def test_a_regressor_learns_an_offset_from_a_few_labels():
    source, target = np.random.default_rng(0).normal(size=(2, 300, 3))
    truth = target[:, 0] + 5
    known = np.where(np.arange(300) < 30, truth, np.nan)
    model = shiftune.ShiftRegressor(trials=4, steps=20).fit(source, source[:, 0], target, y_target=known)
    assert model.score(target[30:], truth[30:]) > 0.8 and model.best_.estimate.value < 1


@pytest.mark.parametrize("names", [["one"], ["one", "two"]])
def test_photos_are_not_encoded_again(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = toys.write_domains(tmp_path, toys.patches, 150)
    for seed, name in enumerate(names):
        toys.write_timm_model(Path(name), seed)
    model = {"backbone": [f"./{name}" for name in names], "frozen": True}
    search_here(toys.spec_for(data, method=None, steps=20, search={"trials": 3, "baselines": 4}, model=model))
    pd.Series(np.load(data["target"])["y"][:30], name="label").rename_axis("id").to_csv("labels.csv")
    with monkeypatch.context() as patch:
        patch.setattr(InProcess, "encode", lambda *arguments: pytest.fail("It has encoded them again."))
        shiftune.best("toy", labels="labels.csv")
    refit = shiftune.best("toy", trial=10001)
    pulled = shiftune.Predictor.load(shiftune.pull("toy", "model", trial=10001))
    again = shiftune.train(refit.config, device="cpu")
    assert np.allclose(again.probabilities(data["test"]), pulled.probabilities(data["test"]), atol=1e-4)
    assert refit.estimate.labels == 30

    search = StoredSearch("toy")  # A baseline may read another of the backbones than the winner does.
    readers = {search.config(x).model.label: x for x in search.trials() if x.method != "refit" and x.score}
    base, rival = readers[names[0]], readers[names[-1]]
    spec, store = load_spec(search.spec()), ArrayStore(data_cache())
    refitting = Refitting(spec, search.config(base), base.number, search.data, store)
    labels = dict(zip(search.data.target_ids, [0, 1] * 5, strict=False))
    made = refitting.train(labels, {rival.number: search.config(rival)}, search.model)
    assert np.allclose(made.predicted.outputs[rival.number], search.outputs(rival).calibrated[:10], atol=1e-3)
