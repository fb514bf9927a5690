import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from shiftune_models import Config, InputError, Predictor, ShiftuneError, evaluate, train
from shiftune_models.tasks.classification.task import Classification
from toys import config_for, readings, same_weights, save, shapes


@pytest.mark.parametrize("name", ["config.yaml", "config.json"])
def test_a_config_survives_its_file(name, images, tmp_path):
    config = config_for("dann", images, alpha_max=1e-5, lr=0.1 + 0.2, batch_norm="none").ending_at(7)
    config.save(tmp_path / name)
    assert Config.load(tmp_path / name) == config


def test_a_configs_paths_start_at_its_folder(images, tmp_path):
    config = config_for("source_only", images)
    replace(config, data=replace(config.data, source="data/a.npz")).save(tmp_path / "config.yaml")
    assert Config.load(tmp_path / "config.yaml").data.source == str(tmp_path / "data" / "a.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade shiftune"),
        ({"train": {"step": 5}}, "Did you mean 'steps'"),
        ({"train": {"steps": "many"}}, r"train\.steps must be of type int"),
        ({"train": {"steps": 5, "selected_step": 9}}, "selected_step must be between"),
        ({"method": "dan2"}, "Unknown method"),
        ({"params": {"alpha": 1}}, "Did you mean 'alpha_max'"),
        ({"params": {"lr": -1}}, "lr must be at least 0"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(change, message, images, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config_for("dann", images).to_dict() | change))
    with pytest.raises(InputError, match=message):
        train(tmp_path / "config.json", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_model_replaces_only_a_model(images, teacher, tmp_path):
    config, folder = config_for("source_only", images, steps=2), shutil.copytree(teacher, tmp_path / "model")
    assert same_weights(train(config, folder, device="cpu"), Predictor.load(folder, "cpu"))
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a model"):
        train(config, folder)
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_run_that_diverges_keeps_the_earlier_model(images, teacher, tmp_path):
    folder = shutil.copytree(teacher, tmp_path / "model")
    with pytest.raises(ShiftuneError, match="diverged"):
        train(config_for("dann", images, lr=1e9, batch_norm="none"), folder, device="cpu")
    assert same_weights(Predictor.load(folder), Predictor.load(teacher))


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_damaged_model_is_named(name, teacher, tmp_path):
    folder = shutil.copytree(teacher, tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        Predictor.load(folder)


def test_changed_data_is_a_warning(images, caplog):
    config = train(config_for("dann", images, steps=1), device="cpu").config
    train(replace(config, data=replace(config.data, target=images["test"])), device="cpu")
    assert [record.getMessage()[:22] for record in caplog.records] == ["The target has changed"]


def test_predictions_come_in_input_order(teacher, tmp_path):
    x, y = shapes(60, 5)
    predicted = Predictor.load(teacher).probabilities(save(tmp_path / "x.npz", x)).argmax(1)
    assert (predicted == y).mean() > 0.8
    assert evaluate(teacher, save(tmp_path / "xy.npz", x, y)).accuracy == (predicted == y).mean()


def test_balanced_accuracy_is_the_mean_recall():
    given, task = (np.array([0, 0, 0, 0, 1]), np.array([0, 0, 0, 1, 1])), Classification(("a", "b"))
    assert (task.metrics.primary(*given), task.metrics.primary(*given, balanced=True)) == (0.8, 0.75)


def test_a_model_of_a_later_format_is_refused(teacher, tmp_path):
    file = shutil.copytree(teacher, tmp_path / "model") / "model.json"
    file.write_text(json.dumps({"version": 2, "unheard_of": True}))
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Predictor.load(file.parent)


def test_more_steps_stretch_the_schedules(images):
    config, short, long = config_for("dann", images, alpha_schedule="linear").ending_at(10), [], []
    train(config, on_report=short.append)
    train(config, steps=200, on_report=long.append)
    assert [report.step for report in long] == [10 * report.step for report in short]
    assert [x.curves["alpha"] for x in long] == pytest.approx([(x.step - 1) / 200 for x in long])


def test_an_interrupted_training_resumes_to_the_same_weights(images, tmp_path):
    def interrupt(report):
        if report.step == 12:
            raise KeyboardInterrupt

    config, later = config_for("dann", images), []
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "model", source=shapes(240, 0), device="cpu", on_report=interrupt)
    resumed = train(config, tmp_path / "model", device="cpu", on_report=later.append)
    assert later[0].step == 13
    assert same_weights(resumed, train(config, device="cpu"))
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


def test_more_data_may_bring_new_categories(tables, table_model, tmp_path, caplog):
    readings(100, 9).assign(line="west").to_csv(tmp_path / "more.csv", index=False)
    model = train(table_model.config, source=[tables["source"], tmp_path / "more.csv"], device="cpu")
    assert model.config.model.input_shape[0] == table_model.config.model.input_shape[0] + 1
    assert evaluate(model, tables["test"]).accuracy > 0.9
    assert not caplog.records


@pytest.mark.parametrize(
    ("edits", "last"),
    [({}, 10), ({"steps": 60}, 30), ({"steps": 4}, 2), ({"steps": 60, "selected_step": 15}, 15)],
)
def test_the_selected_step_follows_edited_steps(edits, last, vectors, tmp_path, caplog):
    config, reports = config_for("dann", vectors, train={"selected_step": 10}), []
    config.save(file := tmp_path / "config.json")
    document = json.loads(file.read_text())
    document["train"] |= edits
    file.write_text(json.dumps(document))
    train(file, on_report=reports.append)
    assert reports[-1].step == replace(config.ending_at(10).train, **edits).selected_step == last
    assert ("selected_step follows" in caplog.text) == (list(edits) == ["steps"])


def test_an_earlier_config_that_ends_early_says_so(vectors, caplog):
    train(config_for("dann", vectors, train={"selected_step": 2}))
    assert "Training ends at step 2 of 20" in caplog.text
