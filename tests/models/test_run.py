"""What `Run` promises a user's own loop: the same weights in production, and a model that stays theirs."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from shiftune_models import InputError, Run
from shiftune_models.functions.adapter import can_run
from shiftune_models.methods import METHODS
from small_loop import (
    CPU,
    HELD_OUT,
    SOURCE,
    TARGET,
    TERMS,
    Net,
    Scoring,
    classes_loss,
    config_of,
    has_hooks,
    train,
    with_an_eval_pass,
)
from toys import same_weights


@pytest.mark.parametrize("method", [name for name in METHODS if can_run(name, {"labels", "decoder"})])
def test_production_has_the_trials_weights_bit_for_bit(method, run_of, tmp_path):
    def function(run):
        return train(
            run, with_labels=True, decoder=nn.Linear(16, 8), augment=lambda x: x + torch.randn_like(x)
        )

    observer, params = Scoring(), TERMS if METHODS[method].needs_target else {}
    trial = function(run_of(method, observer, **params))
    config_of(method, **params).save(tmp_path / "best.yaml")
    shipped = function(Run.load(tmp_path / "best.yaml", "cpu"))
    assert same_weights(trial, shipped) and not has_hooks(shipped)
    Net().load_state_dict(shipped.state_dict(), strict=True)
    assert all(report.finite for report in observer.reports)
    assert [report.step for report in observer.reports] == [100 * n // 12 for n in range(1, 13)]
    assert ("self_training_loss" in observer.reports[-1].curves) == bool(params)


def test_a_baseline_is_the_bare_loop_and_never_opens_the_target(run_of):
    class Bare:
        def adapt(self, model, **options):
            return self

        def parameters(self):
            return []

        def __call__(self, loss, labels):
            return loss

    baseline = train(run_of("source_only"), target="there is no such file")
    run_of()  # for its seeds
    assert same_weights(baseline, train(Bare()))


def test_adapting_helps_and_each_domain_has_its_own_statistics(run_of):
    run = run_of("dann", alpha_max=0.3, lambda_mcc=1.0)
    adapted, baseline = train(run, epochs=12).eval(), train(run_of("source_only"), epochs=12).eval()
    x, y = TARGET.tensors
    assert (adapted(x).argmax(1) == y).float().mean() > (baseline(x).argmax(1) == y).float().mean() + 0.05
    linear, norm = adapted.body[:2]
    torch.testing.assert_close(norm.running_mean, linear(x).mean(0), atol=0.5, rtol=0)
    with run.adapter.on_source():
        torch.testing.assert_close(norm.running_mean, linear(SOURCE.tensors[0]).mean(0), atol=0.5, rtol=0)


def test_the_targets_labels_change_nothing(run_of):
    relabelled = TensorDataset(TARGET.tensors[0], 0 * TARGET.tensors[1])
    assert same_weights(*(train(run_of(**TERMS), target=each) for each in (TARGET, relabelled)))


def test_a_returned_average_is_what_ships_and_the_state_resumes(run_of):
    run = run_of()
    average = torch.optim.swa_utils.AveragedModel(train(run))
    average.module.head.bias.data += 1
    assert same_weights(run.finish(average), average.module)
    resumed = run_of().adapt(Net(), "body", TARGET, steps=20)
    resumed.load_state_dict(run.adapter.state_dict())
    assert resumed.steps_done == 12 and same_weights(resumed, run.adapter)


def test_a_loop_may_stop_early_and_leaves_no_hook(run_of, tmp_path, caplog):
    run = run_of()
    trial = run.finish(train(run, steps=120))
    assert "called 12 times, and not steps=120" in caplog.text
    shipped = train(Run(config_of(), CPU, tmp_path), steps=120)
    assert same_weights(trial, shipped) and not has_hooks(trial) and not has_hooks(shipped)


def test_the_loops_own_validation_can_have_the_sources_statistics(run_of, monkeypatch):
    warnings = []
    monkeypatch.setattr("shiftune_models.functions.adapter.warn_once", warnings.append)

    def validating(model, x, y):
        with torch.no_grad(), run.adapter.on_source():
            found = model.eval()(HELD_OUT.tensors[0])
        torch.testing.assert_close(found, run.adapter.infer(HELD_OUT[:], from_source=True)[0])
        return classes_loss(model.train(), x, y)

    run = run_of()
    assert same_weights(train(run, loss_of=validating), train(run_of())) and not warnings
    train(run_of(), loss_of=with_an_eval_pass)
    assert "adapter.on_source()" in warnings[0]


def test_params_are_the_users_and_note_what_is_read(run_of, tmp_path):
    params = run_of(alpha_max=0.5, lr=0.1, width=3).params
    assert (params["lr"], params["alpha_max"], params.get("other", 7), params.unread()) == (
        0.1,
        0.5,
        7,
        ["width"],
    )
    assert dict(params) == {"lr": 0.1, "width": 3}
    with pytest.raises(InputError, match=r"no 'depth'.*search\.space"):
        params["depth"]
    replace(config_of(), function=None).save(tmp_path / "plain.yaml")
    with pytest.raises(InputError, match="not the config of a training function"):
        Run.load(tmp_path / "plain.yaml")
