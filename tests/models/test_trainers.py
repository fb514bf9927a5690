"""Lightning and Hugging Face's Trainer, as the real libraries run them."""

import importlib

import lightning
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from shiftune_models import Config, InputError, Run
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.functions.huggingface import adapt_trainer
from shiftune_models.functions.lightning import adapt_lightning
from shiftune_models.training.learner import Stopped
from toys import blobs

pytestmark = pytest.mark.filterwarnings("ignore")

SOURCE, HELD_OUT = (TensorDataset(*map(torch.tensor, blobs(count, 0))) for count in (80, 30))
TARGET = TensorDataset(*map(torch.tensor, blobs(90, 1, shifted=True)))
DATA = {"layer": "net.0", "target": TARGET, "validation": HELD_OUT}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture
def run_of(tmp_path):
    def make(method="dann", observer=None):
        model = ModelConfig("own:train", (1,), kind="tensors")
        config = Config(method, DataConfig(), model, TrainConfig(100, seed=3), {}, function="own:train")
        runs.append(Run(config, torch.device("cpu"), tmp_path / "run", observer))
        return runs[-1]

    runs = []
    yield make
    for run in runs:
        run.close()


def assert_alike(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=1e-4, atol=1e-6)


class Steps:
    """These are a LightningModule's methods, for either of Lightning's packages."""

    def __init__(self):
        super().__init__()
        body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU())
        self.net = nn.Sequential(body, nn.Linear(16, 3))

    def training_step(self, batch):
        return functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Bare(Steps, lightning.LightningModule):
    pass


class Whole(Bare):
    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        return {"loss": functional.cross_entropy(self(batch[0]), batch[1])}


def fit(run, module, package=lightning, checkpoint=None, **options):
    trainer = package.Trainer(**{"max_epochs": 2, "enable_checkpointing": False, **QUIET, **options})
    adapt_lightning(run, trainer, **DATA)
    trainer.fit(module, DataLoader(SOURCE, 16), ckpt_path=checkpoint)
    return run.finish(module)


def by_hand(run):
    model = Whole()
    adapter = run.adapt(model, **DATA, steps=10)
    optimizer = torch.optim.SGD([*model.parameters(), *adapter.parameters()], 0.1, momentum=0.9)
    for _ in range(2):
        for x, y in DataLoader(SOURCE, 16):
            loss = adapter(functional.cross_entropy(model(x), y), labels=y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2
    return model


@pytest.mark.parametrize("method", ["source_only", "dann", "weighted_mada"])
@pytest.mark.parametrize("make", [Whole, Bare])
def test_lightning_trains_as_the_plain_loop_does(make, method, run_of):
    expected = by_hand(run_of(method))
    run = run_of(method)
    model = fit(run, make())
    assert_alike(model, expected)
    assert "training_step" not in vars(model)


def test_lightnings_older_package_works_too(run_of):
    package = importlib.import_module("pytorch_lightning")
    expected = by_hand(run_of())
    run = run_of()
    assert_alike(fit(run, type("Older", (Steps, package.LightningModule), {})(), package), expected)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"accumulate_grad_batches": 2}, 10),
        ({"accumulate_grad_batches": 2, "max_epochs": -1, "max_steps": 4}, 7),
        ({"limit_train_batches": 3, "precision": "bf16-mixed", "gradient_clip_val": 1}, 6),
    ],
)
def test_lightnings_steps_are_counted(options, steps, run_of):
    run = run_of()
    fit(run, Whole(), **options)
    assert run.adapter.steps_done == run.adapter.steps == steps


def test_lightnings_checkpoint_holds_the_adapter(run_of, tmp_path):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    fit(run_of(), Whole(), enable_checkpointing=True, callbacks=[saving])
    run = run_of()
    fit(run, Whole(), checkpoint=tmp_path / "epoch=0.ckpt")
    assert run.adapter.steps_done == 10


def test_lightnings_manual_optimisation_is_refused(run_of):
    module = Whole()
    module.automatic_optimization = False
    with pytest.raises(InputError, match="needs automatic optimisation"):
        fit(run_of(), module)


def test_manual_optimisation_takes_the_three_lines(run_of):
    class Manual(Whole):
        automatic_optimization = False

        def configure_optimizers(self):
            self.adapter = run.adapt(self, **DATA, steps=10)
            return torch.optim.SGD([*self.parameters(), *self.adapter.parameters()], 0.1, momentum=0.9)

        def training_step(self, batch, batch_idx):
            optimizer = self.optimizers()
            optimizer.param_groups[0]["lr"] = 0.1 / 2**self.current_epoch
            optimizer.zero_grad()
            self.manual_backward(self.adapter(super().training_step(batch, batch_idx)["loss"]))
            optimizer.step()

    expected = by_hand(run_of())
    run = run_of()
    module = Manual()
    lightning.Trainer(max_epochs=2, enable_checkpointing=False, **QUIET).fit(module, DataLoader(SOURCE, 16))
    assert_alike(run.finish(module), expected)


def texts(count, seed):
    """Return token ids of unequal lengths, as a tokenised data set has them."""
    random = torch.Generator().manual_seed(seed)
    rows = [torch.randint(1, 30, (3 + row % 4,), generator=random).tolist() for row in range(count)]
    return [{"input_ids": ids, "label": ids[0] % 2, "unused": "words"} for ids in rows]


def padded(rows):
    ids = nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": ids > 0, "labels": torch.tensor([x["label"] for x in rows])}


def tiny_bert():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=30, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes
    )
    return transformers.BertForSequenceClassification(config)


class InOrder(transformers.Trainer):
    def get_train_dataloader(self):
        return self.get_test_dataloader(self.train_dataset)


def train(run, accumulated=1, **options):
    arguments = transformers.TrainingArguments(
        run.folder,
        num_train_epochs=2,
        gradient_accumulation_steps=accumulated,
        optim="sgd",
        learning_rate=0.1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = InOrder(tiny_bert(), arguments, padded, texts(32, 0), texts(10, 1), **options)
    adapt_trainer(run, trainer, "bert.encoder", target=texts(24, 2))
    trainer.train()
    return run.finish(trainer.model)


def train_by_hand(run, accumulated):
    model = tiny_bert()
    source, target = (DataLoader(texts(*sizes), 8, collate_fn=padded) for sizes in ((32, 0), (24, 2)))
    adapter = run.adapt(model, "bert.encoder", target, steps=8)
    optimizer = torch.optim.SGD([*model.parameters(), *adapter.parameters()], 0.1)
    for step, batch in enumerate([*source, *source], 1):
        (adapter(model(**batch).loss) / accumulated).backward()
        if step % accumulated == 0:
            optimizer.step()
            optimizer.zero_grad()
    return model


def summed_loss(outputs, labels, num_items_in_batch):
    return functional.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    ("accumulated", "options"), [(1, {}), (2, {}), (2, {"compute_loss_func": summed_loss})]
)
def test_hugging_faces_trainer_trains_as_the_plain_loop_does(accumulated, options, run_of):
    plain = run_of()
    expected = train_by_hand(plain, accumulated)
    run = run_of()
    assert_alike(train(run, accumulated, **options), expected)
    assert_alike(run.adapter, plain.adapter)
    assert len(run.adapter.validation.labels()) == 10


class Stopping:
    def adapted(self, adapter):
        pass

    def report(self, report):
        if report.step >= 50:
            raise Stopped


@pytest.mark.parametrize("function", [train, lambda run: fit(run, Whole())], ids=["Trainer", "Lightning"])
def test_a_stopped_trial_leaves_the_librarys_loop(function, run_of):
    run = run_of(observer=Stopping())
    with pytest.raises(Stopped):
        function(run)
    assert run.adapter.steps_done == run.adapter.steps // 2
