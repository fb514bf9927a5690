import numpy as np
import pytest

from shiftune import InputError
from shiftune.engine.sampler import Sampler
from shiftune.records import Trial
from shiftune.specs.space import Candidate, Space
from shiftune.specs.spec import SearchSpec
from shiftune_models.configuration.config import ModelConfig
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
    "model", [DIGITS, ModelConfig("resnet18", (3, 64, 64), True, True, (), {"library": "timm", "width": 8})]
)
def test_a_search_that_names_no_method_gives_trials_and_baselines_adamw_and_its_rates(model):
    within = Space(("dann", "mcc"), model, {}, tuned=True)
    drawn = [trial.params for trial in searched(within, 12, lambda trial: 1.0, "random")]
    for params in drawn + [each.params for each in within.first_candidates() + within.baselines(12)]:
        assert (params["optimizer"], params["lr_schedule"]) == ("adamw", "cosine")
        assert 0.001 <= params["lr"] <= 0.01
    assert within.describe()["dann.lr"] == "0.001 to 0.01 (log)"
    assert Space(("dann",), model, {"optimizer": "sgd"}, tuned=True).published("dann").params["lr"] == 0.03
    assert Space(("dann",), model, {}).published("dann").params["optimizer"] == "sgd"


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


def test_the_default_sampler_is_random_for_30_trials_and_then_learns():
    auto, random = (
        [trial.params for trial in searched(space(["dann", "mcc"]), 50, lambda t: -t.params["lr"], kind)]
        for kind in (SearchSpec().sampler, "random")
    )
    assert auto[:30] == random[:30]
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
