"""Each kind of input as a user's files, for `gpu_check.py`. This part needs shiftune to be installed."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from shiftune_models import Predictor, export, train
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import build_encoder, choose_model
from shiftune_models.inputs.opening import open_domains
from shiftune_models.tasks import TASKS
from shiftune_models.training.features import encode_here
from shiftune_models.training.preparation import prepare_data
from shiftune_models.training.resolution import start_learner
from synthetic import assert_same_outputs, images, measurements

_SHAPES = {"images": (3, 16, 16), "series": (3, 48), "vectors": (8,), "tables": (8,), "text": (8,)}
_PLACED = ("segmentation", "detection")
_WORDS = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


def variants(folder):
    """Return each case's name, with its kind and its choice of model."""
    encoder = _write_encoder(Path(folder, "encoder"))
    return {
        **{kind: (kind, ModelChoices()) for kind in _SHAPES if kind != "text"},
        "text by TF-IDF": ("text", ModelChoices(backbone="tfidf")),
        "text by a frozen encoder": ("text", ModelChoices(backbone=encoder, frozen=True)),
        "fine-tuned text": ("text", ModelChoices(backbone=encoder, frozen=False)),
        "frozen scenes": ("scenes", ModelChoices(backbone="tiny", frozen=True)),
        "fine-tuned scenes": ("scenes", ModelChoices(backbone="tiny", frozen=False)),
    }


def tasks_of(kind):
    return [task for task in TASKS if (task in _PLACED) == (kind == "scenes")]


def _write_encoder(folder):
    words = ["[PAD]", "[UNK]", *_WORDS]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    steady = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}  # devices draw other numbers
    config = BertConfig(vocab_size=len(words), max_position_embeddings=16, **sizes, **steady)
    BertModel(config).save_pretrained(folder)
    return str(folder)


def _write_scenes(folder, task, count, random):
    """Each picture is dark noise with one bright square, which has a mask or a YOLO box."""
    labels = folder / ("masks" if task == "segmentation" else "labels")
    for each in (folder / "images", labels):
        each.mkdir(parents=True)
    for number in range(count):
        top, left = random.integers(0, 96, 2)
        mask = np.zeros((128, 128), np.uint8)
        mask[top : top + 32, left : left + 32] = 1
        pixels = random.integers(0, 100, (128, 128, 3), np.uint8) + 150 * mask[..., None]
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png")
        if task == "segmentation":
            Image.fromarray(mask).save(labels / f"{number}.png")
        else:
            (labels / f"{number}.txt").write_text(f"0 {(left + 16) / 128} {(top + 16) / 128} 0.25 0.25")
    return str(folder)


def _write_domain(path, kind, task, rows, seed):
    random = np.random.default_rng(seed)
    if kind == "scenes":
        return _write_scenes(path, task, rows // 20, random)
    x, classes = (images if kind == "images" else measurements)(_SHAPES[kind], rows, seed)
    labels = classes if task == "classification" else classes + random.uniform(0, 0.5, rows)
    if task == "multilabel":
        labels = np.array(
            [";".join(x for n, x in enumerate("abcd") if (own + 1) >> n & 1) for own in classes]
        )
    if kind == "tables":
        frame = pd.DataFrame(x).add_prefix("sensor ").assign(line=random.choice(["north", "south"], rows))
    elif kind == "text":  # the longer ones take two windows
        words = ([_WORDS[own]] * 3 + [*random.choice(_WORDS[10:], random.integers(6, 24))] for own in classes)
        frame = pd.DataFrame({"text": [" ".join(each) for each in words]})
    else:
        np.savez(path.with_suffix(".npz"), x=x, y=labels)
        return str(path.with_suffix(".npz"))
    frame.assign(label=labels).to_csv(path.with_suffix(".csv"), index=False)
    return str(path.with_suffix(".csv"))


class FromFiles:
    """Like `Synthetic`, with the data read and the model chosen as a search does it."""

    def __init__(self, folder, kind, choices, task, rows):
        self.folder, self.store = Path(folder), ArrayStore(Path(folder, "store"))
        self.folder.mkdir()
        places = [_write_domain(self.folder / f"domain{seed}", kind, task, rows, seed) for seed in (0, 1)]
        opened = open_domains(DataConfig(*places))
        self.data, model = opened.data, choose_model(choices, opened, opened.data)
        self._prepared, self.model, _ = prepare_data(opened, self.data, model, self.store)
        assert (opened["source"].kind, self._prepared.domains.labelled.task.name) == (kind, task)
        if self.model.has_encoder:
            encoder = build_encoder(self.model, self.store.open(self._prepared.backbone_weights).tobytes())
            self._prepared = encode_here(self._prepared, encoder, self.store)

    def prepared(self):
        return self._prepared

    def trainer(self, method, train, device, params, prepared=None):
        config = Config(method, self.data, self.model, train, params)
        return start_learner(config, self._prepared, self.store.open, device)

    def ships(self, schedule, device, exports):
        """Train and save it on the device, and hold its answers there against the CPU's and ONNX's."""
        config = Config("dann", self.data, self.model, schedule)
        model = train(config, self.folder / "model", device=str(device))
        on_cpu = Predictor.load(self.folder / "model", "cpu")
        found, expected = ([x.outputs for x in each.read(self.data.target)] for each in (model, on_cpu))
        assert_same_outputs(model.task, np.concatenate(found), np.concatenate(expected), 1e-3, 1e-4)
        if exports:
            export(model, self.folder / "model.onnx")
