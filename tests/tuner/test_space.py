from dataclasses import dataclass

import numpy as np
import pytest

from shiftune import InputError
from shiftune.engine.sampler import Sampler
from shiftune.records import Trial
from shiftune.specs.space import Candidate, Space
from shiftune.specs.spec import SearchSpec
from shiftune_models import Choice, Method, register, setting
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import take
from shiftune_models.training.resolution import settings_for

DIGITS = ModelConfig("digits", (1, 28, 28))


def space(methods=("dann",), **overrides):
    return Space(methods, DIGITS, overrides)


def searched(within, count, judge, kind="tpe"):
    """`judge` gives a trial's score, or the state in which it dies."""
    trials, sampler = [], Sampler(within, 0, kind, [])
    for number in range(count):
        asked = sampler.ask(number, None)
        trial = Trial(number=number, is_baseline=False, method=asked.method, params=asked.params, seed=0)
        result = judge(trial)
        trial.usable = not isinstance(result, str)
        trial.state = "complete" if trial.usable else result
        trial.measures = {"score": result if trial.usable else 0.1}
        sampler.tell(trial)
        trials.append(trial)
    return trials


def test_the_first_trial_is_the_papers_within_the_specs_ranges():
    paper = space().published("dann").params
    assert [paper[name] for name in ("alpha_max", "alpha_schedule", "lr")] == [1, "sigmoid", 0.01]
    assert paper["lambda_mcc"] == paper["lambda_self_training"] == 0
    narrowed = space(alpha_max={"low": 1e-5, "high": 0.1}, alpha_schedule="Linear").published("dann").params
    assert narrowed == paper | {"alpha_max": 0.1, "alpha_schedule": "linear"}


@pytest.mark.parametrize(
    "model",
    [
        DIGITS,
        ModelConfig("resnet18", (3, 64, 64), True, True, (), {"library": "timm", "width": 8}),
    ],
)
def test_the_tuned_recipe_gives_trials_and_baselines_adamw_and_its_rates(model):
    within = Space(("dann", "mcc"), model, {}, tuned=True)
    drawn = [trial.params for trial in searched(within, 12, lambda trial: 1.0, "random")]
    for params in drawn + [each.params for each in within.first_candidates() + within.baselines(12)]:
        assert (params["optimizer"], params["lr_schedule"]) == ("adamw", "cosine")
        assert 0.001 <= params["lr"] <= 0.01
    assert within.describe()["dann.lr"] == "0.001 to 0.01 (log)"
    assert Space(("dann",), model, {"optimizer": "sgd"}, tuned=True).published("dann").params["lr"] == 0.03
    assert Space(("dann",), model, {}).published("dann").params["optimizer"] == "sgd"


def test_a_fine_tuned_backbone_gets_the_recipe_at_its_own_rates():
    model = ModelConfig("resnet18", (3, 64, 64), True, False, (), {"library": "timm", "width": 8})
    params = Space(("dann",), model, {}, tuned=True).published("dann").params
    assert [params[x] for x in ("optimizer", "lr", "backbone_lr_scale")] == ["adamw", 0.001, 0.1]
    assert params["lambda_mcc"] > 0 and params["self_training_warmup"] > 0


@pytest.mark.parametrize(
    ("lr", "optimizer"), [(0.003, "adamw"), (0.05, "sgd"), ({"low": 0.003, "high": 0.1}, "sgd")]
)
def test_a_rate_that_only_sgd_can_take_gets_sgd(lr, optimizer):
    within = Space(("dann",), DIGITS, {"lr": lr}, tuned=True)
    assert {x.params["optimizer"] for x in within.first_candidates() + within.baselines(3)} == {optimizer}


def test_a_long_search_remembers_its_best_and_its_latest():
    earlier = searched(space(), 400, lambda trial: -abs(trial.number - 3), "random")
    remembered = [x.value for x in Sampler(space(), 0, "auto", earlier)._memory.trials]
    assert len(remembered) == 100 and {0, -396} <= set(remembered)


def test_on_colour_digits_each_methods_defaults_and_the_baselines_try_both_augmentations():
    colour = ModelConfig("digits", (3, 32, 32))
    within = Space(("dann", "dsn"), colour, {})
    plain = [within.published("dann"), within.published("dsn")]
    assert {each.params["augmentation"] for each in plain} == {"affine"}
    recoloured = [Candidate(each.method, each.params | {"augmentation": "affine_colour"}) for each in plain]
    assert within.first_candidates() == plain + recoloured
    assert {each.params["augmentation"] for each in within.baselines(12)} == {"affine", "affine_colour"}
    assert Space(("dann", "dsn"), colour, {"augmentation": "affine"}).first_candidates() == plain
    assert space().first_candidates() == [space().published("dann")]


def test_a_student_and_its_baselines_share_an_optimiser():
    within = Space(("l2t_ww",), ModelConfig("digits", (3, 32, 32)), {}, tuned=True)
    assert {each.params["optimizer"] for each in within.first_candidates() + within.baselines(12)} == {"sgd"}


def test_a_list_of_methods_is_one_conditional_space():
    within = space(("dann", "dsn", "mcc"), lr=0.02, dsn={"lambda_difference": 0.05})
    trials = searched(within, 24, lambda trial: 1.0)
    assert {trial.method for trial in trials} == {"dann", "dsn", "mcc"}
    for trial in trials:
        assert trial.params.keys() == settings_for(trial.method, DIGITS).keys()
        assert trial.params["lr"] == 0.02
        assert trial.params.get("lambda_difference", 0.05) == 0.05
    assert all(trial.params["mcc_temperature"] % 1 for trial in trials if trial.method == "mcc")


def test_baselines_have_every_choice_of_normalisation_and_three_learning_rates():
    within = space(augmentation="none")
    baselines = [candidate.params for candidate in within.baselines(12)]
    assert len({(p["lr"], p["input_norm"], p["batch_norm"]) for p in baselines}) == 3 * 2 * 2
    assert {p["augmentation"] for p in baselines} == {"none"}
    assert (len(within.baselines(5)), within.baselines(0)) == (5, [])


@pytest.mark.parametrize("state", ["stalled", "diverged", "collapsed", "outranked", "failed"])
def test_optuna_stops_proposing_what_is_stopped(state):
    def stopped_share(sampler):
        trials = searched(space(), 50, lambda t: state if t.params["alpha_max"] > 0.3 else 1.0, sampler)
        return np.mean([not trial.usable for trial in trials[20:]])

    assert stopped_share("tpe") < 0.6 * stopped_share("random")  # half of the range is stopped


def test_the_default_sampler_is_random_for_4_trials_and_then_learns():
    auto, random = (
        [trial.params for trial in searched(space(["dann", "mcc"]), 50, lambda t: -t.params["lr"], kind)]
        for kind in (SearchSpec().sampler, "random")
    )
    assert auto[:4] == random[:4] and auto[4] != random[4]
    later, later_random = (np.median([p["lr"] for p in found[30:]]) for found in (auto, random))
    assert later < later_random / 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"alpha_max": {"low": 2, "high": 1}}, r"low \(2\) above high \(1\)"),
        ({"alpha_max": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"alpha_max": [1, 2]}, "bare list"),
        ({"alpha_max": {"low": 1}}, "both low and high"),
        ({"alpha_max": -1}, "at least 0"),
        ({"alpha_mx": 1}, "Did you mean 'alpha_max'"),
        ({"alpha_schedule": {"choices": ["sigmod"]}}, "Did you mean 'sigmoid'"),
        ({"dann": {"lambda_difference": 1}}, r"search\.space\.dann"),
    ],
)
def test_a_bad_range_is_refused_by_cause(overrides, message):
    with pytest.raises(InputError, match=message):
        space(**overrides)


def test_the_baseline_follows_what_the_methods_sections_agree_on():
    sections = {"dann": {"augmentation": "none", "dropout": 0.1}, "cdan": {"augmentation": "none"}}
    params = space(("dann", "cdan"), **sections).baselines(1)[0].params
    assert (params["augmentation"], params["dropout"]) == ("none", 0.5)


@pytest.mark.parametrize(
    ("method", "overrides", "unused"),
    [
        ("dsn", {"similarity": "mmd"}, {"alpha_max", "alpha_schedule"}),
        ("dann", {"alpha_max": 0}, {"alpha_schedule"}),
        ("cdan", {"lambda_domain": 0}, {"alpha_max", "alpha_schedule"}),
        ("mcc", {"lambda_mcc": 0}, {"mcc_temperature"}),
        ("weighted_mada", {"target_weights": "prediction"}, {"similarity_temperature"}),
        ("weighted_mada", {"discriminators": "single"}, {"similarity_temperature"}),
        ("l2t_ww", {"lambda_transfer": 0}, {"meta_lr"}),
        ("source_only", {"batch_norm": {"choices": ["joint", "per_domain"]}}, {"batch_norm"}),
    ],
)
def test_an_unused_setting_is_not_searched(method, overrides, unused):
    within = space([method], **overrides)
    assert set(within.searched()) == set(space([method]).searched()) - unused - set(overrides)
    trials, published = searched(within, 4, lambda trial: 1.0), within.published(method).params
    for name in unused:
        assert {trial.params[name] for trial in trials} == {published[name]}
        assert within.describe()[f"{method}.{name}"] == str(published[name])


def test_alpha_is_searched_only_in_the_trials_that_use_it():
    within = space(["dsn"], similarity={"choices": ["dann", "mmd"]})
    drawn = [Candidate(trial.method, trial.params) for trial in searched(within, 16, lambda trial: 1.0)]
    assert {(x.params["similarity"], x.params["alpha_max"] == 1) for x in drawn} == {
        ("dann", False),
        ("mmd", True),
    }
    without = next(x for x in drawn if x.params["similarity"] == "mmd")
    assert within.with_lower_alpha(without) is None
    # An earlier search drew one all the same. Its trial still counts, and is a warm start as it is.
    earlier = Candidate("dsn", without.params | {"alpha_max": 0.3})
    assert within.nearest(earlier) == earlier == Sampler(within, 0, "tpe", []).ask(0, earlier)


def test_a_users_method_declares_choices_as_lists(own_methods):
    @dataclass(frozen=True)
    class Settings:
        norm: str = setting("L1", Choice(["L1", "L2"]), search=Choice(options=["L1", "L2"]))
        depth: int = setting(1, Choice(range(1, 4)), search=Choice([1, 3]))

    register(type("Own", (Method,), {"name": "own", "Settings": Settings}))
    drawn = [take(Settings, trial.params) for trial in searched(space(["own"]), 16, lambda trial: 1.0)]
    assert {(x.norm, x.depth) for x in drawn} == {("L1", 1), ("L1", 3), ("L2", 1), ("L2", 3)}
    assert space(["own"], norm="l2").published("own").params["norm"] == "L2"
    with pytest.raises(InputError, match="depth must be one of 1, 2, 3"):
        space(["own"], depth=4)
    for wrong in ("L1", [], [None]):
        with pytest.raises(InputError, match="Choice takes a list"):
            Choice(wrong)


def test_the_gaussian_process_learns_too():
    trials = searched(space(), 10, lambda trial: -abs(np.log(trial.params["lr"] / 0.09)), "gp")
    assert max(trial.score for trial in trials[4:]) > max(trial.score for trial in trials[:4])
