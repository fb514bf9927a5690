import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from shiftune_models import GradientReversal, alpha_at, lr_at, reverse_gradient
from shiftune_models.configuration.schedules import ALPHA_SCHEDULES
from toys import config_for, same_weights, trained, trainer_for


@given(st.floats(0, 100))
def test_reversal_is_the_identity_forward_and_minus_alpha_backward(alpha):
    x = torch.tensor([1.0, -2.0, 3.0], dtype=torch.float64, requires_grad=True)
    for y in (reverse_gradient(x, alpha), GradientReversal(alpha)(x)):
        assert torch.equal(y, x)
        (gradient,) = torch.autograd.grad((y**2).sum(), x)
        assert gradient.tolist() == pytest.approx([-alpha * 2, alpha * 4, -alpha * 6])


def test_a_dann_step_equals_a_hand_written_two_optimiser_step(images, tmp_path):
    alpha, weight, lr = 0.7, 2.0, 0.05
    params = {"alpha_max": alpha, "lambda_domain": weight, "lr": lr, "dropout": 0, "augmentation": "none"}
    trainer = trainer_for(config_for("dann", images, steps=4, **params), tmp_path)
    network, discriminator = copy.deepcopy(trainer.network), copy.deepcopy(trainer.method.discriminator)
    optimizers = [
        torch.optim.SGD(part.parameters(), lr, momentum=0.9, weight_decay=5e-4)
        for part in (network, discriminator)
    ]
    domains = torch.tensor([0.0] * 8 + [1.0] * 8)
    for step in range(4):
        batch, t = trainer.batch(step), step / 4
        outputs = network(batch.inputs, 8)
        label_loss = functional.cross_entropy(outputs.logits[:8], batch.labels)
        domain_loss = functional.binary_cross_entropy(discriminator(outputs.features).sigmoid(), domains)
        ramp = alpha * (2 / (1 + math.exp(-10 * t)) - 1)
        # No reversal layer: the network climbs the loss that the discriminator descends.
        goals = (label_loss - ramp * weight * domain_loss, weight * domain_loss)
        for goal, optimizer in zip(goals, optimizers, strict=True):
            optimizer.zero_grad()
            goal.backward(inputs=optimizer.param_groups[0]["params"], retain_graph=True)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = lr / (1 + 10 * t) ** 0.75
            optimizer.step()
        trainer.step()
    torch.testing.assert_close(trainer.network.state_dict(), network.state_dict())
    torch.testing.assert_close(trainer.method.discriminator.state_dict(), discriminator.state_dict())


def test_addas_second_stage_moves_the_encoder_and_not_the_classifier(vectors, tmp_path):
    config = config_for("adda", vectors, steps=20)
    first_stage, whole = trained(config.ending_at(5), tmp_path), trained(config, tmp_path)
    assert same_weights(whole.network.head, first_stage.network.head)
    assert not same_weights(whole.network.backbone, first_stage.network.backbone)
    torch.testing.assert_close(
        dict(whole.method.source_encoder.named_parameters()), dict(first_stage.network.named_parameters())
    )


@pytest.mark.parametrize(("loss", "moved"), [("domain", "discriminator"), ("confusion", "network")])
def test_each_of_addas_losses_trains_one_player(loss, moved, vectors, tmp_path):
    trainer = trainer_for(config_for("adda", vectors), tmp_path)
    trainer.objective(trainer.batch(0), 0.9)[1][loss].backward()
    assert {name.split(".")[0] for name, p in trainer.method.named_parameters() if p.grad is not None} == {
        moved
    }


def test_the_schedules_give_the_papers_values():
    assert [alpha_at(t) for t in (0, 0.1, 1)] == pytest.approx([0, math.tanh(0.5), math.tanh(5)])
    assert lr_at(1, 0.01) == pytest.approx(0.00166, abs=1e-5)
    assert alpha_at(0.6, 4, "linear", warmup=0.2) == pytest.approx(2)
    assert alpha_at(0.5, 4, "cosine") == pytest.approx(2)


@given(
    st.sampled_from(list(ALPHA_SCHEDULES)),
    st.floats(1e-5, 10),
    st.floats(0, 0.9),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_alpha_is_zero_in_the_warmup_and_then_rises_to_its_ceiling(schedule, ceiling, warmup, a, b):
    early, late = (alpha_at(t, ceiling, schedule, warmup) for t in sorted((a, b)))
    assert 0 <= early <= late <= ceiling
    assert early == 0 or min(a, b) >= warmup
    assert alpha_at(1, ceiling, schedule, warmup) == pytest.approx(ceiling, rel=1e-3)


def test_the_baseline_never_sees_the_target(images, tmp_path):
    first = trained(config_for("source_only", images, steps=5), tmp_path)
    second = trained(config_for("source_only", images | {"target": images["test"]}, steps=5), tmp_path)
    assert same_weights(first.network, second.network)


def test_batch_norm_for_each_domain_keeps_the_domains_apart(images, tmp_path):
    for kind, apart in (("per_domain", True), ("joint", False)):
        trainer = trainer_for(config_for("dann", images, batch_norm=kind, dropout=0), tmp_path)
        inputs = trainer.batch(0).inputs
        brighter = torch.cat([inputs[:8], inputs[8:] * 3])
        first, second = (trainer.network(x, 8).logits[:8] for x in (inputs, brighter))
        assert torch.allclose(first, second, atol=1e-5) == apart
