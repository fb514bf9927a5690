"""The forms that real loops take."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from shiftune_models import InputError
from shiftune_models.functions.pooling import Layout, layout_of, pooled
from small_loop import (
    HELD_OUT,
    SOURCE,
    TARGET,
    TERMS,
    Net,
    Scoring,
    Wrapping,
    classes_loss,
    train,
    with_an_eval_pass,
)
from toys import reviews, same_weights


class Recomputing(Net):
    def forward(self, x):
        return self.head(checkpoint(self.body, x, use_reentrant=False))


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


def test_beneath_a_pooler_lies_the_mean_of_the_tokens(run_of, tiny_bert):
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert).eval()
    batch = {"input_ids": torch.tensor([[2, 5, 6], [2, 7, 0]]), "attention_mask": torch.ones(2, 3).long()}
    batch["attention_mask"][1, 2] = 0
    tokens = model.bert(**batch).last_hidden_state
    found = run_of().adapt(model, "bert.pooler", batch, steps=1).infer_beneath(batch)
    torch.testing.assert_close(found, torch.stack([tokens[0].mean(0), tokens[1, :2].mean(0)]))
    with pytest.raises(InputError, match="No sequence or feature map"):
        run_of().adapt(Net(), "body", TARGET, steps=1).infer_beneath(TARGET[:4][0])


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
