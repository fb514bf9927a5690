"""What every method that trains a network has to do. The round trip through a search is in end_to_end."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pretend_gpu import PretendGpu, runs_on_mps
from shiftune_models.configuration.settings import Choice
from shiftune_models.data.batches import Batch
from shiftune_models.methods import METHODS
from shiftune_models.training.resolution import resolve, settings_for
from toys import GRADIENT_METHODS, config_for, same_weights, trained, trainer_for

TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0}
VARIANTS = [
    *((name, {}) for name in GRADIENT_METHODS),
    *((name, TERMS) for name in ("dann", "adda")),
    ("dann", {"optimizer": "adamw", "batch_norm": "joint", "discriminator_layer": "conv2"}),
    ("dsn", {"similarity": "mmd", "reconstruction": "mse"}),
    ("weighted_mada", {"discriminators": "single", "separation_pairs": "all"}),
]


@pytest.fixture(
    scope="module", params=VARIANTS, ids=lambda variant: "-".join([variant[0], *list(variant[1])[:1]])
)
def config(request, images, teacher):
    method, params = request.param
    return config_for(method, images, [teacher], steps=12, **params)


@pytest.fixture(scope="module")
def whole(config, tmp_path_factory):
    """Return the reports and the trainer of an undisturbed run."""
    torch.manual_seed(1)
    trainer = trainer_for(config, tmp_path_factory.mktemp("whole"))
    return list(trainer.run()), trainer


def late_step(trainer):
    trainer.steps_done = trainer.config.train.steps - 1  # past every warm-up
    return trainer.step()


def assert_finite_step(trainer):
    values = late_step(trainer)
    assert all(value.isfinite() for value in values.values()), values
    assert all(p.grad.isfinite().all() for p in trainer.method.parameters() if p.grad is not None)


def test_losses_are_finite_on_saturated_outputs(config, tmp_path):
    trainer = trainer_for(replace(config, params=config.params | {"lr": 1e-9}), tmp_path)
    with torch.no_grad():
        trainer.network.head[1].weight *= 1e4
        for name, parameter in trainer.method.named_parameters():
            if name.startswith("discriminator"):
                parameter *= 30
    assert trainer.network(trainer.batch(0).inputs).logits.softmax(1).min() == 0
    assert_finite_step(trainer)


@pytest.mark.parametrize("same_inputs", [False, True])
def test_losses_are_finite_on_a_batch_of_one_class(config, same_inputs, tmp_path):
    trainer = trainer_for(config, tmp_path)
    batch = trainer.batch(0)
    inputs = torch.ones_like(batch.inputs) if same_inputs else batch.inputs
    trainer.batch = lambda step: Batch(inputs, torch.zeros_like(batch.labels), batch.plain_target)
    assert_finite_step(trainer)


def test_it_repeats_from_its_seed_alone(config, whole, tmp_path):
    _, first = whole
    torch.manual_seed(2)
    assert same_weights(first.method, trained(config, tmp_path).method)
    reseeded = replace(config, train=replace(config.train, seed=1))
    assert not same_weights(first.network, trained(reseeded, tmp_path).network)


@pytest.mark.parametrize("step", [1, 7])
def test_it_resumes_from_a_checkpoint_exactly(config, whole, step, tmp_path):
    expected, undisturbed = whole
    resumed = trainer_for(config, tmp_path)
    resumed.restore(trained(config.ending_at(step), tmp_path).checkpoint())
    assert list(resumed.run()) == expected[step:]
    assert same_weights(undisturbed.method, resumed.method)


def test_looking_at_it_changes_nothing(config, whole, tmp_path):
    watched = trainer_for(config, tmp_path)
    for _ in watched.run():
        watched.pictures()
        watched.network.infer(watched.batch(0).inputs.numpy())
        if watched.method.needs_target:
            watched.discriminator_inputs(8)
    assert same_weights(watched.method, whole[1].method)


def test_its_step_runs_on_the_meta_device(config, tmp_path):
    trainer = trainer_for(config, tmp_path, "meta")
    with PretendGpu() as gpu:
        for values in (trainer.step(), late_step(trainer)):
            assert {value.device.type for value in values.values()} == {"meta"}
    with PretendGpu(may_wait=True) as reporting:
        trainer.method.logged(1)
        trainer.pictures()
        trainer.network.infer(np.zeros((2, *config.model.input_shape), np.uint8), keep_features=True)
    assert [name for name in gpu.operators | reporting.operators if not runs_on_mps(name)] == []


def test_its_step_runs_in_bf16(config, tmp_path):
    trainer = trainer_for(replace(config, train=replace(config.train, precision="bf16")), tmp_path)
    assert_finite_step(trainer)
    losses = {name: value.dtype for name, value in late_step(trainer).items() if name.endswith("_loss")}
    assert losses == dict.fromkeys(losses, torch.float32)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_it_trains_and_resumes_on_a_gpu(config, tmp_path):
    first, second = (trainer_for(config, tmp_path, "cuda") for _ in range(2))
    next(first.run())
    second.restore(first.checkpoint())
    assert all(report.finite for report in second.run())


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_every_searched_setting_changes_the_result(method, images, teacher, tmp_path):
    config = config_for(method, images, [teacher], steps=8)
    settings = settings_for(method, config.model, tuned=True)
    params = {name: setting.default for name, setting in settings.items()}
    if "self_training_threshold" in params:
        params["self_training_threshold"] = 0  # Eight steps make no prediction confident.
    usual = trained(replace(config, params=params), tmp_path)
    for name, setting in settings.items():
        if setting.search is None:
            continue
        values = setting.search.options if isinstance(setting.search, Choice) else [setting.search.high]
        for value in values:
            changed = resolve(replace(config, params=params | {name: value}))
            if changed.params != usual.config.params:
                assert not same_weights(trained(changed, tmp_path).network, usual.network), (name, value)


@pytest.mark.parametrize("method", [name for name in METHODS if "unused" in vars(METHODS[name])])
def test_what_it_calls_unused_changes_nothing(method, images, teacher, tmp_path):
    config = config_for(method, images, [teacher], steps=4)
    steady = {"dropout": 0, "augmentation": "none"}  # a meta-update draws random numbers too
    settings = settings_for(method, config.model)

    def other(setting):
        options = setting.allowed.options if isinstance(setting.allowed, Choice) else ()
        return next((x for x in options if x != setting.default), None) or (setting.default * 2 or 0.5)

    for (switch, off), names in vars(METHODS[method])["unused"].items():
        changes = {name: other(settings[name]) for name in names}
        usual, changed = (
            trained(replace(config, params=steady | {switch: off} | x), tmp_path) for x in ({}, changes)
        )
        torch.testing.assert_close(usual.network.state_dict(), changed.network.state_dict(), msg=switch)


@pytest.mark.parametrize("method", [name for name in GRADIENT_METHODS if not METHODS[name].needs_teachers])
def test_it_trains_on_vectors(method, vectors, tmp_path):
    reports = list(trainer_for(config_for(method, vectors, steps=40, lr=0.01), tmp_path).run())
    assert all(report.finite for report in reports)
    assert min(report.curves["label_loss"] for report in reports) < 0.7


@pytest.mark.parametrize("method", [name for name in GRADIENT_METHODS if METHODS[name].needs_source])
def test_target_train_changes_the_result(method, images, tmp_path):
    config = config_for(method, images, steps=6, extra_data={"target_train": images["few"]})
    trainer = trainer_for(config, tmp_path)
    assert all(report.curves["target_label_loss"] > 0 for report in trainer.run())
    unweighted = trained(replace(config, params={"lambda_target_label": 0}), tmp_path)
    assert not same_weights(trainer.network, unweighted.network)
    on_device = trainer_for(config, tmp_path, "meta")
    with PretendGpu():
        assert late_step(on_device)["target_label_loss"].is_meta
