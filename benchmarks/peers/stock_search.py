"""A DANN search on the stock stack: Tune, OptunaSearch, MLflowLoggerCallback and a DataLoader loop.

It has shiftune's network, augmentation, published ranges, steps and 20 reports. It picks by source accuracy
plus InfoMax at the last step, which needs no target labels.
Each trial that led is audited, after the clock has stopped.
"""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import ray
import torch
from PIL import Image
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from peers import plain

BATCH, REPORTS, SCORED_ROWS = 64, 20, 3000
RANGES = {"alpha_max": (0.01, 10), "lambda_domain": (0.3, 3), "lr": (0.003, 0.1)}
SCHEDULES = {
    "sigmoid": lambda t: 2 / (1 + math.exp(-10 * t)) - 1,
    "linear": lambda t: t,
    "cosine": lambda t: (1 - math.cos(math.pi * t)) / 2,
    "constant": lambda t: 1.0,
}
CHOICES = {
    "alpha_schedule": list(SCHEDULES),
    "input_norm": ["fixed", "per_image"],
    "batch_norm": ["per_domain", "joint", "none"],
}


class Digits(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        warp = transforms.RandomAffine(15, (0.1, 0.1), (0.78, 1.28), 6, transforms.InterpolationMode.BILINEAR)
        self.transform = transforms.Compose([warp, transforms.ToTensor()])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def load(path):
    with np.load(path) as stored:
        images = [Image.fromarray(x.squeeze()).resize((28, 28), Image.BILINEAR) for x in stored["x"]]
        return np.stack(images), stored["y"].astype(np.int64)


def endless(images, labels):
    while True:
        yield from DataLoader(Digits(images, labels), BATCH, shuffle=True, drop_last=True)


def network_for(config, source):
    is_fixed = config["input_norm"] == "fixed"
    norm = plain.FixedNorm(source.mean() / 255, source.std() / 255) if is_fixed else plain.PerImageNorm()
    return plain.glyphs(config["batch_norm"] != "none", norm)


@torch.no_grad()
def predict(network, images, own_statistics):
    """Batch norm for each domain keeps no running statistics here: it uses those of the images given."""
    network.eval().features.train(own_statistics)
    parts = (torch.tensor(images)[:, None] / 255).tensor_split(max(len(images) // 500, 1))
    probabilities = torch.cat([network(part).softmax(1) for part in parts])
    network.train()
    return probabilities


def score(network, config, held_out, target):
    own, entropy = config["batch_norm"] == "per_domain", lambda p: torch.special.entr(p).sum(-1)
    accuracy = (predict(network, held_out[0], own).argmax(1).numpy() == held_out[1]).mean()
    guesses = predict(network, target[:SCORED_ROWS], own)
    infomax = (entropy(guesses.mean(0)) - entropy(guesses).mean()) / math.log(plain.CLASSES)
    return float(accuracy + infomax.nan_to_num().item())


def train(config, source, held_out, target, steps, seed):
    torch.manual_seed(seed)
    network = network_for(config, source[0])
    critic = plain.discriminator(network.width)
    optimizer, losses, latest = plain.sgd(network, critic), [], {}
    labelled, unlabelled = endless(*source), endless(target, np.zeros(len(target)))
    for step in range(1, steps + 1):
        progress = (step - 1) / steps
        optimizer.param_groups[0]["lr"] = config["lr"] * (1 + 10 * progress) ** -0.75
        alpha = config["alpha_max"] * SCHEDULES[config["alpha_schedule"]](progress)
        batch = *next(labelled), next(unlabelled)[0]
        settings = alpha, config["lambda_domain"], config["batch_norm"] == "joint"
        losses.append(plain.dann_step(network, critic, optimizer, *batch, *settings))
        if step % (steps // REPORTS):
            continue
        if step % (steps // 5) == 0:  # as often as shiftune scores
            latest["score"] = score(network, config, held_out, target)
        means = dict(zip(("label_loss", "domain_loss"), np.mean(losses, axis=0).tolist(), strict=True))
        losses.clear()
        with tempfile.TemporaryDirectory() as folder:
            torch.save(network.state_dict(), Path(folder, "weights.pt"))
            checkpoint = tune.Checkpoint.from_directory(folder) if step == steps else None
            tune.report({"step": step, "score": 0.0, **latest, **means}, checkpoint=checkpoint)


def search(options, folder):
    images, labels = load(options.source)
    held = np.random.default_rng(0).random(len(images)) < 0.1
    source, held_out = (images[~held], labels[~held]), (images[held], labels[held])
    data = {"source": source, "held_out": held_out, "target": load(options.target)[0]}
    space = {name: tune.loguniform(*ends) for name, ends in RANGES.items()}
    space |= {name: tune.choice(values) for name, values in CHOICES.items()}
    asha = ASHAScheduler("step", max_t=options.steps, grace_period=options.steps // 5)
    ray.init(address="local", include_dashboard=False)
    logger = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="a", save_artifact=True)
    results = tune.Tuner(
        tune.with_parameters(train, **data, steps=options.steps, seed=options.seed),
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=OptunaSearch(seed=options.seed),
            scheduler=asha if options.asha else None,
            reuse_actors=options.asha,
            num_samples=options.trials,
        ),
        run_config=tune.RunConfig(storage_path=folder, callbacks=[logger], verbose=0),
    ).fit()
    ray.shutdown()
    assert not results.errors, results.errors
    return results, source[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "target", "audit", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trials", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--started", type=float, required=True, help="the time at which this was launched")
    parser.add_argument("--asha", action="store_true", help="with ASHA and reuse_actors")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results, source = search(options, folder)
        seconds, (images, labels), leaders, best = time.time() - options.started, load(options.audit), [], -1
        for each in sorted((x for x in results if x.checkpoint), key=lambda x: x.metrics["timestamp"]):
            if each.metrics["score"] > best:
                best, network = each.metrics["score"], network_for(each.config, source)
                network.load_state_dict(torch.load(Path(each.checkpoint.path, "weights.pt")))
                guesses = (
                    predict(network, images, each.config["batch_norm"] == "per_domain").argmax(1).numpy()
                )
                leaders.append([each.metrics["timestamp"] - options.started, (guesses == labels).mean()])
    share = sum(each.metrics["step"] for each in results) / options.trials / options.steps
    options.output.write_text(json.dumps({"seconds": seconds, "leaders": leaders, "share": share}))


if __name__ == "__main__":
    main()
