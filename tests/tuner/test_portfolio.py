import json

import pytest

import toys
from driving import driver
from shiftune.engine.portfolio import PORTFOLIO
from shiftune_models.training.resolution import settings_for


@pytest.mark.parametrize("starts", json.loads(PORTFOLIO.read_bytes())["portfolios"].values())
def test_every_start_is_made_of_settings_that_exist(starts):
    for method, own in starts:
        settings = settings_for(method, None)
        assert own == {name: settings[name].check(name, value) for name, value in own.items()}


@pytest.mark.parametrize(
    ("data", "fewest"), [("vectors", 7), ("series", 12), ("amounts", 10), ("images", 12)]
)
def test_optuna_chooses_much_of_a_default_search(data, fewest, request, tmp_path):
    with driver(
        toys.spec_for(request.getfixturevalue(data), method=None, search={"trials": 24}), tmp_path
    ) as own:
        assert 24 - len(own.plan.space.first_candidates()) - own.plan.mixes >= fewest


@pytest.mark.parametrize("data", ["vectors", "amounts"])
def test_a_short_search_of_columns_tries_several_alphas_and_asks_optuna(data, request, tmp_path):
    spec = toys.spec_for(request.getfixturevalue(data), method=None, search={"trials": 8})
    with driver(spec, tmp_path) as own:
        searched = [order.candidate for order in own.queue.startable([]) if not order.is_baseline]
    assert len({x.params["alpha_max"] for x in searched if x and x.method == "dann"}) > 1
    assert len(searched) == 7 and None in searched


@pytest.mark.parametrize(("keys", "networks", "seeds"), [({}, 1, 0), ({"ensemble": False}, 6, 2)])
def test_a_mixed_baseline_spares_networks_and_seeds(keys, networks, seeds, vectors, tmp_path):
    search = {"trials": 8, "baselines": 12, "baseline_seeds": 3}
    with driver(toys.spec_for(vectors, method=None, search=search, selection=keys), tmp_path) as own:
        grid = [order.candidate.method for order in own.queue.startable([]) if order.is_baseline]
        assert (grid.count("source_only"), own.remaining()[1] - len(grid)) == (networks, seeds)
    assert set(grid) == {"source_only", "linear", "trees", "forest"}


@pytest.mark.parametrize(
    ("metric", "space", "samplings"),
    [
        (None, {}, {"natural"}),
        ("balanced_accuracy", {}, {"natural", "balanced"}),
        ("balanced_accuracy", {"sampling": "natural"}, {"natural"}),
    ],
)
def test_starts_balance_the_classes_only_in_a_search_that_may(metric, space, samplings, vectors, tmp_path):
    spec = toys.spec_for(vectors, method=None, search={"space": space}, selection={"metric": metric})
    with driver(spec, tmp_path) as own:
        assert {start.params["sampling"] for start in own.plan.space.simple} == samplings


def test_a_default_search_has_room_for_the_nearest_of_several_sources(vectors, tmp_path):
    keys = {"source": [vectors["source"], vectors["test"]], "target_validation": vectors["few"]}
    with driver(toys.spec_for(vectors, method=None, data_keys=keys, search={"trials": 24}), tmp_path) as own:
        given = [order.candidate for order in own.queue.startable([]) if order.candidate]
    assert [x.method for x in given if x.params["sources"] == "nearest"] == ["trees", "linear"]


def test_a_named_method_starts_only_from_its_own_configs(series, tmp_path):
    with driver(toys.spec_for(series, method="cdan"), tmp_path) as own:
        assert {start.method for start in own.plan.space.first_candidates()} == {"cdan"}
