"""A training function for any number of workers. As a script under torchrun, it writes each one's results."""

import os
import shutil
import sys
from pathlib import Path

import psutil
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from shiftune_models import Run

EPOCHS = 10
BATCH = 64  # of all the workers together


def rows(count, seed, shift=0.0):
    """Return three classes. The target's features are scaled and moved."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    features = 3 * torch.eye(3, 6)[labels] + torch.randn(count, 6, generator=random)
    return TensorDataset(features * (1 + shift) + 4 * shift * torch.eye(6)[0], labels)


SOURCE, HELD_OUT, TARGET = rows(384, 0), rows(90, 1), rows(600, 2, shift=2.0)


def network():
    body = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU())
    return nn.Sequential(body, nn.Linear(16, 3))


def train(run, wraps=True, accumulated=1, scale=1, shards=True):
    sampler = DistributedSampler(SOURCE, run.world_size, run.rank * shards, seed=run.seed)
    loader = DataLoader(SOURCE, BATCH // run.world_size, sampler=sampler)
    model = network().to(run.device)
    adapter = run.adapt(model, "0", TARGET, HELD_OUT, steps=EPOCHS * len(loader))
    wrapped = DistributedDataParallel(model) if wraps else model
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], 0.02)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for step, (x, y) in enumerate(loader, 1):
            (adapter(scale * nn.functional.cross_entropy(wrapped(x), y)) / accumulated).backward()
            if step % accumulated == 0:
                optimizer.step()
                optimizer.zero_grad()
    return model


def is_first_time(run, mark):
    """Return true to the second worker, once in a search."""
    path = Path(run.params["marks"], mark)
    is_first = run.rank == 1 and not path.exists()
    if is_first:
        path.touch()
    return is_first


def diverge_once(run):
    listening = [x.laddr.ip for x in psutil.Process().net_connections() if x.status == psutil.CONN_LISTEN]
    with Path(run.params["marks"], "listening").open("a") as file:
        print(*listening, file=file)
    return train(run, scale=float("nan") if is_first_time(run, "diverged") else 1)


def fail_once_each_way(run):
    if is_first_time(run, "raised"):
        raise ValueError("The second worker has failed.")
    if is_first_time(run, "died"):
        os._exit(1)
    return train(run)


def search(function, folder, trials):
    """Search a function of this file on two workers a trial, and return the trials in order."""
    import shiftune

    spec = {
        "name": "teams",
        "function": f"two_workers:{function}",
        "code": [shutil.copy(__file__, str(folder / "two_workers.py"))],
        "method": "dann",
        "resources": {"workers_per_trial": 2, "gpus_per_trial": 0},
        "search": {"trials": trials, "baselines": 1, "space": {"marks": {"choices": [str(folder)]}}},
    }
    shiftune.search(spec, show_progress=False, report=False)
    return sorted(shiftune.trials("teams"), key=lambda trial: trial.number)


def by_lightning(run):
    import lightning

    from shiftune_models import adapt_lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.02)

    module = Module()
    trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", devices=run.world_size, barebones=True)
    adapt_lightning(run, trainer, "net.0", target=TARGET)
    trainer.fit(module, DataLoader(SOURCE, BATCH // run.world_size))
    return module.net


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, x, labels=None):
        logits = self.net(x)
        return {"logits": logits} | (
            {} if labels is None else {"loss": nn.functional.cross_entropy(logits, labels)}
        )


def by_trainer(run):
    from transformers import Trainer, TrainingArguments

    from shiftune_models import adapt_trainer

    source, target = ([{"x": x, "labels": y} for x, y in data] for data in (SOURCE, TARGET))
    arguments = TrainingArguments(
        run.folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH // run.world_size,
        learning_rate=0.02,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(Keyed(), arguments, train_dataset=source)
    adapt_trainer(run, trainer, "net.0", target=target)
    trainer.train()
    return trainer.model.net


def accuracy(model):
    x, y = TARGET.tensors
    return (model.eval()(x).argmax(1) == y).float().mean().item()


WAYS = {
    "wrapped": train,
    "unwrapped": lambda run: train(run, wraps=False),
    "accumulating": lambda run: train(run, accumulated=2),
    "lightning": by_lightning,
    "trainer": by_trainer,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, function in WAYS.items():
        run = Run.load(folder / "dann.yaml", "cpu")
        model = function(run)
        found = {
            "model": model.state_dict(),
            "adapter": run.adapter.state_dict(),
            "accuracy": accuracy(model),
        }
        torch.save(found, folder / f"{name}-{run.rank}.pt")
    train(Run.load(folder / "dann.yaml", "cpu"), shards=False)  # This is warned of.
