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


@pytest.mark.parametrize("data", ["vectors", "series", "amounts", "images"])
def test_optuna_chooses_half_of_a_default_search(data, request, tmp_path):
    with driver(
        toys.spec_for(request.getfixturevalue(data), method=None, search={"trials": 24}), tmp_path
    ) as own:
        assert 24 - len(own.plan.space.first_candidates()) - own.plan.mixes >= 12


def test_a_named_method_starts_only_from_its_own_configs(series, tmp_path):
    with driver(toys.spec_for(series, method="cdan"), tmp_path) as own:
        assert {start.method for start in own.plan.space.first_candidates()} == {"cdan"}
