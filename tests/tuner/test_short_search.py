"""A default search of a small table trains short networks, and is light enough to do without Ray."""

import pytest
import yaml

import shiftune
import toys
from shiftune.engine.kept import Kept
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune_models.data.store import ArrayStore

SHORT, USUAL = (400, 64, True), (1000, 256, False)


def tables(folder, rows=200):
    places = {role: str(folder / f"{role}.csv") for role in ("source", "target")}
    for seed, place in enumerate(places.values()):
        toys.readings(rows, seed, shifted=bool(seed)).to_csv(place, index=False)
    return places


def sizes(spec, folder, kept=None):
    plan, _ = make_plan(load_spec(spec), ArrayStore(folder / "store"), kept)
    width = plan.space.published("dann").params["discriminator_width"]
    return plan.template.train.steps, width, plan.is_light


@pytest.mark.parametrize(
    ("keys", "kept", "expected"),
    [
        ({}, Kept(), SHORT),
        ({}, Kept(steps=400), SHORT),
        ({}, Kept(steps=1000), USUAL),
        ({"train": {"steps": 400}}, Kept(steps=400), (400, 256, False)),
        ({"method": "dann"}, Kept(), USUAL),
        ({"search": {"concurrency": 1, "trials": 8}, "resources": {"gpus_per_trial": 0}}, Kept(), SHORT),
        ({"search": {"concurrency": 2}}, Kept(), (400, 64, False)),
        ({"search": {"trials": 25}}, Kept(), (400, 64, False)),
        ({"search": {"time_budget": "1h"}}, Kept(), (400, 64, False)),
        ({"resources": {"gpus_per_trial": 0.5}}, Kept(), (400, 64, False)),
        ({"resources": {"cpus_per_trial": 2}}, Kept(), (400, 64, False)),
    ],
)
def test_the_spec_and_an_earlier_start_come_before_the_short_search(keys, kept, expected, tmp_path):
    assert sizes({"name": "a", "data": tables(tmp_path)} | keys, tmp_path, kept) == expected


def test_a_large_table_and_one_with_target_labels_get_the_usual_search(tmp_path):
    assert sizes({"name": "a", "data": tables(tmp_path, 3500)}, tmp_path) == USUAL
    toys.readings(30, 2, shifted=True).to_csv(tmp_path / "few.csv", index=False)
    data = tables(tmp_path) | {"target_validation": str(tmp_path / "few.csv")}
    assert sizes({"name": "a", "data": data}, tmp_path) == USUAL


@pytest.mark.parametrize(("cores", "gpus"), [(2, 0), (16, 1)])
@pytest.mark.parametrize("kind", ["tables", "glyphs"])
def test_the_spec_that_init_writes_gets_the_same_search(kind, cores, gpus, images, tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda **options: cores)
    monkeypatch.setattr("shiftune.commands.init._usable_gpus", lambda: gpus)
    data = tables(tmp_path) if kind == "tables" else {role: images[role] for role in ("source", "target")}

    def planned(spec):
        plan, _ = make_plan(load_spec(spec), ArrayStore(tmp_path / "store"))
        search = plan.spec.search
        return plan.template.train, search.trials, plan.is_light, plan.space.baselines(search.baselines)

    assert planned(yaml.safe_load(shiftune.init(*data.values()))) == planned({"name": "a", "data": data})
