"""The adapter in a loop that shares nothing with our trainer: any module, and a pass for each domain."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.nn import functional

from shiftune_models.methods.adapter import Adapter, join_passes
from shiftune_models.methods.dsn import Autoencoder
from shiftune_models.nets.network import NetworkShape, Outputs
from toys import blobs, config_for, trainer_for

WIDTH, CLASSES = 16, 3
SHAPE = NetworkShape({"features": (WIDTH,)}, CLASSES, (8,))
LINEAR = Autoencoder(
    lambda shape, width: (nn.Linear(8, width), nn.Linear(8, width), nn.Linear(width, 8)), None
)
SELF_TRAINING = {"lambda_self_training": 1.0, "self_training_threshold": 0.0}
# The method, its params, its losses, and what it needs besides the features and the logits.
CASES = [
    ("source_only", {}, set(), ()),
    *((name, {}, {"domain"}, ()) for name in ("dann", "cdan", "mada", "dan", "jan", "coral")),
    ("mcc", {"lambda_mcc": 1.0}, {"mcc"}, ()),
    ("dann", SELF_TRAINING, {"domain", "self_training"}, ()),
    ("dann", SELF_TRAINING | {"self_training_guard": True}, {"domain", "self_training"}, ("labels",)),
    ("weighted_mada", {}, {"domain", "separation"}, ("labels",)),
    ("dsn", {}, {"domain", "reconstruction", "difference"}, ("inputs",)),
]


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU())
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, inputs):
        features = self.body(inputs)
        return Outputs({"features": features}, self.head(features))


@pytest.fixture
def data():
    """The target's batch is smaller than the source's."""
    torch.manual_seed(0)
    (source, labels), (target, _) = blobs(24, 0), blobs(15, 1, shifted=True)
    return torch.tensor(source), torch.tensor(labels), torch.tensor(target)


@pytest.mark.parametrize(("method", "params", "names", "needs"), CASES)
def test_a_method_trains_a_module_that_it_does_not_hold(method, params, names, needs, data):
    (source, labels, target), model = data, Own()
    adapter = Adapter(method, params, SHAPE, autoencoder=LINEAR)
    adapter.split_batch_norm(model)
    with adapter.on_source():
        on_source = model(source)
    given = {"labels": labels, "inputs": torch.cat([source, target])}
    batch, outputs = join_passes(on_source, model(target), **{name: given[name] for name in needs})
    own_loss = functional.cross_entropy(on_source.logits, labels, label_smoothing=0.1)
    total, losses = adapter(own_loss, batch, outputs, 0.5, lambda: outputs.logits[len(source) :].detach())

    assert set(losses) == {"label", *names} and losses["label"] is own_loss
    assert not {*adapter.parameters()} & {*model.parameters()}
    (alone,) = torch.autograd.grad(own_loss, model.body[0].weight, retain_graph=True)
    total.backward()
    assert torch.equal(model.body[0].weight.grad, alone) == (not names)
    assert all(p.grad.isfinite().all() for p in [*adapter.parameters(), *model.parameters()])


@pytest.mark.parametrize("method", ["dann", "cdan", "mada", "weighted_mada", "dan", "jan", "coral"])
def test_separate_passes_give_the_losses_of_our_trainers_one(method, vectors, tmp_path):
    trainer = trainer_for(config_for(method, vectors, dropout=0, lambda_mcc=1), tmp_path)
    network, batch = trainer.network, trainer.batch(0)
    adapter = Adapter(method, trainer.config.params, NetworkShape(network.layer_shapes, CLASSES))
    adapter.method.load_state_dict(trainer.method.state_dict(), strict=False)
    source, target = (
        network(batch.source(batch.inputs), len(batch.labels)),
        network(batch.target(batch.inputs)),
    )
    label_loss = functional.cross_entropy(source.logits, batch.labels)
    found = adapter(label_loss, *join_passes(source, target, batch.labels), 0.5, None)
    torch.testing.assert_close(found, trainer.objective(batch, 0.5))


def test_the_model_keeps_the_targets_statistics_and_the_adapter_the_sources(data):
    (source, _, target), model = data, Own()
    on_source, on_target = copy.deepcopy(model), copy.deepcopy(model)
    adapter = Adapter("dann", {}, SHAPE)
    adapter.split_batch_norm(model)
    for twin, rows, context in [(on_source, source, adapter.on_source), (on_target, target, nullcontext)] * 2:
        twin(rows)
        with context():
            model(rows)
    torch.testing.assert_close(model.state_dict(), on_target.state_dict(), rtol=0, atol=0)
    with adapter.on_source():
        torch.testing.assert_close(model.state_dict(), on_source.state_dict(), rtol=0, atol=0)


def test_frozen_batch_norm_stays_frozen(data):
    model, adapter = Own().eval(), Adapter("dann", {}, SHAPE)
    before = copy.deepcopy(model.state_dict())
    adapter.split_batch_norm(model)
    for context in (adapter.on_source, nullcontext):
        with context():
            model(data[0])
            torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
