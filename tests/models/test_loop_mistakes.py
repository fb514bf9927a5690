"""A mistake in a user's loop is named at once."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from shiftune_models import InputError
from small_loop import (
    SOURCE,
    TARGET,
    Net,
    Wrapping,
    classes_loss,
    train,
)
from toys import same_weights


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dann", {"layer": "bdy"}, "no layer 'bdy'. It has 'body', 'head', 'spare'"),
        ("dann", {"layer": "spare"}, "'spare' never runs. These do: 'body', 'head', 'body.0'"),
        ("dann", {"steps": 2}, "more than steps=2"),
        ("dann", {"steps": 2.5}, "`steps` is 2.5"),
        ("dann", {"make": lambda: Wrapping(lambda z, f: (f, z))}, "features of the layer.*predict="),
        ("dann", {"predict": lambda found: found.argmax(1)}, "whole numbers.*predict="),
        ("dann", {"loss_of": lambda model, x, y: model(x).sum(1)}, "mean loss"),
        ("dann", {"loss_of": lambda model, x, y: classes_loss(Net(), x, y)}, "has made no pass"),
        ("dann", {"target": TensorDataset(torch.ones(9, 5))}, "fails on a batch of the target.*forward="),
        ("weighted_mada", {}, "labels=y"),
        ("dsn", {}, "decoder="),
        ("adda", {}, "cannot run in a training function"),
    ],
)
def test_a_wrong_argument_is_named(method, options, message, run_of):
    run = run_of(method)
    with pytest.raises(InputError, match=message):
        run.finish(train(run, **options))


@pytest.mark.parametrize(
    ("mistake", "message", "latest_step"),
    [
        ("optimiser", "in no optimiser", 1),
        ("dropped", "drops what", 1),
        ("uncalled", "never passes through", 49),
    ],
)
def test_a_wrong_loop_is_named_at_once(mistake, message, latest_step, run_of):
    model = Net()
    adapter = run_of().adapt(model, "body", TARGET, steps=1000)
    optimizer = torch.optim.SGD(
        [*model.parameters(), *([] if mistake == "optimiser" else adapter.parameters())]
    )
    steps = iter(range(1000))
    with pytest.raises(InputError, match=message):
        for _ in steps:
            loss = classes_loss(model, *SOURCE[:8])
            adapted = loss if mistake == "uncalled" else adapter(loss)
            (loss if mistake == "dropped" else adapted).backward()
            optimizer.step()
    assert next(steps) - 1 == latest_step


def test_a_frozen_layer_and_a_step_that_only_the_loop_takes_are_doubted(run_of):
    def frozen():
        model = Net()
        model.body.requires_grad_(False)
        return model

    def scaled(model, x, y):
        return classes_loss(model, x / 255, y)

    cases = [
        ({}, []),
        ({"make": frozen}, ["The layer's output has no gradient"]),
        ({"loss_of": scaled}, ["The loop gives the model float32 o"]),
        ({"loss_of": scaled, "forward": lambda model, batch: model(batch[0] / 255)}, []),
    ]
    for options, expected in cases:
        run = run_of()
        train(run, epochs=1, **options)
        assert [doubt[:34] for doubt in run.adapter.doubts()] == expected


def test_data_parallel_is_refused_over_several_gpus_only(run_of):
    def on_two():
        model = nn.DataParallel(Net())
        model.device_ids = [0, 1]  # as on a machine that has them
        return model

    with pytest.raises(InputError, match=r"DataParallel.*workers_per_trial"):
        train(run_of(), on_two)
    assert same_weights(train(run_of(), lambda: nn.DataParallel(Net())).module, train(run_of()))
