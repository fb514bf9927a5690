"""A user's own loop with `Run`, in the forms that real loops take."""

import copy
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from shiftune_models import Config, InputError, Run
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.functions.adapter import can_run
from shiftune_models.functions.pooling import Layout, layout_of, pooled
from shiftune_models.methods import METHODS
from toys import blobs, reviews, same_weights

SOURCE, HELD_OUT = (
    TensorDataset(*map(torch.tensor, blobs(count, seed))) for count, seed in ((96, 0), (30, 2))
)
TARGET = TensorDataset(*map(torch.tensor, blobs(90, 1, shifted=True)))
TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0.0}
CPU = torch.device("cpu")


class Net(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(16, outputs)
        self.spare = nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.body(x))


class Scoring:
    """An observer that scores at each report, as a search does."""

    def __init__(self):
        self.reports = []

    def adapted(self, adapter):
        self.adapter = adapter

    def report(self, report):
        self.reports.append(report)
        random.random(), np.random.rand(), torch.rand(1)  # as a library that logs may
        for feed in (self.adapter.validation, self.adapter.target):
            for batch in feed.fixed():
                self.adapter.infer(batch, from_source=feed is self.adapter.validation)


def config_of(method="dann", **params):
    model = ModelConfig("own:train", (1,), kind="tensors")
    return Config(method, DataConfig(), model, TrainConfig(100, seed=3), params, function="own:train")


@pytest.fixture
def run_of(tmp_path):
    def make(method="dann", observer=None, **params):
        runs.append(Run(config_of(method, **params), CPU, tmp_path / "run", observer))
        return runs[-1]

    runs = []
    yield make
    for run in runs:
        run.close()


def classes_loss(model, x, y):
    return functional.cross_entropy(model(x), y)


def train(run, make=Net, loss_of=classes_loss, epochs=2, with_labels=False, **options):
    model, loader = make(), DataLoader(SOURCE, 16, shuffle=True)
    options = {
        "layer": "body",
        "target": TARGET,
        "validation": HELD_OUT,
        "steps": epochs * len(loader),
    } | options
    adapter = run.adapt(model, **options)
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], 0.01)
    for _ in range(epochs):
        for x, y in loader:
            x = x + 0.01 * (random.random() + np.random.rand())
            loss = adapter(loss_of(model, x, y), labels=y if with_labels else None)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


def has_hooks(model):
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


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


class Wrapping(Net):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def forward(self, x):
        features = self.body(x)
        return self.wrap(self.head(features), features)


class Recomputing(Net):
    def forward(self, x):
        return self.head(checkpoint(self.body, x, use_reentrant=False))


def with_an_eval_pass(model, x, y):
    loss = classes_loss(model, x, y)
    model.eval()(x[:5])
    model.train()
    return loss


def with_a_copy(model, x, y):
    loss = classes_loss(model, x, y)
    with torch.random.fork_rng():
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            twin(x[:5])
    return loss


def picking(pick):
    return lambda model, x, y: functional.cross_entropy(pick(model(x)), y)


FORMS = {
    "tuple": {"make": lambda: Wrapping(lambda z, f: (z, f)), "loss_of": picking(lambda found: found[0])},
    "dict": {
        "make": lambda: Wrapping(lambda z, f: {"f": f, "logits": z}),
        "loss_of": picking(lambda x: x["logits"]),
    },
    "predict": {
        "make": lambda: Wrapping(lambda z, f: (f, z)),
        "loss_of": picking(lambda found: found[1]),
        "predict": lambda found: found[1],
    },
    "forward": {"forward": lambda model, batch: model(batch[0])},
    "parts": {"loss_of": lambda model, x, y: functional.cross_entropy(model.head(model.body(x)), y)},
    "recomputation": {"make": Recomputing},
    "an eval pass": {"loss_of": with_an_eval_pass},
    "a copy": {"loss_of": with_a_copy},
}


@pytest.mark.parametrize("form", FORMS)
def test_another_form_of_the_same_loop_learns_the_same(form, run_of):
    assert same_weights(train(run_of("cdan", **TERMS), **FORMS[form]), train(run_of("cdan", **TERMS)))


def test_probabilities_one_logit_and_numbers_are_read(run_of):
    softmax = {"make": lambda: Wrapping(lambda z, f: z.softmax(1)), "loss_of": picking(torch.log)}
    found, usual = (train(run_of("mcc", lambda_mcc=1.0), **each) for each in (softmax, {}))
    torch.testing.assert_close(found.head.weight, usual.head.weight, atol=1e-3, rtol=0)
    for method, loss in (
        ("cdan", functional.binary_cross_entropy_with_logits),
        ("coral", functional.mse_loss),
    ):
        run = run_of(method)
        train(run, lambda: Net(1), lambda model, x, y, loss=loss: loss(model(x)[:, 0], (y > 0).float()))
        scores, features = run.adapter.infer(HELD_OUT[:7])
        assert (scores.shape, features.shape) == ((7, 1), (7, 16))


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_autocast_a_scaler_accumulation_and_a_scheduler(precision, run_of):
    def function(run):
        model, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=64)
        adapter = run.adapt(model, "body", TARGET, HELD_OUT, steps=12)
        optimizers = [torch.optim.SGD(part.parameters(), 0.1) for part in (model, adapter)]
        scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 2)
        for step, (x, y) in enumerate(DataLoader(SOURCE, 8), 1):
            with torch.autocast("cpu", precision):
                loss = adapter(classes_loss(model, x, y))
            scaler.scale(loss / 3).backward()
            if step % 3 == 0:
                for optimizer in optimizers:
                    scaler.step(optimizer)
                    optimizer.zero_grad()
                scaler.update()
                scheduler.step()
        return model

    observer = Scoring()
    assert same_weights(function(run_of("cdan", observer, **TERMS)), function(run_of("cdan", **TERMS)))
    assert all(report.finite for report in observer.reports)


def test_a_compiled_model_learns_as_a_plain_one(run_of):
    def compiled():
        return torch.compile(Net(), backend="aot_eager", fullgraph=True)

    train(run_of("source_only"), compiled, epochs=1)  # Its code, without hooks, must not be used again.
    run = run_of(observer=Scoring(), lambda_mcc=1.0)
    found = run.finish(train(run, compiled))
    usual = train(run_of(lambda_mcc=1.0))
    torch.testing.assert_close(found.head.weight, usual.head.weight, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.body[1].running_var, usual.body[1].running_var, atol=1e-4, rtol=0)


def test_a_whole_step_may_be_compiled(run_of):
    def function(run, compiled):
        model = Net()
        adapter = run.adapt(model, "body", TARGET, HELD_OUT, steps=4)
        optimizer = torch.optim.SGD([*model.parameters(), *adapter.parameters()], 0.1)
        loss_of = compiled(lambda x, y: adapter(classes_loss(model, x, y)))
        for x, y in DataLoader(SOURCE, 24):
            loss_of(x, y).backward()
            optimizer.step()
            optimizer.zero_grad()
        return model

    found = function(run_of(observer=Scoring()), torch.compile(backend="eager"))
    assert same_weights(found, function(run_of(), lambda step: step))


def test_frozen_batch_norm_stays_frozen(run_of):
    def frozen():
        model = Net()
        model.body[1].eval()
        return model

    model = train(run_of(observer=Scoring(), **TERMS), frozen)
    assert model.training and not model.body[1].training and not model.body[1].running_mean.any()


def test_a_returned_average_is_what_ships_and_the_state_resumes(run_of):
    run = run_of()
    average = torch.optim.swa_utils.AveragedModel(train(run))
    average.module.head.bias.data += 1
    assert same_weights(run.finish(average), average.module)
    resumed = run_of().adapt(Net(), "body", TARGET, steps=20)
    resumed.load_state_dict(run.adapter.state_dict())
    assert resumed.steps_done == 12 and same_weights(resumed, run.adapter)


def test_maps_and_sequences_are_averaged_without_their_padding():
    values, lengths = torch.rand(2, 4, 3), torch.tensor([4, 2])
    expected = torch.stack([values[0].mean(0), values[1, :2].mean(0)])
    mask = torch.arange(4) < lengths[:, None]
    packed = nn.utils.rnn.pack_padded_sequence(values, lengths, batch_first=True)
    torch.testing.assert_close(pooled({"states": values}, 2, mask, Layout.BATCH_FIRST), expected)
    torch.testing.assert_close(pooled((packed, None), 2, None, Layout.TIME_FIRST), expected)
    torch.testing.assert_close(pooled(values.transpose(0, 1), 2, mask, layout_of([nn.GRU(3, 3)])), expected)
    torch.testing.assert_close(
        pooled(values, 2, None, layout_of([nn.Conv1d(1, 4, 1), nn.ReLU()])), values.mean(2)
    )
    torch.testing.assert_close(pooled(values[..., None], 2, None, Layout.BATCH_FIRST), values.mean(2))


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


@pytest.mark.parametrize("layer", ["bert", "bert.encoder.layer.0"])
def test_a_hugging_face_model_is_adapted_on_dicts_of_tokens(layer, run_of, tiny_bert):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, pad_token="[PAD]")

    def loader(seed, shifted):
        rows = reviews(24, seed, shifted).itertuples()
        samples = [{**tokenizer(x.review[: 20 + x.Index]), "labels": int(x.label == "good")} for x in rows]
        return DataLoader(samples, 8, collate_fn=DataCollatorWithPadding(tokenizer))

    def function(run):
        model = AutoModelForSequenceClassification.from_pretrained(tiny_bert).train()
        adapter = run.adapt(model, layer, loader(1, True), loader(2, False), steps=3)
        optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()])
        for batch in loader(0, False):
            adapter(model(**batch).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
        return model

    run = run_of("cdan", Scoring(), **TERMS)
    assert same_weights(function(run), function(run_of("cdan", **TERMS)))
    padded, alone = (run.adapter.infer(next(run.adapter.target.fixed(rows)))[1] for rows in ([0, 23], [0]))
    torch.testing.assert_close(padded[:1], alone)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return len(TARGET)

    def __getitem__(self, row):
        return TARGET[row][0] + 0.1 * (torch.randn(8) + random.random() + np.random.rand())


@pytest.mark.parametrize("workers", [0, 1])
def test_live_random_transforms_repeat_whether_or_not_a_run_is_scored(workers, run_of):
    target = DataLoader(Noisy(), 16, num_workers=workers)
    assert same_weights(
        *(train(run_of(observer=each), epochs=1, target=target) for each in (Scoring(), None))
    )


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
