"""Small data and networks that the tests make for themselves."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from PIL import Image

from shiftune_models.configuration.config import Config, DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import fit_encoding
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import build_encoder, choose_model
from shiftune_models.inputs.opening import open_domains
from shiftune_models.methods import METHODS
from shiftune_models.training.features import encode_here
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.resolution import start_learner
from shiftune_models.training.styling import with_styles

CLASSES = ("across", "down", "square")


def shapes(count, seed, shifted=False, side=16):
    """A bar across, a bar down or a square, on noise. Shifted ones are fainter, on a bright background."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = random.uniform(0, 0.35, (count, side, side))
    for image, label in zip(images, labels, strict=True):
        height, width = [(2, 10), (10, 2), (5, 5)][label]
        top, left = random.integers(2, side - height - 1), random.integers(2, side - width - 1)
        image[top : top + height, left : left + width] += 0.3 if shifted else 0.6
    return (255 * (images + 0.35 * shifted)).astype(np.uint8), labels


def blobs(count, seed, shifted=False):
    """Three clusters of vectors. Shifted ones are stretched, and moved along two otherwise idle axes."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    x = 2.5 * np.eye(3, 8)[labels] + random.normal(size=(count, 8))
    return (x * 1.3 + np.array([1, 0, 0, 0, 0, 0, 4, -4]) if shifted else x).astype(np.float32), labels


def clusters(classes, seed, shifted=False, apart=6.0):
    """Forty vectors of each of these classes, out of twelve."""
    labels = np.repeat(classes, 40)
    x = apart * np.eye(12, 16)[labels] + np.random.default_rng(seed).normal(size=(len(labels), 16))
    return (x + 0.5 * shifted).astype(np.float32), labels


def write_open_set(folder):
    """The source lacks a third of the target's classes."""
    parts = {"source": (range(6), 0), "target": (range(9), 1, True), "test": (range(9), 2, True)}
    return {name: save(folder / f"{name}.npz", *clusters(*own)) for name, own in parts.items()}


def save(path, x, y=None):
    np.savez(path, x=x, **({} if y is None else {"y": y}))
    return str(path)


def save_folders(root, x, y, names=CLASSES):
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{number:04d}.png")
    return str(root)


def readings(count, seed, shifted=False, share=0.5):
    """A table in which `share` of the rows are `=bad`, and the rest `-1`. It has gaps and a category."""
    random = np.random.default_rng(seed)
    is_bad = np.arange(count) < round(share * count)
    values = 3 * is_bad[:, None] + random.normal(size=(count, 3)) + (0.7 if shifted else 0)
    frame = pd.DataFrame(values.round(3) * [1, 1000, 1], columns=["heat", "Speed rpm", "load"]).round(3)
    frame.loc[random.random(count) < 0.05, "load"] = np.nan
    frame["line"] = random.choice(["North", "south", "猫"], count)
    frame["label"] = np.where(is_bad, "=bad", "-1")
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def waves(count, seed, shifted=False):
    """Three channels in time. The class sets the first one's pitch. Shifted ones are louder and offset."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    x = random.normal(0, 0.2, (count, 3, 48))
    x[:, 0] += np.sin(np.arange(48) * 0.3 * 2.0 ** labels[:, None] + random.uniform(0, 7, (count, 1)))
    return (x * 1.2 + 0.3 if shifted else x).astype(np.float32), labels


def amounts(count, seed, shifted=False):
    """Vectors with a label that is never negative, in the thousands. Shifted ones have truly moved."""
    random = np.random.default_rng(seed)
    x = random.normal(0.4 * shifted, 1, (count, 4))
    return x.astype(np.float32), (1000 * (8 + 2 * x[:, 0] - x[:, 1] + random.normal(0, 0.4, count))).clip(0)


PRAISE, BLAME = ["great", "lovely", "superb", "good"], ["awful", "broken", "poor", "bad"]
TOPICS = ["book", "plot", "author", "page", "ending"], ["kettle", "lid", "handle", "blade", "oven"]
FILLERS = ["the", "was", "and", "it", "is", "very", "this", "so", "really", "quite"]


def reviews(count, seed, shifted=False, share=0.5):
    """Sentences that praise or blame: of books, or if shifted, of kitchen things."""
    random, is_good = np.random.default_rng(seed), np.arange(count) < round(share * count)

    def sentence(good):
        parts = (PRAISE if good else BLAME, 3), (TOPICS[shifted], 2), (FILLERS, 4)
        return " ".join(random.permutation([x for words, n in parts for x in random.choice(words, n)]))

    frame = pd.DataFrame({"review": [*map(sentence, is_good)], "label": np.where(is_good, "good", "bad")})
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def write_text_encoder(folder):
    """A tiny BERT that knows the words of `reviews`, and reads 16 tokens at a time."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *PRAISE, *BLAME, *TOPICS[0], *TOPICS[1], *FILLERS]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=16, **sizes)).save_pretrained(folder)
    return str(folder)


def write_tables(folder, count=300, share=0.5, make=readings):
    for seed, name in enumerate(("source", "target", "test")):
        make(count, seed, seed > 0, share).to_csv(folder / f"{name}.csv", index=False)
    return {name: str(folder / f"{name}.csv") for name in ("source", "target", "test")}


def write_domains(folder, make, count=240):
    return {
        "source": save(folder / "source.npz", *make(count, 0)),
        "target": save(folder / "target.npz", *make(count, 1, shifted=True)),
        "few": save(folder / "few.npz", *make(30, 2, shifted=True)),
        "test": save(folder / "test.npz", *make(90, 3, shifted=True)),
    }


def write_timm_model(folder, seed=0):
    """A tiny ResNet, saved as timm publishes one."""
    import timm

    torch.manual_seed(seed)
    model = timm.create_model("test_resnet")
    for name, parameter in model.named_parameters():
        if "bn" in name and name.endswith("weight"):
            torch.nn.init.uniform_(parameter, 0.5, 1.5)  # timm starts some at zero, which hides whole blocks
    folder.mkdir()
    preset = {"input_size": [3, 32, 32], "mean": [0.4] * 3, "std": [0.3] * 3, "first_conv": "conv1.0"}
    preset |= {"num_classes": 1000, "classifier": "fc"}
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": preset}))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)


def config_for(method, data, teachers=(), steps=20, model=None, extra_data=None, train=None, **params):
    found = METHODS.find(method)
    places = {"source": data["source"], "target": data["target"]}
    places = places if found.needs_source else {"target_train": data["target"]}
    shape = open_domains(DataConfig(data["source"], **extra_data or {}))["source"].natural_shape()
    taught = tuple(teachers) if found.needs_teachers else ()
    return Config(
        method,
        DataConfig(**places, **extra_data or {}),
        model or ModelConfig("digits" if len(shape) == 3 else "mlp", shape, teachers=taught),
        TrainConfig(**{"steps": steps, "batch_size": 8, "precision": "fp32"} | (train or {})),
        params,
    )


def drafted(method, places, steps=20, choices=None, data_keys=None, **params):
    """A config with all that a search would work out from the data."""
    opened = open_domains(DataConfig(str(places["source"]), str(places["target"]), **data_keys or {}))
    model = choose_model(ModelChoices(**choices or {}), opened, opened.data)
    return Config(method, opened.data, model, TrainConfig(steps, batch_size=16, precision="fp32"), params)


def opened_for(data, model=None):
    """The samples by role, and a model whose encoding is fitted to them."""
    opened = open_domains(data, model)
    if model:
        return opened, fit_encoding(model, opened, opened.data)
    return opened, choose_model(ModelChoices(), opened, opened.data)


def trainer_for(config, folder, device="cpu"):
    store, (opened, model) = ArrayStore(Path(folder) / "store"), opened_for(config.data, config.model)
    prepared, model, _ = prepare_data(opened, config.data, model, store)
    config = replace(config, model=model)
    prepared = with_styles(prepared, config, store)
    if model.network.tokenizes or (model.frozen and model.network.levels):
        prepared = encode_here(
            prepared, build_encoder(model, store.open(prepared.backbone_weights).tobytes()), store
        )
    return start_learner(config, prepared, store.open, torch.device(device))


def trained(config, folder):
    trainer = trainer_for(config, folder)
    list(trainer.run())
    return trainer


def same_weights(first, second):
    """Of two modules, or of two predictors' networks."""
    ours, theirs = (
        safetensors.torch.load(x.model.weights()) if isinstance(x, Predictor) else x.state_dict()
        for x in (first, second)
    )
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def shiftune(*arguments, **options):
    command = [sys.executable, "-m", "shiftune", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def spec_for(data, name="toy", method="dann", steps=40, data_keys=None, search=None, **sections):
    """A search of a few seconds."""
    return {
        "name": name,
        "data": {"source": data["source"], "target": data["target"], "audit": data["test"]}
        | (data_keys or {}),
        "method": method,
        "train": {"steps": steps, "batch_size": 16, "precision": "fp32"},  # the same on every processor
        "search": {"trials": 2, "baselines": 1, "baseline_seeds": 1, "concurrency": 1} | (search or {}),
        "resources": {"gpus_per_trial": 0},
        **sections,
    }


def searched(spec):
    """The winner and the trials."""
    from shiftune import search, trials

    return search(spec, show_progress=False, report=False), trials(spec["name"])


OWN_NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.ReLU())
        self.dense = nn.Linear(128, width)

    def forward(self, images):
        maps = self.second(self.first(images))
        return self.dense(maps.view(maps.size(0), -1))

def build(width=16):
    return Net(width)

def for_vectors():
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU())
"""

BROKEN_METHODS = """
import os
import time

import safetensors.torch
import torch

from shiftune_models import Method, register

@register
class Raises(Method):
    name = "raises"

    def losses(self, batch, outputs, progress):
        raise ValueError("no such luck")

@register
class Exits(Method):
    name = "exits"

    def losses(self, batch, outputs, progress):
        os._exit(1)

@register
class Poisons(Method):
    name = "poisons"

    def losses(self, batch, outputs, progress):
        torch.optim.SGD = None  # as after a device-side assert, nothing more trains in this process
        raise torch.AcceleratorError("device-side assert")

@register
class Hoards(Method):
    name = "hoards"

    def losses(self, batch, outputs, progress):
        torch.empty(2**60, dtype=torch.uint8)

@register
class Hangs(Method):
    name = "hangs"

    def losses(self, batch, outputs, progress):
        time.sleep(1000)
"""


def own_method(weight_from):
    """The source of a user's method, which imports another module only once it trains."""
    return f"""
from shiftune_models import register
from shiftune_models.methods.dann import Dann

@register
class Own(Dann):
    name = "own"

    def losses(self, batch, outputs, progress):
        from {weight_from} import WEIGHT

        return {{name: WEIGHT * loss for name, loss in super().losses(batch, outputs, progress).items()}}
"""


GRADIENT_METHODS = [name for name, method in METHODS.items() if method.learner == "gradient"]


COLOURS = ("red", "green", "blue")


def patches(count, seed, shifted=False):
    """Noise with a patch whose colour is the class. Shifted ones are paler."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    images = random.uniform(0, 60, (count, 32, 32, 3)) + 50 * shifted
    images[:, 4:28, 4:28] += 130 * np.eye(3)[labels][:, None, None]
    return images.astype(np.uint8), labels


def write_photos(folder, names=COLOURS):
    made = {"source": patches(90, 0), "target": patches(90, 1, True), "test": patches(30, 2, True)}
    return {role: save_folders(folder / role, *each, names) for role, each in made.items()}


def write_vision_language_model(folder):
    """A tiny SigLIP that has learnt the names of the colours of `patches`, and knows no other word."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipImageProcessor, SiglipModel

    from shiftune_models.inputs.images.names import caption

    words = {word: n for n, word in enumerate(["<pad>", "<unk>", *COLOURS])}
    (plain := Tokenizer(models.WordLevel(words, "<unk>"))).pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=plain, unk_token="<unk>", pad_token="<pad>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 5, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    model = SiglipModel(
        SiglipConfig(text_config=text, vision_config=sizes | {"image_size": 32, "patch_size": 8})
    )
    tokens = torch.tensor(
        tokenizer([*map(caption, COLOURS)], padding="max_length", max_length=8)["input_ids"]
    )
    images, labels = (
        torch.tensor(np.concatenate(x)) for x in zip(patches(9, 3), patches(9, 4, True), strict=True)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(40):
        found = model(tokens, images.permute(0, 3, 1, 2) / 127.5 - 1)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(10 * found.image_embeds @ found.text_embeds.T, labels).backward()
        optimizer.step()
    for part in (model, tokenizer, SiglipImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(folder)
    return str(folder)


def write_blind_model(folder):
    """Its features are the same for every image."""
    weights = safetensors.torch.load_file(file := Path(write_timm_model(folder), "model.safetensors"))
    safetensors.torch.save_file(weights | {"conv1.0.weight": 0 * weights["conv1.0.weight"]}, file)
    return str(folder)
