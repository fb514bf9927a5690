"""An output replaces only an earlier output of its kind, from the same search. No Ray runs here."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import shiftune
import toys
from homes import contents, search_here, without_ray


def spec(tables, name):
    return toys.spec_for(tables, name, "linear", search={"trials": 1, "baselines": 0})


@pytest.fixture(scope="module")
def project(tables, tmp_path_factory):
    """It has the searches `pumps` and `valves`, and another home with a `pumps` of its own."""
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        for home, name in (("other", "pumps"), ("home", "valves"), ("home", "pumps")):
            patch.setenv("SHIFTUNE_HOME", str(folder / home))
            search_here(spec(tables, name))
        shiftune.pull("pumps", folder / "model")
    return folder


@pytest.fixture(autouse=True)
def home(project, monkeypatch):
    monkeypatch.setenv("SHIFTUNE_HOME", str(project / "home"))
    return project / "home"


@pytest.fixture
def writers(project, tables):
    """Each goes by a name that its output may have."""
    model, data = project / "model", tables["target"]
    config = shiftune.best("pumps").config
    brief = toys.spec_for(tables, steps=2)
    return {
        "answers.csv": lambda path: shiftune.predict(model, data, path, probabilities=True),
        "answers.parquet": lambda path: shiftune.predict(model, data, path, probabilities=True),
        "best.yaml": config.save,
        "best.json": config.save,
        "report.html": lambda path: shiftune.report("pumps", path),
        "form.csv": lambda path: shiftune.suggest_labels("pumps", output=path),
        "model.onnx": lambda path: shiftune.export(model, path),
        "spec.yaml": lambda path: shiftune.init(tables["source"], data, output=path),
        "sheet.png": lambda path: shiftune.doctor(brief, contact_sheet=path),
    }


def test_a_file_is_replaced_only_by_its_own_kind(writers, tables, home, tmp_path):
    made = {}
    for name, write in writers.items():
        (tmp_path / name).touch()  # as `mktemp` leaves one
        write(tmp_path / name)
        write(tmp_path / name)
        made[name] = (tmp_path / name).read_bytes()
    source = pd.read_csv(tables["source"])
    answers = pd.read_csv(tmp_path / "answers.csv")
    figure = Figure(figsize=(8, 6))
    figure.add_subplot().plot([1, 2])
    figure.savefig(tmp_path / "plot.png", dpi=100)
    precious = [
        source.to_csv(index=False).encode(),
        b"id,label\n0,=bad\n1,\n",
        b"id,label,confidence\n0,=bad,0.9\n",
        b"id,value,low,high\n0,10.5,10.25,11.0\n",
        answers.assign(checked="yes").to_csv(index=False).encode(),
        answers.astype({"id": str}).to_parquet(),
        b"<!doctype html><title>My report</title>",
        (home / "mlflow.db").read_bytes(),
        (tmp_path / "plot.png").read_bytes(),
    ]
    for name, write in writers.items():
        others = [content for other, content in made.items() if other.split(".")[0] != name.split(".")[0]]
        for content in precious + others:
            (tmp_path / name).write_bytes(content)
            with pytest.raises(shiftune.InputError, match=f"{name} exists"):
                write(tmp_path / name)
            assert (tmp_path / name).read_bytes() == content


def test_a_regressions_predictions_are_an_earlier_output(amounts, tmp_path):
    model = shiftune.train(toys.drafted("linear", amounts), device="cpu")
    for name in ("values.csv", "values.parquet") * 2:
        shiftune.predict(model, np.load(amounts["test"])["x"], tmp_path / name)
    assert (
        len(pd.read_csv(tmp_path / "values.csv")) == len(pd.read_parquet(tmp_path / "values.parquet")) == 90
    )


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_folder_is_not_a_model_by_its_files_names(name, tmp_path):
    (tmp_path / name).write_text('{"format": "layers-model"}')
    with pytest.raises(shiftune.InputError, match="something other than a model"):
        shiftune.pull("pumps", tmp_path)


def test_what_git_and_file_managers_leave_does_not_stop_a_model(tmp_path):
    (tmp_path / ".gitignore").write_text("*.safetensors")
    shiftune.pull("pumps", tmp_path)
    for name in (".DS_Store", "._model.json", "Thumbs.db"):
        (tmp_path / name).touch()
    shiftune.decide(tmp_path, costs={"=bad": 2})
    assert shiftune.Predictor.load(tmp_path).config.decision.costs
    assert (tmp_path / ".gitignore").read_text() == "*.safetensors"
    (tmp_path / ".env").touch()
    with pytest.raises(shiftune.InputError, match=r"such as \.env"):
        shiftune.decide(tmp_path, costs={"=bad": 3})


def test_a_damaged_model_can_be_pulled_again(project, tmp_path):
    folder = shutil.copytree(project / "model", tmp_path / "model")
    (folder / "model.json").write_bytes((folder / "model.json").read_bytes()[:50])
    assert shiftune.Predictor.load(shiftune.pull("pumps", folder)).config.origin.search == "pumps"


def test_a_namesakes_files_give_way_by_name(project, tmp_path, monkeypatch, caplog):
    references = []
    for place in ("home", "other"):
        monkeypatch.setenv("SHIFTUNE_HOME", str(project / place))
        shiftune.report("pumps", tmp_path / "report.html")
        shiftune.pull("pumps", tmp_path / "model")
        config = shiftune.best("pumps").config
        config.save(tmp_path / "best.yaml")
        references.append(f"pumps@{config.origin.search_id[:8]}")
    for kind in ("report", "model", "config"):
        assert f"The {kind} from the search {references[0]} in" in caplog.text
    assert references[1] in (tmp_path / "report.html").read_text()


def test_another_searchs_files_stay(tables, tmp_path):
    name = "valves"
    shiftune.report("pumps", tmp_path / "report.html")
    shiftune.best("pumps").config.save(tmp_path / "best.yaml")
    model = shiftune.pull("pumps", tmp_path / "model")
    theirs, config = shiftune.pull(name, tmp_path / "theirs"), shiftune.best(name).config
    before = contents(tmp_path)
    for write in (
        lambda: shiftune.report(name, tmp_path / "report.html"),
        lambda: config.save(tmp_path / "best.yaml"),
        lambda: replace(config, origin=None).save(tmp_path / "best.yaml"),
        lambda: shiftune.pull(name, model),
        lambda: shiftune.train(config, model, track=False),
        lambda: shiftune.decide(theirs, costs={"=bad": 2}, output=model),
        lambda: shiftune.Predictor.load(theirs).save(model),
        lambda: shiftune.adapt(theirs, tables["test"], name="fans", output=model),
    ):
        with pytest.raises(shiftune.InputError, match="from the search pumps@"):
            write()
    assert contents(tmp_path) == before


def adapt(*arguments, **options):
    with without_ray():
        return shiftune.adapt(*arguments, show_progress=False, **options)


def test_each_months_adapted_model_replaces_the_last_and_says_so(project, tables, tmp_path, caplog):
    first = adapt(project / "model", tables["test"], output=tmp_path / "candidate")
    second = adapt(project / "model", tables["source"], output=tmp_path / "candidate")
    assert shiftune.Predictor.load(tmp_path / "candidate").config.origin.search == second.search
    assert caplog.text.count(f"The model from the search {first.search}@") == 1


@pytest.mark.parametrize(
    "rule", [{"costs": {"=bad": 20}}, {"flag": "=bad", "threshold": 0.00002}, {"flag": "=bad", "catch": 0.9}]
)
def test_adapt_carries_a_rule_over_without_the_old_weights_threshold(rule, project, tables, tmp_path, caplog):
    old = shiftune.decide(
        project / "model", tables["target"], output=tmp_path / "old", **rule
    ).config.decision
    for _ in range(2):
        best = adapt(tmp_path / "old", tables["test"], output=tmp_path / "new")
    new = shiftune.Predictor.load(tmp_path / "new").config.decision
    assert new == best.config.decision
    assert (new.flag, new.catch, new.costs, new.labels) == (old.flag, old.catch, old.costs, 0)
    if "catch" in rule:
        assert new.threshold != old.threshold and "its threshold is a guess" in caplog.text
    else:
        assert new.threshold == pytest.approx(rule.get("threshold", 1 / 21))


def test_a_pulled_model_knows_its_source_without_the_file(project, tables, monkeypatch):
    monkeypatch.delattr("shiftune_models.inference.deciding._learnt_from_files")
    with pytest.raises(shiftune.InputError, match="was trained on"):
        shiftune.decide(shiftune.Predictor.load(project / "model"), tables["source"], flag="=bad", catch=0.9)
