import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from shiftune_models import InputError
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.batches import Batch
from shiftune_models.methods.matching import pair_layers
from toys import config_for, same_weights, trained, trainer_for


@pytest.fixture
def in_float64(images, teacher, tmp_path):
    """After some steps, so that there is momentum and the meta-networks are no longer uniform."""
    config = config_for("l2t_ww", images, [teacher], steps=100, dropout=0, lr=0.05, meta_lr=0.02)
    trainer = trained(config.ending_at(3), tmp_path)
    torch.manual_seed(0)  # for the augmentation: some batches put a ReLU's kink between the differences
    batch = trainer.batch(3)
    teacher_maps = [
        type(x)(*(v.double() for v in vars(x).values())) for x in trainer.method.teacher_maps(batch.inputs)
    ]
    trainer.method.double()
    for state in trainer.optimizer.state.values():
        state["momentum_buffer"] = state["momentum_buffer"].double()
    return trainer.method, Batch(batch.inputs.double(), batch.labels), teacher_maps, trainer.optimizer


def matching_by_hand(method, layers, teacher_maps, weighted=True):
    total = 0
    for number, (pair, taught) in enumerate(zip(method.pairs, teacher_maps, strict=True)):
        regressor = method.regressors[number]
        mapped = functional.conv2d(
            layers[pair.student_layer], regressor.weight[:, :, None, None], regressor.bias
        )
        errors = ((mapped.flatten(2) - taught.maps) ** 2).mean(2)
        if weighted:
            meta = method.meta[number]
            what = (taught.pooled @ meta.what.weight.T + meta.what.bias).softmax(1)
            where = (taught.pooled @ meta.where.weight[0] + meta.where.bias).clamp(0, 6)
            total = total + (where * (what * errors).sum(1)).mean()
        else:
            total = total + errors.mean()
    return total


@pytest.mark.parametrize("name", ["l2t_ww", "feature_matching"])
def test_the_transfer_loss(name, images, teacher, tmp_path):
    trainer = trained(config_for(name, images, [teacher], steps=3), tmp_path)
    batch, method = trainer.batch(0), trainer.method.double()
    inputs = batch.inputs.double()
    outputs = method.network(inputs)
    expected = matching_by_hand(method, outputs.layers, method.teacher_maps(inputs), name == "l2t_ww")
    found = method.losses(Batch(inputs, batch.labels), outputs, 0.5)["transfer"]
    assert found.item() == pytest.approx(expected.item(), rel=1e-10)


def test_the_look_ahead_equals_real_sgd_steps_on_a_copy(in_float64):
    method, batch, teacher_maps, optimizer = in_float64
    method.measures, method._teacher_maps = {}, []
    twin, twin_optimizer = copy.deepcopy((method, optimizer))
    for step in range(3):
        outputs = twin.network(batch.inputs)
        label = functional.cross_entropy(outputs.logits, batch.labels)
        for parameter in twin.parameters():
            parameter.grad = torch.zeros_like(parameter)  # momentum moves even those that a loss leaves out
        matching = method.settings.lambda_transfer * matching_by_hand(twin, outputs.layers, teacher_maps)
        (matching if step < 2 else label).backward()
        twin_optimizer.step()
    expected = functional.cross_entropy(twin.network(batch.inputs).logits, batch.labels)
    assert method.look_ahead(batch, teacher_maps, optimizer).item() == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_the_hypergradient_agrees_with_finite_differences(in_float64):
    method, batch, teacher_maps, optimizer = in_float64
    parameters, torch_random = list(method.meta.parameters()), torch.Generator().manual_seed(0)
    gradients = torch.autograd.grad(method.look_ahead(batch, teacher_maps, optimizer), parameters)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        direction = torch.randn(parameter.shape, dtype=torch.float64, generator=torch_random)
        start, ends = parameter.data.clone(), []
        for sign in (1, -1):
            parameter.data = start + sign * 1e-6 * direction
            ends.append(method.look_ahead(batch, teacher_maps, optimizer).item())
        parameter.data = start
        assert (gradient * direction).sum().item() == pytest.approx(
            (ends[0] - ends[1]) / 2e-6, rel=1e-4, abs=1e-9
        )
    assert max(gradient.abs().max() for gradient in gradients) > 1e-4


def test_only_the_real_step_changes_the_student(images, teacher, tmp_path):
    config = config_for("l2t_ww", images, [teacher], dropout=0, augmentation="none")
    whole, without_meta = trainer_for(config, tmp_path), trainer_for(config, tmp_path)
    without_meta.method.after_step = lambda batch, optimizer, step: None
    for trainer in (whole, without_meta):
        trainer.step()
    assert same_weights(whole.network, without_meta.network)
    assert same_weights(whole.method.teachers, without_meta.method.teachers)
    assert not same_weights(whole.method.meta, without_meta.method.meta)


def test_a_second_teacher_of_another_architecture_changes_the_result(images, teacher, tiny_resnet, tmp_path):
    one, two = (
        trained(config_for("l2t_ww", images, teachers, steps=2, dropout=0, augmentation="none"), tmp_path)
        for teachers in ([teacher], [teacher, tiny_resnet])
    )
    assert not same_weights(one.network, two.network)
    heat = two.pictures()["pair_weights"]
    assert (
        heat.rows
        == ["model conv1", "model conv2", *(f"tiny stage{n}" for n in range(1, 5))][: len(heat.rows)]
    )
    assert len(heat.rows) > 2
    assert heat.columns == ["conv1", "conv2"]
    assert np.isfinite(heat.values).all()


def test_pairs():
    teacher = {"t1": (8, 16, 16), "t2": (8, 7, 7)}
    student = {"s1": (4, 16, 16), "s2": (4, 8, 8), "s3": (4, 4, 4)}
    assert pair_layers(teacher, student, "single") == [("t2", "s2")]
    assert pair_layers(teacher, student, "one_to_one") == [("t1", "s1"), ("t2", "s2")]
    assert len(set(pair_layers(teacher, student, "all_to_all"))) == 6


def test_a_resnet_teaches_a_vgg(images, tiny_resnet, tmp_path):
    model = ModelConfig("vgg9_small", (1, 32, 32), teachers=(tiny_resnet,))
    trainer = trainer_for(config_for("l2t_ww", images, steps=2, model=model), tmp_path)
    assert all(report.finite for report in trainer.run())
    assert {pair.student_layer for pair in trainer.method.pairs} == {f"stage{n}" for n in range(1, 6)}


def test_a_student_without_spatial_features_is_refused(vectors, teacher, tmp_path):
    config = config_for("l2t_ww", vectors, [teacher])
    with pytest.raises(InputError, match="l2t_ww matches spatial feature maps"):
        trainer_for(config, tmp_path)
